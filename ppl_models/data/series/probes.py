"""Where to look at a series: at its context, between its points and beyond them."""

import jax
import numpy as np
import scipy
from scipy.spatial import KDTree

from ppl_models.data.series.encoding import Rows
from ppl_models.data.task import Points

_AT_DATA, _AROUND = 20, 64  # A series then has about as many probes as a region of a table.


def around(context: Rows, span: np.ndarray) -> Rows:
    """For each series, some of its places and others spread evenly over a box a little larger than them all.

    Each point takes its side inputs and error bars from the nearest in the context.
    """
    parts = [_around(context.points.at(rows), span) for rows in context.members.values()]
    members = np.split(
        np.arange(sum(len(part.x) for part in parts)), np.cumsum([len(part.x) for part in parts])
    )
    points = jax.tree.map(lambda *arrays: np.concatenate(arrays), context.points.at([]), *parts)
    return Rows(points, dict(zip(context.members, members, strict=False)))


def _around(context: Points, span: np.ndarray) -> Points:
    context = context.at(np.lexsort(context.x.T[::-1]))
    low, high = context.x.min(axis=0), context.x.max(axis=0)
    margin = np.clip(0.15 * (high - low), 0.1 * span, 0.2 * span) / len(span)
    spread = scipy.stats.qmc.scale(
        scipy.stats.qmc.Halton(len(span), scramble=False).random(_AROUND), low - margin, high + margin
    )
    x = np.unique(np.vstack([spread, context.x[:: len(context.x) // _AT_DATA + 1]]), axis=0)
    nearest = context.at(KDTree(context.x / span).query(x / span)[1])
    return nearest._replace(x=x, live=np.ones_like(nearest.live))
