"""Where to look at one series: at its context, between its points and beyond them."""

import numpy as np
from scipy.spatial import KDTree

from ppl_models.data.task import Points, Task

_AT_DATA = 20  # With the lattice, a series then has about as many probes as a region of a table.
_LATTICE = {1: 60, 2: 9}  # points along each axis


def around(context: Points, span: np.ndarray) -> Points:
    """Some of the context's places, and a lattice that reaches a little past them all.

    Each point takes its side inputs and error bars from the nearest in the context.
    """
    low, high = context.x.min(axis=0), context.x.max(axis=0)
    margin = np.maximum(0.1 * span, 0.15 * (high - low))
    lines = np.linspace(low - margin, high + margin, _LATTICE[len(span)]).T
    lattice = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, len(span))
    x = np.unique(np.vstack([lattice, context.x[:: len(context.x) // _AT_DATA + 1]]), axis=0)
    nearest = context.at(KDTree(context.x / span).query(x / span)[1])
    return nearest._replace(x=x, live=np.ones_like(nearest.live))


def regions(task: Task) -> np.ndarray:
    """For each target: on a point of the context, inside the box around them, or outside it."""
    given, x = task.context.x, task.target.x
    inside = np.all((given.min(axis=0) <= x) & (x <= given.max(axis=0)), axis=1)
    return np.where(KDTree(given).query(x)[0] < 1e-6, "at_data", np.where(inside, "between", "outside"))
