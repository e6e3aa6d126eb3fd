"""The baseline of `small_tables.py`: a Gaussian process with learned warps, at its posterior mode.

Its kernel is a Matérn-5/2 with a length scale for each input, plus a linear and a constant term. It has three
variants: plain; with an asinh warp of the target and of each input; and that with a noise sd that is
log-linear in the inputs. The one with the lowest leave-one-out CRPS on the training rows predicts.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.stats import multivariate_normal, norm
from jaxtyping import Array, ArrayLike
from quantile_scores import LEVELS, crps
from scipy.optimize import minimize

_ITERATIONS = 150


class Variant(NamedTuple):
    is_warped: bool
    noise_varies: bool


class Parameters(NamedTuple):
    """For standardised data. The warps have one entry for each input, and a last one for the target."""

    log_lengths: Array
    log_amplitude: Array
    log_slope_sd: Array
    log_noise: Array
    noise_slopes: Array
    warp_centres: Array
    warp_log_widths: Array


VARIANTS = (Variant(False, False), Variant(True, False), Variant(True, True))
_PRIOR_SDS = Parameters(1.5, 1.0, 1.5, 2.0, 0.3, 1.5, 1.5)


@jax.enable_x64(True)
def quantiles(x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> np.ndarray:
    """Of new observations at `LEVELS`, as test rows × levels."""
    rows = np.column_stack([x, y])
    centre, spread = rows.mean(axis=0), rows.std(axis=0)
    rows, new = (rows - centre) / spread, (np.column_stack([x_test, np.zeros(len(x_test))]) - centre) / spread
    fits = [_predict(_mode(rows, variant), rows, new, variant) for variant in VARIANTS]
    errors = np.nan_to_num([crps(left_out, rows[:, -1]) for left_out, _ in fits], nan=np.inf)
    return centre[-1] + spread[-1] * np.asarray(fits[errors.argmin()][1])


def _prior_means(inputs: int) -> Parameters:
    """Distances grow as the root of the number of inputs, and so should the length scales."""
    lengths, columns = np.full(inputs, 0.5 + np.log(inputs) / 2), np.ones(inputs + 1)
    return Parameters(lengths, 0.0, -1.0, -1.5, np.zeros(inputs), 0 * columns, columns)


def _mode(rows: np.ndarray, variant: Variant) -> Parameters:
    start = _prior_means(rows.shape[1] - 1)
    # The target's warp starts bent at its least value, as a skewed target needs.
    start.warp_centres[-1], start.warp_log_widths[-1] = rows[:, -1].min(), 0.5
    vector, unravel = ravel_pytree(start)

    def loss_and_gradient(vector: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _loss(unravel(vector), rows, variant)
        return np.nan_to_num(float(loss), nan=1e10), np.nan_to_num(ravel_pytree(gradient)[0])

    options = {"maxiter": _ITERATIONS}
    return unravel(minimize(loss_and_gradient, vector, jac=True, method="L-BFGS-B", options=options).x)


@partial(jax.jit, static_argnums=2)
@jax.value_and_grad
def _loss(parameters: Parameters, rows: Array, variant: Variant) -> Array:
    """Minus the log posterior, with the Jacobian of the target's warp."""
    warp, _ = _warp(parameters, rows, variant)
    warped, slopes = jax.jvp(warp, (rows,), (jnp.ones_like(rows),))
    x, y = warped[:, :-1], warped[:, -1]
    covariance = _kernel(parameters, x, x) + jnp.diag(_noise_variance(parameters, x, variant))
    priors = map(norm.logpdf, parameters, _prior_means(x.shape[1]), _PRIOR_SDS)
    evidence = multivariate_normal.logpdf(y, 0 * y, covariance) + jnp.log(slopes[:, -1]).sum()
    return -evidence - sum(prior.sum() for prior in priors)


@partial(jax.jit, static_argnums=3)
def _predict(parameters: Parameters, rows: Array, new: Array, variant: Variant) -> tuple[Array, Array]:
    """Quantiles of each training row given the others, and of each new row."""
    warp, unwarp_target = _warp(parameters, rows, variant)
    x, y, x_new = warp(rows)[:, :-1], warp(rows)[:, -1], warp(new)[:, :-1]
    precision = jnp.linalg.inv(_kernel(parameters, x, x) + jnp.diag(_noise_variance(parameters, x, variant)))
    cross, weights = _kernel(parameters, x_new, x), precision @ y
    variance = jnp.diag(_kernel(parameters, x_new, x_new) - cross @ precision @ cross.T)

    def of_normal(mean: Array, variance: Array) -> Array:
        return unwarp_target(mean[:, None] + jnp.sqrt(variance.clip(0))[:, None] * norm.ppf(LEVELS))

    left_out = of_normal(y - weights / jnp.diag(precision), 1 / jnp.diag(precision))
    return left_out, of_normal(cross @ weights, variance + _noise_variance(parameters, x_new, variant))


def _warp(
    parameters: Parameters, rows: Array, variant: Variant
) -> tuple[Callable[[ArrayLike], Array], Callable[[ArrayLike], Array]]:
    """The map of whole rows, which leaves the training `rows` standardised, and its inverse on the target."""
    if not variant.is_warped:
        return jnp.asarray, jnp.asarray
    centres, widths = parameters.warp_centres, jnp.exp(parameters.warp_log_widths)
    bent = jnp.arcsinh((rows - centres) / widths)
    mean, sd = bent.mean(axis=0), bent.std(axis=0)
    return (
        lambda values: (jnp.arcsinh((values - centres) / widths) - mean) / sd,
        lambda targets: centres[-1] + widths[-1] * jnp.sinh(mean[-1] + sd[-1] * targets),
    )


def _kernel(parameters: Parameters, first: Array, second: Array) -> Array:
    a, b = (points * jnp.exp(-parameters.log_lengths) for points in (first, second))
    squared = jnp.sum(a**2, axis=1)[:, None] - 2 * a @ b.T + jnp.sum(b**2, axis=1)
    distance = jnp.sqrt(5 * squared.clip(0) + 1e-12)  # The root has no gradient at zero.
    matern = (1 + distance + distance**2 / 3) * jnp.exp(2 * parameters.log_amplitude - distance)
    return 1 + matern + jnp.exp(2 * parameters.log_slope_sd) * first @ second.T / first.shape[1]


def _noise_variance(parameters: Parameters, x: Array, variant: Variant) -> Array:
    return 1e-6 + jnp.exp(2 * (parameters.log_noise + variant.noise_varies * x @ parameters.noise_slopes))
