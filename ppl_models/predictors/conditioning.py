"""A network's wide limit at one value of its scales, conditioned on the training rows."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from ppl_models.errors import FitError
from ppl_models.models import wide_limit
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Sites
from ppl_models.predictors.posterior import padded, row_blocks

_SHORT = (16, 32, 64)  # A few training rows are padded only to one of these, and not to a whole block.
_FEWER_NODES = 4  # Where the scales are drawn, the quadrature's error is nothing beside their spread.

_covariance = jax.jit(wide_limit.covariance, static_argnums=(0, 4))
_variance = jax.jit(wide_limit.variance, static_argnums=(0, 3))
_noise = jax.jit(lambda model, scales, x: model.noise_at(scales, x)[:, 0], static_argnums=0)


@dataclass(frozen=True, eq=False)
class Conditioned:
    """`scales` holds those that the model does not fix."""

    model: HasLayers
    scales: Sites
    x: np.ndarray
    y: np.ndarray

    def moments(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each row: the function's mean and variance, and the variance of the noise."""
        projection = self._project(x)
        with jax.enable_x64(True):
            blocks = [
                _variance(self.model, self.scales, padded(x[rows]), self._nodes)
                for rows in row_blocks(len(x))
            ]
        prior = np.concatenate(blocks)[: len(x)]
        variance = np.maximum(prior - np.sum(projection**2, axis=0), np.finfo(float).eps * prior)
        return self._whitened @ projection, variance, self.noise_variance(x)

    def draws(self, x: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """Of the function, jointly at these rows, from standard `normals` of draws × rows."""
        projection = self._project(x)
        values, vectors = np.linalg.eigh(self._covariance(x, x) - projection.T @ projection)
        return self._whitened @ projection + (normals * np.sqrt(np.maximum(values, 0))) @ vectors.T

    def noise_variance(self, x: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            blocks = [_noise(self.model, self.scales, padded(x[rows])) for rows in row_blocks(len(x))]
        return np.concatenate(blocks)[: len(x)] ** 2

    @property
    def jitter(self) -> float:
        """What had to be added to the noise variance to factorise the covariance."""
        return self._factor[1]

    @property
    def log_evidence(self) -> float:
        log_volume = np.log(np.diag(self._factor[0]) * np.sqrt(2 * np.pi)).sum()
        return float(-0.5 * self._whitened @ self._whitened - log_volume)

    @property
    def _nodes(self) -> int:
        return _FEWER_NODES if self.scales else wide_limit.NODES

    def _covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result, height = np.empty((len(a), len(b))), next((size for size in _SHORT if len(a) <= size), None)
        with jax.enable_x64(True):
            for i in row_blocks(len(a)):
                for j in row_blocks(len(b)):
                    block = _covariance(
                        self.model, self.scales, padded(a[i])[:height], padded(b[j]), self._nodes
                    )
                    result[i, j] = np.asarray(block)[: len(a[i]), : len(b[j])]
        return result

    @cached_property
    def _factor(self) -> tuple[np.ndarray, float]:
        matrix = self._covariance(self.x, self.x)
        diagonal = matrix.diagonal().copy()
        for jitter in (0.0, *(diagonal.mean() * 10.0 ** np.arange(-14, -5))):
            np.fill_diagonal(matrix, diagonal + self.noise_variance(self.x) + jitter)
            try:
                return cholesky(matrix, lower=True), float(jitter)
            except (LinAlgError, ValueError):
                continue
        raise FitError(
            "The wide limit's covariance is singular. Raise model.noise, or keep data.standardize on."
        )

    @cached_property
    def _whitened(self) -> np.ndarray:
        return solve_triangular(self._factor[0], self.y, lower=True)

    def _project(self, x: np.ndarray) -> np.ndarray:
        return solve_triangular(self._factor[0], self._covariance(self.x, x), lower=True, check_finite=False)
