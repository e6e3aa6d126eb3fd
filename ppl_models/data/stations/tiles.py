"""A frame's targets in tiles, each with the stations that are nearest to it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ppl_models.data.series.pairing import SeriesTask

_MOST_TARGETS = 1024  # in a tile, whose joint density takes the cube of that


def tiles(whole: SeriesTask, most: int) -> Iterator[SeriesTask]:
    """A tile is halved until its `most` nearest stations reach half as far again as its targets do."""
    context, x = whole.task.context, whole.task.target.x
    tree, waiting = KDTree(context.x) if len(context.x) > most else None, [np.arange(len(x))]
    while waiting:
        rows = waiting.pop()
        low, high = x[rows].min(axis=0), x[rows].max(axis=0)
        distances, near = (
            tree.query((low + high) / 2, most) if tree else ([np.inf], np.arange(len(context.x)))
        )
        if len(rows) > _MOST_TARGETS or 0.75 * np.linalg.norm(high - low) > distances[-1]:
            waiting += np.array_split(rows[np.argsort(x[rows, np.argmax(high - low)], kind="stable")], 2)
        else:
            yield whole._replace(task=replace(whole.task, contexts=(context.at(np.sort(near)),))).at(
                np.sort(rows)
            )
