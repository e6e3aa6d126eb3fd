"""Equally likely versions of a task: where a side input is not known, or the series may have drifted."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np
from scipy.special import ndtri

from ppl_models.data.columns.features import Categorical
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.tables.imputation import FEWEST_DONORS, feature_slices
from ppl_models.data.task import Points, Task

_SLIGHT_DRIFT = 0.2  # of the sd of a change across a quarter of a window. It would widen an interval by 2%.


def task_versions(task: Task, encoding: SeriesEncoding, count: int) -> list[Task]:
    """`count` of them, or one if nothing is in doubt."""
    completed, targets = _completions(task, encoding, count), _drifted(task, encoding, count)
    return [
        replace(one, target=target._replace(side=one.target.side))
        for one, target in islice(zip(cycle(completed), cycle(targets)), max(len(completed), len(targets)))
    ]


def is_far(task: Task, encoding: SeriesEncoding) -> np.ndarray:
    """Which targets lie outside the window of their context, as a column."""
    if not (encoding.baselines and encoding.window and len(task.context.x)):
        return np.zeros((len(task.target.x), 1), bool)
    return np.abs(task.target.x) > 0.5005 * encoding.window[0]


def _drifted(task: Task, encoding: SeriesEncoding, count: int) -> list[Points]:
    """The targets, with a baseline that is off by one of `count` evenly spread multiples of its drift.

    A target outside the window is folded into the half of it on that side, to another place in each version.
    The network then says how far the series wanders within a window, and the drift how much further.
    """
    target = task.target._replace(drift=None)
    if task.target.drift is None or encoding.window is None:
        return [target]
    half, wanders = encoding.window[0] / 2, [baseline.wander for baseline in encoding.baselines]
    far = is_far(task, encoding)
    horizon = np.abs(target.x[:, 0]) + half / 2
    further = np.transpose([wander.variogram(horizon) - wander.variogram(half) for wander in wanders])
    drift = np.sqrt(task.target.drift**2 + far * further.clip(0))
    usual = np.sqrt([wander.noise + wander.variogram(half / 2) for wander in wanders])
    if not far.any() and np.all(drift < _SLIGHT_DRIFT * usual):
        return [target]
    series = task.seed._replace(
        name=(task.seed.name or "").rpartition("\0")[0]
    )  # All its windows drift alike.
    multiples = np.random.default_rng(series.value()).permutation(ndtri((np.arange(count) + 0.5) / count))
    return [
        target._replace(
            x=np.where(far, np.sign(target.x) * ((np.abs(target.x) + half * turn / count) % half), target.x),
            baseline=target.baseline + drift * multiple / (multiples.std() or 1),
        )
        for turn, multiple in enumerate(multiples)
    ]


def _completions(task: Task, encoding: SeriesEncoding, count: int) -> list[Task]:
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
