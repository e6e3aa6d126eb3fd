"""The exact posterior of a network's wide limit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import xarray as xr
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from ppl_models.distributions.mixtures import GaussianMixture, Mixture
from ppl_models.errors import FitError, InputError
from ppl_models.models import wide_limit
from ppl_models.models.capabilities import HasLayers
from ppl_models.predictors.posterior import Posterior, padded, row_blocks

_DRAWS = 1000  # Joint draws are independent, so their sd is within about 2% of the exact one.
_MOST_JOINT_ROWS = 8000  # Their covariance then takes half a gigabyte, and its factor a minute or so.
_SHORT = (16, 32, 64)  # A few training rows are padded only to one of these, and not to a whole block.

_covariance = jax.jit(wide_limit.covariance, static_argnums=0)
_variance = jax.jit(wide_limit.variance, static_argnums=0)


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianProcess(Posterior):
    """Conditioned on the rows `x` and `y`, under a model whose scales and noise are fixed."""

    kind = "gaussian_process"
    needs_rows = True

    model: HasLayers
    x: np.ndarray
    y: np.ndarray
    seed: int

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        projection = self._project(x)
        with jax.enable_x64(True):
            blocks = [_variance(self.model, {}, padded(x[rows])) for rows in row_blocks(len(x))]
        prior = np.concatenate(blocks)[: len(x)]
        variance = np.maximum(prior - np.sum(projection**2, axis=0), np.finfo(float).eps * prior)
        return self._gaussian(x, self._whitened @ projection, variance)

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        if len(x) > _MOST_JOINT_ROWS:
            raise InputError(
                f"nngp draws at most {_MOST_JOINT_ROWS:,} rows jointly, not {len(x):,}. Give fewer."
            )
        projection = self._project(x)
        values, vectors = np.linalg.eigh(self._covariance(x, x) - projection.T @ projection)
        normals = np.random.default_rng(self.seed).normal(size=(1, _DRAWS, len(x)))
        return self._whitened @ projection + (normals * np.sqrt(np.maximum(values, 0))) @ vectors.T

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray]:
        """In closed form: each row's likelihood is divided out of its posterior."""
        posterior, noise = self.marginals_at(x), self._noise_variance(x) + self.jitter
        share = np.maximum(1 - posterior.sd_function**2 / noise, 1e-12)
        mean, variance = y - (y - posterior.mean) / share, posterior.sd_function**2 / share
        return self._gaussian(x, mean, variance), share > 1e-6

    def log_likelihood(self, x: np.ndarray, y: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Leave-one-out takes each row alone, so the draws need not be joint."""
        mixture = self.marginals_at(x)
        f = np.random.default_rng(self.seed).normal(
            mixture.mean, mixture.sd_function, (1, len(draws), len(x))
        )
        return mixture.standard_log_density((y - f) / mixture.sd_noise) - np.log(mixture.sd_noise)

    @property
    def jitter(self) -> float:
        """What had to be added to the noise variance to factorise the covariance."""
        return self._factor[1]

    @property
    def log_evidence(self) -> float:
        log_volume = np.log(np.diag(self._factor[0]) * np.sqrt(2 * np.pi)).sum()
        return float(-0.5 * self._whitened @ self._whitened - log_volume)

    def to_groups(self) -> dict[str, xr.Dataset]:
        from arviz_base import dict_to_dataset

        scales = {name: np.asarray(value)[None, None] for name, value in self.model.fixed_scales().items()}
        return {"posterior": dict_to_dataset(scales, dims=self.model.site_dims(), attrs={"seed": self.seed})}

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        x, y = tree["constant_data"]["x"].to_numpy(), tree["constant_data"]["y_encoded"].to_numpy()
        return cls(x=x, y=y, seed=int(tree["posterior"].attrs["seed"]), **common)

    def _noise_variance(self, x: np.ndarray) -> np.ndarray:
        return np.square(x[:, -1] if self.model.known_noise else np.full(len(x), self.model.noise))

    def _gaussian(self, x: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> GaussianMixture:
        return GaussianMixture(np.zeros((1, 1)), mean[None], variance[None], self._noise_variance(x)[None])

    def _covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result, height = np.empty((len(a), len(b))), next((size for size in _SHORT if len(a) <= size), None)
        with jax.enable_x64(True):
            for i in row_blocks(len(a)):
                for j in row_blocks(len(b)):
                    block = np.asarray(_covariance(self.model, {}, padded(a[i])[:height], padded(b[j])))
                    result[i, j] = block[: len(a[i]), : len(b[j])]
        return result

    @cached_property
    def _factor(self) -> tuple[np.ndarray, float]:
        matrix = self._covariance(self.x, self.x)
        diagonal = matrix.diagonal().copy()
        for jitter in (0.0, *(diagonal.mean() * 10.0 ** np.arange(-14, -5))):
            np.fill_diagonal(matrix, diagonal + self._noise_variance(self.x) + jitter)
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
