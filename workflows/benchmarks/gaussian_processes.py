"""A Gaussian process with any kernel, fitted by marginal likelihood, to set beside a neural process."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import multivariate_normal
from scipy.optimize import minimize

Kernel = Callable[[Any, Any], Any]
"""From the logarithms of its parameters, and points × coordinates, to their covariance with its noise."""


@partial(jax.jit, static_argnums=1)
@jax.value_and_grad
def _loss(logs: Any, kernel: Kernel, x: Any, y: Any) -> Any:
    return -jax.vmap(lambda x, y: multivariate_normal.logpdf(y, 0 * y, kernel(logs, x)))(x, y).mean()


@jax.enable_x64(True)
def fitted(
    kernel: Kernel, x: np.ndarray, y: np.ndarray, starts: Sequence[np.ndarray], reach: float
) -> np.ndarray:
    """For tasks along a first axis. The parameters stay within a factor `reach` of the first start."""
    bounds = np.add.outer(starts[0], np.log([1 / reach, reach]))
    tries = [
        minimize(
            lambda logs: jax.device_get(_loss(logs, kernel, x, y)), start, jac=True, bounds=bounds, tol=1e-5
        )
        for start in starts
    ]
    return min(tries, key=lambda found: np.nan_to_num(found.fun, nan=np.inf)).x


@jax.enable_x64(True)
def predicted(
    kernel: Kernel, logs: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the sd at the points of `x` that come after those of `y`."""
    covariance, count = np.asarray(kernel(jnp.asarray(logs), jnp.asarray(x))), len(y)
    weights = np.linalg.solve(covariance[:count, :count], covariance[:count, count:]).T
    return weights @ y, np.sqrt(
        covariance.diagonal()[count:] - np.sum(weights * covariance[count:, :count], axis=1)
    )


def figures(y: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> dict[str, float]:
    z = (y - mean) / sd
    return {
        "log_likelihood": np.mean(-(z**2) / 2 - np.log(sd * np.sqrt(2 * np.pi))),
        "rmse": np.sqrt(np.mean((y - mean) ** 2)),
        "coverage": np.mean(np.abs(z) < 1.645),
    }
