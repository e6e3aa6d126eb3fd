"""The posterior of the scales and noise, where the function is a Gaussian process given them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array
from numpyro.distributions import MultivariateNormal

from ppl_models.compilation import jit
from ppl_models.concurrency import call_compiled
from ppl_models.errors import FitError
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Sites

# With no more rows than this, point estimates of the scales make intervals far too narrow, and averaging over
# them is cheap.
FEW_ROWS = 50

# Quick wiggles pass for noise, unless the search starts from large weights. So noise above this share of the
# target's sd brings a second search, from prior scales that are this many times larger.
_MUCH_NOISE, _SHARPER = 0.5, 6
_CHAINS, _STEPS = 16, 200  # of Langevin's. Each gives one draw, and forgets its start in about 50 steps.
_ACCEPTANCE = 0.57  # the best for that method


@dataclass(frozen=True)
class ScalePosterior:
    """Of a model with one target and Gaussian noise. A point holds the log of each scale less its floor.

    `covariance(scales, x)` is that of the function at the rows `x`. The search for the mode ends when a step
    gains less than `tolerance` nats a row.
    """

    model: HasPriorScales
    covariance: Callable[[Sites, Array], Array]
    x: np.ndarray
    y: np.ndarray
    tolerance: float = 1e-6

    def mode(self) -> dict[str, np.ndarray]:
        return self._scales(self._best_point)

    def draws(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The last states of independent Metropolis-adjusted Langevin chains, which start at the mode."""

        def evaluated(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            costs, slopes = zip(*map(self._cost, points), strict=True)
            return np.nan_to_num(costs, nan=np.inf), np.nan_to_num(slopes)

        points = np.tile(self._best_point, (_CHAINS, 1))
        (costs, slopes), size, curvature = evaluated(points), 0.1, np.ones(points.shape[1])
        for step in range(_STEPS):
            steps, before = size / np.sqrt(curvature), rng.normal(size=points.shape)
            halfway = before - steps / 2 * slopes
            new_costs, new_slopes = evaluated(proposals := points + steps * halfway)
            after = halfway - steps / 2 * new_slopes
            log_ratio = costs - new_costs + np.sum(before**2 - after**2, axis=1) / 2
            taken = np.log(rng.random(_CHAINS)) < log_ratio
            points[taken], costs[taken], slopes[taken] = proposals[taken], new_costs[taken], new_slopes[taken]
            if step < _STEPS // 2:
                size *= np.exp(0.5 * (taken.mean() - _ACCEPTANCE))
                curvature += 0.2 * (np.maximum(np.mean(slopes**2, axis=0), 0.3) - curvature)
        return self._scales(points)

    @cached_property
    def _typical(self) -> dict[str, np.ndarray]:
        floors = self.model.scale_floors()
        return {name: np.log(value - floors[name]) for name, value in self.model.typical_scales().items()}

    def _scales(self, points: Any) -> dict[str, Any]:
        """`points` may have a first axis."""
        xp, floors = points.__array_namespace__(), self.model.scale_floors()
        parts = xp.split(points, np.cumsum([value.size for value in self._typical.values()])[:-1], axis=-1)
        return {
            name: floors[name] + xp.exp(part).reshape(points.shape[:-1] + value.shape)
            for (name, value), part in zip(self._typical.items(), parts, strict=True)
        }

    @cached_property
    def _compiled(self) -> Any:
        def cost(point: Array, x: Array, y: Array) -> Array:
            scales, priors = self._scales(point), self.model.scale_priors()
            matrix = self.covariance(scales, x)
            matrix += jnp.diag(self.model.noise_at(scales, x)[:, 0] ** 2 + 1e-12 * jnp.diag(matrix))
            log_prior = sum(priors[name].log_prob(value) for name, value in scales.items()) + point.sum()
            gaussian = MultivariateNormal(scale_tril=jnp.linalg.cholesky(matrix), validate_args=False)
            return -(gaussian.log_prob(y) + log_prior)

        return jit(jax.value_and_grad(cost))

    def _cost(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Minus the log posterior, and its gradient."""
        with jax.enable_x64(True):
            cost, slope = call_compiled(self._compiled, point, self.x, self.y)
        return np.asarray(cost), np.asarray(slope)

    @cached_property
    def _best_point(self) -> np.ndarray:
        start = np.hstack([np.ravel(value) for value in self._typical.values()])

        def search(first: np.ndarray) -> Any:
            return scipy.optimize.minimize(
                lambda point: tuple(part / len(self.y) for part in self._cost(point)),
                first,
                jac=True,
                method="L-BFGS-B",
                bounds=[(value - 12, value + 6) for value in start],
                options={"maxiter": 200, "ftol": self.tolerance},
            )

        result = search(start)
        if self._scales(result.x).get("noise", 0) > _MUCH_NOISE * self.model.target_sd:
            is_prior = [np.full(value.size, name.endswith("scale")) for name, value in self._typical.items()]
            sharper = search(start + np.log(_SHARPER) * np.hstack(is_prior))
            result = min(result, sharper, key=lambda found: found.fun)
        if not np.isfinite(result.fun):
            raise FitError(
                "The scales and noise could not be estimated. Keep data.standardize on, "
                "or fix model.weight_scale, model.bias_scale and model.noise."
            )
        return np.asarray(result.x)
