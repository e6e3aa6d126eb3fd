"""Bayesian linear regression with unit noise: its marginal likelihood, the gradient of that, and draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

# The Gram matrix's trace, in units of the prior. In float32, 1e6 lost 2% of the acceptances and 2e8 all.
_SINGLE_PRECISION_TRACE = 2e6


class Regression(NamedTuple):
    """The posterior of the weights. Its precision is `cholesky @ cholesky.T`.

    `whitened_mean` is `cholesky.T` times its mean, and `log_likelihood` lacks the Gaussian's constant.
    """

    cholesky: Float[Array, "features features"]
    whitened_mean: Float[Array, " features"]
    log_likelihood: Float[Array, ""]

    def draw(self, normals: Array | float) -> Array:
        return solve_triangular(self.cholesky, self.whitened_mean + normals, lower=True, trans=1)


def regress(features: Float[Array, "features rows"], y: Array, precision: Array) -> Regression:
    """`precision` is that of each weight's prior."""
    return _factorised(_products(features, y), precision)


def value_and_gradient(
    features: Array, y: Array, precision: Array, det_weight: Array | float, *, is_precise: bool
) -> tuple[Array, ...]:
    """The log-likelihood, which is rough unless it `is_precise`, and its gradient.

    That is by the features, by the precisions, and by the logarithm of a factor on each row. The log
    determinant's part of it is multiplied by `det_weight`.
    """
    dtype = features.dtype
    products = jax.lax.cond(
        not is_precise and jnp.sum(jnp.sum(features**2, axis=1) / precision) < _SINGLE_PRECISION_TRACE,
        lambda: _products(features, y).astype(float),
        lambda: _products(features, y.astype(float)),
    )
    regression = _factorised(products, precision)
    mean = regression.draw(0.0)

    def of_determinant() -> tuple[Array, ...]:
        root = solve_triangular(regression.cholesky, jnp.eye(len(precision)), lower=True).astype(dtype)
        covariance = jnp.asarray(det_weight, dtype) * (root.T @ root)
        spread = covariance @ features
        return spread, det_weight - precision * jnp.diag(covariance), jnp.sum(spread * features, axis=0)

    def nothing() -> tuple[Array, ...]:
        return jnp.zeros_like(features), jnp.zeros_like(precision), jnp.zeros_like(y)

    spread, determined, leverage = jax.lax.cond(det_weight > 0, of_determinant, nothing)
    residual = y - mean.astype(dtype) @ features
    by_features = mean.astype(dtype)[:, None] * residual - spread
    return (
        regression.log_likelihood,
        by_features,
        (determined / precision - mean**2) / 2,
        -(residual**2 + leverage),
    )


@jax.custom_jvp
def _products(features: Array, y: Array) -> Array:
    """The Gram matrix of the features and `y`, in the precision of `y`."""
    joined = jnp.concatenate([features.astype(y.dtype), y[None]])
    return joined @ joined.T


@_products.defjvp
def _products_jvp(arguments: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    """By symmetry, one product does for two."""
    joined, change = (jnp.concatenate([features, y[None]]) for features, y in (arguments, changes))
    half = change @ joined.T
    return _products(*arguments), half + half.T


def _factorised(products: Array, precision: Array) -> Regression:
    """One factorisation: with `y` as a last feature, the last pivot is the misfit."""
    # The 1 keeps the last pivot away from zero, and comes off again below.
    factor = jax.lax.linalg.cholesky(products + jnp.diag(jnp.append(precision, 1.0)), symmetrize_input=False)
    pivots = jnp.diag(factor) ** 2
    log_det = jnp.sum(jnp.log(pivots[:-1] / precision))
    return Regression(factor[:-1, :-1], factor[-1, :-1], -0.5 * (pivots[-1] - 1 + log_det))
