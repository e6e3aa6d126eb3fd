"""The baseline of section F.3.2 of Foong (2022): a Gaussian process fitted to each task's context alone.

Its kernel is a product of Matérn-5/2 factors, one for the place and one for each side input.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from scipy.optimize import minimize
from scipy.spatial.distance import cdist


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Factors × points × points. The first two columns are the place."""
    groups = [slice(0, 2), *(slice(column, column + 1) for column in range(2, first.shape[1]))]
    return np.stack([cdist(first[:, group], second[:, group]) for group in groups])


@dataclass(frozen=True)
class GP:
    """`logs` are those of the signal's sd, the noise's sd and the length scales."""

    x: np.ndarray
    y: np.ndarray
    logs: np.ndarray

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, floor: float, starts: list[np.ndarray]) -> Self:
        """By L-BFGS on the marginal likelihood. The noise cannot fall below `floor`."""
        apart, bounds = distances(x, x), [(-9, 4), (np.log(floor), 3), *[(-2, 6)] * (x.shape[1] - 1)]
        tries = [
            minimize(_loss, start, (apart, y - y.mean()), "L-BFGS-B", True, bounds=bounds, tol=1e-6)
            for start in starts
        ]
        return cls(x, y, min(tries, key=lambda found: found.fun).x)

    def predict(self, x: np.ndarray, *, joint: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The function's mean, and its covariance or just its variance."""
        context_covariance = _kernel(self.logs, distances(self.x, self.x))[0] + self.noise**2 * np.eye(
            len(self.x)
        )
        factor = np.linalg.cholesky(context_covariance)
        cross = solve_triangular(factor, _kernel(self.logs, distances(self.x, x))[0], lower=True)
        mean = self.y.mean() + cross.T @ solve_triangular(factor, self.y - self.y.mean(), lower=True)
        if joint:
            return mean, _kernel(self.logs, distances(x, x))[0] - cross.T @ cross
        return mean, np.maximum(np.exp(2 * self.logs[0]) - np.sum(cross**2, axis=0), 0)

    def draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        mean, covariance = self.predict(x)
        return mean + np.linalg.cholesky(covariance + 1e-8 * np.eye(len(x))) @ rng.normal(size=len(x))

    @property
    def noise(self) -> float:
        return float(np.exp(self.logs[1]))


def starting_points(count: int, columns: int, rng: np.random.Generator) -> list[np.ndarray]:
    """For standardised values, and places in cells."""
    usual = np.log([0.5, 0.1, 5, *[3] * (columns - 2)])
    return [usual + (index > 0) * rng.normal(size=len(usual)) for index in range(count)]


def _kernel(logs: np.ndarray, apart: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Also the derivative of its logarithm by each log length scale."""
    scaled = 5**0.5 * apart / np.exp(logs[2:, None, None])
    polynomial = 1 + scaled + scaled**2 / 3
    kernel = np.exp(2 * logs[0] - scaled.sum(axis=0)) * polynomial.prod(axis=0)
    return kernel, scaled**2 * (1 + scaled) / 3 / polynomial


def _loss(logs: np.ndarray, apart: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    (kernel, slopes), noise = _kernel(logs, apart), np.exp(2 * logs[1]) * np.eye(len(y))
    factor = cho_factor(kernel + noise, check_finite=False)
    inverse = cho_solve(factor, np.eye(len(y)), check_finite=False)
    weights = inverse - np.outer(inverse @ y, inverse @ y)
    gradient = [
        np.sum(weights * kernel),
        np.sum(weights * noise),
        *np.sum(weights * kernel * slopes, (1, 2)) / 2,
    ]
    return y @ inverse @ y / 2 + np.log(np.diag(factor[0])).sum(), np.array(gradient)
