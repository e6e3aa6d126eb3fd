"""How well predictive distributions meet the targets that were observed."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from ppl_models.distributions.mixtures import Mixture, NumericMixture


class RowScores(NamedTuple):
    """For each row: the log predictive density, the mean's error, and the predictive CDF around the target.

    For classes, `error` is whether the likeliest was wrong, and the CDF runs outwards from 0.5, likeliest
    class first, so that a central interval is the smallest set of classes with its probability.
    """

    log_density: np.ndarray
    error: np.ndarray
    below: np.ndarray
    at_most: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture, y: np.ndarray) -> Self:
        if isinstance(mixture, NumericMixture):
            return cls(mixture.log_density(y), y - mixture.mean, *mixture.cdf_step(y))
        observed = mixture.mean[np.arange(len(y)), y.astype(int)]
        likelier = np.sum(mixture.mean * (mixture.mean > observed[:, None]), axis=1)
        wrong = mixture.mean.argmax(axis=1) != y
        return cls(mixture.log_density(y), wrong, (1 + likelier) / 2, (1 + likelier + observed) / 2)

    @classmethod
    def joined(cls, blocks: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    @property
    def pit(self) -> np.ndarray:
        """Uniform if the predictions are calibrated. For counts and classes it is randomised."""
        return self.below + (self.at_most - self.below) * np.random.default_rng(0).random(self.below.shape)

    def covered(self, level: float) -> np.ndarray:
        """Whether each target lies between the quantiles that bound the central interval."""
        return (self.at_most >= (1 - level) / 2) & (self.below <= (1 + level) / 2)


def coverage(pit: np.ndarray, level: float) -> float:
    """The share of rows inside their central interval of probability `level`."""
    return float(np.mean(np.abs(pit - 0.5) <= level / 2))


def ranked_probability_score(draws: np.ndarray, y: np.ndarray) -> np.ndarray:
    """An unbiased estimate of each row's CRPS, from independent predictive draws along a first axis."""
    count = len(draws)
    ranks = 2 * np.arange(count) - count + 1
    return np.abs(draws - y).mean(axis=0) - np.tensordot(ranks, np.sort(draws, axis=0), 1) / (
        count * (count - 1)
    )


def brier_score(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Of each row. With two classes it counts one of them, as is customary."""
    classes = np.arange(probabilities.shape[1])
    return np.sum((probabilities - (y[:, None] == classes)) ** 2, axis=1) / (2 if len(classes) == 2 else 1)


def area_under_curve(y: np.ndarray, probabilities: np.ndarray) -> float | None:
    """The mean over the classes in `y`, each against the rest. None if it has only one."""
    if len(classes := np.unique(y).astype(int)) < 2:
        return None
    members, ranks = y[:, None] == classes, scipy.stats.rankdata(probabilities[:, classes], axis=0)
    count = members.sum(axis=0)
    return float(np.mean((np.sum(ranks * members, axis=0) / count - (count + 1) / 2) / (len(y) - count)))
