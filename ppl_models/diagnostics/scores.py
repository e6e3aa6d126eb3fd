"""How well predictive distributions meet the targets that were observed."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from ppl_models.models.mixture import Mixture


class RowScores(NamedTuple):
    """For each row: the log predictive density, the mean's error, and the predictive CDF at the target."""

    log_density: np.ndarray
    error: np.ndarray
    pit: np.ndarray

    @classmethod
    def of(cls, blocks: Iterable[tuple[Mixture, np.ndarray]]) -> Self:
        """From predictions and targets, a block of rows at a time."""
        parts = [(mixture.log_density(y), y - mixture.mean, mixture.cdf(y)) for mixture, y in blocks]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def coverage(pit: np.ndarray, level: float) -> float:
    """The share of rows inside their central interval of probability `level`."""
    return float(np.mean(np.abs(pit - 0.5) <= level / 2))
