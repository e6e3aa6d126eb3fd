"""What an input could have been, where it is blank or of a category that training never saw."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from ppl_models.data.columns.features import Categorical, Feature, Numeric
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.task import Task

_MOST_PREDICTORS = 500  # features; the rest do not help to impute
_FEWEST_OWN = 5  # values of a series that can stand for its blank ones


def feature_slices(inputs: Sequence[Feature]) -> list[slice]:
    ends = np.cumsum([0, *(len(column.features) for column in inputs)]).tolist()
    return [slice(*pair) for pair in pairwise(ends)]


class Imputer:
    """Multiple imputation from the training rows, the donors, in which NaN marks what is unknown.

    A number is its ridge regression on the row's known features, plus a donor's leave-one-out residual, moved
    to the nearest value that was seen. A category is a donor's. Several blanks in a row share their donor,
    which keeps what they have in common.
    """

    def __init__(self, inputs: Sequence[Feature], donors: np.ndarray) -> None:
        slices, rng = feature_slices(inputs), np.random.default_rng(0)
        self.donors = donors.copy()
        for part in slices:
            if (blank := np.isnan(donors[:, part.start])).any():
                self.donors[blank, part] = 0 if blank.all() else rng.choice(donors[~blank, part], blank.sum())
        self.numbers = [
            part.start for part, own in zip(slices, inputs, strict=True) if isinstance(own, Numeric)
        ]
        self.unsure = np.isnan(donors)
        self.centre, self.scale = self.donors.mean(axis=0), self.donors.std(axis=0)
        self.varies = self.scale > 0
        self.varies[slices[-1].stop :] = False  # error bars
        self.regressions: dict[bytes, tuple[np.ndarray, ...]] = {}

    def versions(self, row: np.ndarray, count: int) -> np.ndarray:
        """`count` equally likely completions of a row, which do not depend on any other row."""
        blank = np.isnan(row)
        if blank.tobytes() not in self.regressions:
            self.regressions = {blank.tobytes(): self._regression(blank)}
        known, numbers, slopes, residuals = self.regressions[blank.tobytes()]
        chosen = residuals[((np.arange(count) + 0.5) * len(residuals) / count).astype(int)]
        versions = np.tile(row, (count, 1))
        versions[:, blank] = chosen
        versions[:, numbers] += (row[known] - self.centre[known]) / self.scale[known] @ slopes
        for place in numbers:
            seen = np.unique(self.donors[:, place])
            versions[:, place] = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, versions[:, place])]
        return versions

    def _regression(self, blank: np.ndarray) -> tuple[np.ndarray, ...]:
        """The residuals are in order, so that evenly spaced ones are a stratified sample."""
        known = np.flatnonzero(self.varies & ~blank)[:_MOST_PREDICTORS]
        numbers = np.intersect1d(self.numbers, np.flatnonzero(blank)).astype(int)
        complete = ~self.unsure[:, blank].any(axis=1)
        donors = self.donors[complete] if complete.sum() >= _FEWEST_OWN else self.donors
        x = (donors[:, known] - self.centre[known]) / self.scale[known]
        y = donors[:, numbers] - self.centre[numbers]
        left, values, right = np.linalg.svd(x, full_matrices=False)
        fits = []
        for penalty in len(x) * 10.0 ** np.arange(-4, 3):
            shrinkage = values**2 / (values**2 + penalty)
            errors = (y - left * shrinkage @ (left.T @ y)) / (1 - left**2 @ shrinkage)[:, None]
            fits.append((errors, right.T * (values / (values**2 + penalty)) @ (left.T @ y)))
        errors, slopes = min(fits, key=lambda fit: np.log(np.sum(fit[0] ** 2, axis=0) + 1e-300).sum())
        residuals = donors.copy()
        residuals[:, numbers] = self.centre[numbers] + errors
        residuals = residuals[:, blank]
        return known, numbers, slopes, residuals[np.lexsort(residuals.T[::-1])]


def task_versions(task: Task, encoding: SeriesEncoding, count: int, seed: int) -> list[Task]:
    """The task itself if its side inputs are known, and otherwise `count` equally likely completions.

    A run keeps no training rows. So a blank takes the series' own values, if they are all one or are many,
    and otherwise any category, or a number from a normal distribution with the training rows' mean and sd.
    """
    side = np.vstack([task.context.side, task.target.side])
    if not np.isnan(side).any():
        return [task]
    rng, sides = np.random.default_rng(seed), np.tile(side, (count, 1, 1))
    for column, part in zip(encoding.inputs, feature_slices(encoding.inputs), strict=True):
        blank = np.isnan(side[:, part.start])
        own, levels = side[~blank, part], (np.arange(count) + 0.5) / count
        distinct = len(np.unique(own, axis=0))
        if len(own) >= (2 if distinct == 1 else _FEWEST_OWN):
            values = own[np.lexsort(own.T)][(levels * len(own)).astype(int)]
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
        Task(task.context._replace(side=own[:split]), task.target._replace(side=own[split:])) for own in sides
    ]
