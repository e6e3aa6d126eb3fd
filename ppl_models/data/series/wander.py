"""How a long series wanders about its trend and seasons, as a Gaussian process solved in linear time."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy
from pydantic import BaseModel
from scipy.linalg import cho_solve_banded, cholesky_banded

Series = tuple[np.ndarray, np.ndarray]  # rising coordinates, and a value at each

_SLOW_LENGTH = 10  # times the data's extent. Within the data, such a process is a random walk.
_LEAST_SHARE = 1e-5  # of the variance, for each part. Less would cost the factorisation its precision.


class Wander(BaseModel, frozen=True):
    """White `noise`, plus two Ornstein–Uhlenbeck processes with these `variances` and `lengths`."""

    noise: float
    variances: tuple[float, float]
    lengths: tuple[float, float]

    @classmethod
    def fit(cls, series: Sequence[Series], gap: float, extent: float) -> "Wander":
        """By restricted maximum likelihood, about a line in each series.

        A weak prior keeps the slow part from zero (Chung et al. 2013), since no data can rule out a drift.
        """
        variance = max(np.mean(np.concatenate([(y - y.mean()) ** 2 for _, y in series])), 1e-12)

        def of(logs: np.ndarray) -> "Wander":
            noise, fast, slow = variance * np.exp(logs[:3])
            return cls(noise=noise, variances=(fast, slow), lengths=(np.exp(logs[3]), _SLOW_LENGTH * extent))

        def loss(logs: np.ndarray) -> float:
            total = -logs[2]
            for x, y in series:
                columns = np.column_stack([np.ones(len(x)), (x - x.mean()) / extent, y - y.mean()])
                solved, log_determinant = of(logs).solve(x, columns)
                gram = columns.T @ solved + np.diag([1e-9, 1e-9, 0]) / variance
                explained = gram[2, :2] @ np.linalg.solve(gram[:2, :2], gram[:2, 2])
                total += log_determinant + np.linalg.slogdet(gram[:2, :2])[1] + gram[2, 2] - explained
            return total / sum(len(x) for x, _ in series) * 100

        least, longest = np.log(_LEAST_SHARE), np.log(max(extent / 8, 2 * gap))
        bounds = [(least, 1), (least, 1), (least, 6), (np.log(gap / 2), longest)]
        start = [-2, -2, -1, min(np.log(5 * gap), longest)]
        return of(
            scipy.optimize.minimize(
                loss, start, method="L-BFGS-B", bounds=bounds, tol=1e-6, options={"eps": 1e-4}
            ).x
        )

    def solve(self, x: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float]:
        """The inverse covariance at rising `x` times the columns, and the covariance's log determinant.

        Each process is Markov, so with their states interleaved the posterior's precision is banded.
        """
        steps = np.maximum(np.diff(x, prepend=-np.inf)[:, None] / self.lengths, 1e-9)
        kept, fresh = np.exp(-steps), -np.expm1(-2 * steps) * self.variances
        bands = np.zeros((3, len(x), 2))
        bands[0] = 1 / fresh + 1 / self.noise
        bands[0, :-1] += kept[1:] ** 2 / fresh[1:]
        bands[1, :, 0], bands[2, :-1] = 1 / self.noise, -kept[1:] / fresh[1:]
        factor = cholesky_banded(bands.reshape(3, -1), lower=True)
        states = cho_solve_banded((factor, True), np.repeat(columns, 2, axis=0) / self.noise)
        log_determinant = 2 * np.log(factor[0]).sum() + np.log(fresh).sum() + len(x) * np.log(self.noise)
        return (columns - states[::2] - states[1::2]) / self.noise, float(log_determinant)

    @property
    def extent(self) -> float:
        """Of the longest series that it was fitted to."""
        return self.lengths[1] / _SLOW_LENGTH

    def variogram(self, distance: np.ndarray | float) -> np.ndarray:
        """The variance of the change over a distance, without the noise."""
        return -2 * np.expm1(-np.divide.outer(distance, self.lengths)) @ self.variances

    def spectrum(self, frequency: np.ndarray, gap: float) -> np.ndarray:
        """For points a `gap` apart."""
        kept, angle = np.exp(-gap / np.array(self.lengths)), 2 * np.pi * gap * frequency[:, None]
        return (
            self.noise
            + ((1 - kept**2) / ((1 - kept) ** 2 + 4 * kept * np.sin(angle / 2) ** 2)) @ self.variances
        )

    def scaled(self, factor: float) -> Self:
        variances = tuple(factor**2 * variance for variance in self.variances)
        return self.model_copy(update={"noise": factor**2 * self.noise, "variances": variances})
