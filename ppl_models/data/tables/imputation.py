"""What an input could have been, where it is blank or of a category that training never saw."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ppl_models.data.columns.cells import MISSING_CATEGORY
from ppl_models.data.columns.features import Categorical, Feature, Numeric
from ppl_models.data.tables.encoding import Encoding

_MOST_PREDICTORS = 500  # features; the rest do not help to impute
FEWEST_DONORS = 5  # Fewer say too little of how an input varies.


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
            part.start for part, column in zip(slices, inputs, strict=True) if isinstance(column, Numeric)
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
            values = np.unique(self.donors[:, place])
            versions[:, place] = values[np.searchsorted((values[1:] + values[:-1]) / 2, versions[:, place])]
        return versions

    def _regression(self, blank: np.ndarray) -> tuple[np.ndarray, ...]:
        """The residuals are in order, so that evenly spaced ones are a stratified sample."""
        known = np.flatnonzero(self.varies & ~blank)[:_MOST_PREDICTORS]
        numbers = np.intersect1d(self.numbers, np.flatnonzero(blank)).astype(int)
        complete = ~self.unsure[:, blank].any(axis=1)
        donors = self.donors[complete] if complete.sum() >= FEWEST_DONORS else self.donors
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


def with_unknowns(encoding: Encoding, x: np.ndarray) -> np.ndarray:
    """Encoded rows with NaN for the marked gaps in those inputs that are `imputed`."""
    if not encoding.imputed:
        return x
    for column, block in encoding.blocks(x := x.copy()):
        if column.name in encoding.imputed:
            block[marked_gaps(column, block)] = np.nan
    return x


def marked_gaps(column: Feature, block: np.ndarray) -> np.ndarray:
    """Which rows of an input's features say that it is missing."""
    if isinstance(column, Numeric) and column.has_gaps:
        return block[:, 1] > 0.5
    if isinstance(column, Categorical) and MISSING_CATEGORY in column.categories:
        return block[:, column.categories.index(MISSING_CATEGORY)] > 0.5
    return np.zeros(len(block), bool)


def spread_out(encoding: Encoding, probes: np.ndarray) -> np.ndarray:
    """Probes as donors, with the mean and the sd that the training rows had."""
    for column, block in encoding.blocks(donors := probes.copy()):
        if isinstance(column, Numeric) and column.standardized and block[:, 0].std() > 0:
            block[:, 0] = (block[:, 0] - block[:, 0].mean()) / block[:, 0].std()
    return donors
