"""Where to look at one series: at its context, between its points and beyond them."""

import numpy as np
from scipy.spatial import KDTree
from scipy.stats import qmc

from ppl_models.data.task import Points

_AT_DATA, _AROUND = 20, 64  # A series then has about as many probes as a region of a table.


def around(context: Points, span: np.ndarray) -> Points:
    """Some of the context's places, and others spread evenly over a box that reaches a little past them all.

    Each point takes its side inputs and error bars from the nearest in the context.
    """
    low, high = context.x.min(axis=0), context.x.max(axis=0)
    margin = np.maximum(0.1 * span, 0.15 * (high - low)) / len(span)
    spread = qmc.scale(qmc.Halton(len(span), scramble=False).random(_AROUND), low - margin, high + margin)
    x = np.unique(np.vstack([spread, context.x[:: len(context.x) // _AT_DATA + 1]]), axis=0)
    nearest = context.at(KDTree(context.x / span).query(x / span)[1])
    return nearest._replace(x=x, live=np.ones_like(nearest.live))
