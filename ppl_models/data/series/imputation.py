"""What a series' side input could have been, where it is blank or of a category that training never saw."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from ppl_models.data.columns.features import Categorical
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.tables.imputation import FEWEST_DONORS, feature_slices
from ppl_models.data.task import Task


def task_versions(task: Task, encoding: SeriesEncoding, count: int) -> list[Task]:
    """The task itself if its side inputs are known, and otherwise `count` equally likely completions.

    A run keeps no training rows. So a blank takes the series' own values, if they are all one or are many,
    and otherwise any category, or a number from a normal distribution with the training rows' mean and sd.
    """
    side = np.vstack([task.context.side, task.target.side])
    if not np.isnan(side).any():
        return [task]
    rng, sides = np.random.default_rng(task.seed.value()), np.tile(side, (count, 1, 1))
    for column, part in zip(encoding.inputs, feature_slices(encoding.inputs), strict=True):
        blank = np.isnan(side[:, part.start])
        known, levels = side[~blank, part], (np.arange(count) + 0.5) / count
        distinct = len(np.unique(known, axis=0))
        if len(known) >= (2 if distinct == 1 else FEWEST_DONORS):
            values = known[np.lexsort(known.T)][(levels * len(known)).astype(int)]
        elif isinstance(column, Categorical):
            size = len(column.categories)
            values = np.eye(size)[rng.permutation(size)[(levels * size).astype(int)]]
        else:
            low, high = encoding.side_bounds[part.start]
            values = (ndtri(levels).clip(low, high) if column.standardized else low + levels * (high - low))[
                :, None
            ]
        # An input that is not seen to vary within the series is taken to belong to the series.
        order = rng.random((count, blank.sum() if distinct > 1 else 1)).argsort(axis=0)
        sides[:, blank, part] = values[order]
    split = len(task.context.x)
    return [
        replace(
            task,
            contexts=(task.context._replace(side=side[:split]),),
            target=task.target._replace(side=side[split:]),
        )
        for side in sides
    ]
