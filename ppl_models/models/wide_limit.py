"""The covariance of a network's prior as its width goes to infinity (Neal 1995; Lee et al. 2018).

Each layer needs E[φ(u)φ(v)] for Gaussian u and v. That has a closed form for rectifiers, erf and GELU. The
logistic distribution is a scale mixture of Gaussians, so tanh is a mixture of erfs and SiLU one of GELUs;
for those two, Gauss quadrature runs over the mixing scale. Unlike quadrature over u and v, its error does
not grow with their variance, and the result is always a valid covariance.
"""

from collections.abc import Callable
from functools import cache
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Sites
from ppl_models.nn.activations import LEAK

NODES = 8  # of the quadrature, whose cost grows as their square

Moment = Callable[[Array, Array, Array], Array]
"""E[φ(u)φ(v)] from the variance of u, the variance of v and their covariance."""


def covariance(
    model: HasLayers,
    scales: Sites,
    a: Float[Array, "m inputs"],
    b: Float[Array, "n inputs"],
    nodes: int = NODES,
) -> Float[Array, "m n"]:
    weight_sd, bias_sd = model.prior_sds(scales)[0]
    value = (
        _products(model, _first_layer_inputs(model, a), _first_layer_inputs(model, b), weight_sd) + bias_sd**2
    )
    left, right = _variances(model, scales, a, nodes), _variances(model, scales, b, nodes)
    for layer in range(model.depth):
        value = _next_layer(model, scales, layer, nodes)(left[layer][:, None], right[layer], value)
    if not model.linear:
        return value
    return value + _products(model, a[:, : model.inputs], b[:, : model.inputs], _linear_sds(model, scales))


def variance(
    model: HasLayers, scales: Sites, x: Float[Array, "rows inputs"], nodes: int = NODES
) -> Float[Array, " rows"]:
    value = _variances(model, scales, x, nodes)[-1]
    return value + x[:, : model.inputs] ** 2 @ _linear_sds(model, scales) ** 2 if model.linear else value


def _products(model: HasLayers, a: Array, b: Array, sds: Array) -> Array:
    """The covariance of a weighted sum of the features. Two new categories do not share their weight."""
    value = (a * sds**2) @ b.T
    for feature in model.new_features:
        left, right = a[:, feature, None], b[:, feature]
        value -= (left != right) * left * right * sds[feature] ** 2
    return value


def _linear_sds(model: HasLayers, scales: Sites) -> Array:
    return model.prior_sds(scales)[-1][0][model.width :]


def _first_layer_inputs(model: HasLayers, x: Array) -> Array:
    return model.correlated(x[:, : model.inputs].T).T


def _variances(model: HasLayers, scales: Sites, x: Array, nodes: int) -> list[Array]:
    weight_sd, bias_sd = model.prior_sds(scales)[0]
    values = [_first_layer_inputs(model, x) ** 2 @ weight_sd**2 + bias_sd**2]
    for layer in range(model.depth):
        values.append(_next_layer(model, scales, layer, nodes)(values[-1], values[-1], values[-1]))
    return values


def _next_layer(model: HasLayers, scales: Sites, layer: int, nodes: int) -> Moment:
    weight_sd, bias_sd = model.prior_sds(scales)[layer + 1]
    moment = _moment(model.activation, nodes)
    return lambda p, q, c: jnp.sum(weight_sd[: model.width] ** 2) * moment(p, q, c) + bias_sd**2


def _moment(activation: str, nodes: int) -> Moment:
    scales, weights = _logistic_mixture(nodes)
    moments: dict[str, Moment] = {
        "relu": _relu,
        "leaky_relu": lambda p, q, c: LEAK * c + (1 - LEAK) ** 2 * _relu(p, q, c),
        "erf": _erf,
        "gelu": _gelu,
        "tanh": _mixture(_erf, np.sqrt(2) / scales, weights),
        "silu": _mixture(_gelu, 1 / scales, weights * scales),
    }
    return moments[activation]


def _relu(p: Array, q: Array, c: Array) -> Array:
    size = jnp.sqrt(p * q)
    # The result is stationary in the angle, whose own derivative is infinite where u = v.
    cosine = jax.lax.stop_gradient(jnp.clip(c / size, -1, 1))
    return (size * jnp.sqrt((1 - cosine) * (1 + cosine)) + jnp.arccos(-cosine) * c) / (2 * jnp.pi)


def _erf(p: Array, q: Array, c: Array) -> Array:
    return 2 / jnp.pi * jnp.arcsin(2 * c / jnp.sqrt((1 + 2 * p) * (1 + 2 * q)))


def _gelu(p: Array, q: Array, c: Array) -> Array:
    spread = (1 + p) * (1 + q)
    root = jnp.sqrt(spread - c**2)
    return c / 4 + ((c**2 + p * q * root**2) / (spread * root) + c * jnp.arctan(c / root)) / (2 * jnp.pi)


def _mixture(moment: Moment, slopes: np.ndarray, weights: np.ndarray) -> Moment:
    """The moment of Σ weight·φ(slope·u), from that of φ."""
    terms = np.array(
        [(a, b, v * w) for (a, v), (b, w) in product(zip(slopes, weights, strict=True), repeat=2)]
    )

    def mixed(p: Array, q: Array, c: Array) -> Array:
        def add(total: Array, term: Array) -> tuple[Array, None]:
            a, b, weight = term
            return total + weight * moment(a**2 * p, b**2 * q, a * b * c), None

        return jax.lax.scan(jax.checkpoint(add), jnp.zeros_like(c), jnp.asarray(terms))[0]

    return mixed


@cache
def _logistic_mixture(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Scales s and weights w with sigmoid(u) ≈ Σ w·Φ(u/s).

    The scale is twice a Kolmogorov variable (Andrews and Mallows 1974). These are the Gauss nodes of its
    logarithm: the eigenvalues of multiplication in a basis of orthonormal polynomials.
    """
    grid = np.linspace(-2.0, 2.0, 2001)
    mass = scipy.stats.kstwobign.pdf(np.exp(grid)) * np.exp(grid)
    basis, _ = np.linalg.qr(np.vander(grid, nodes, increasing=True) * np.sqrt(mass)[:, None])
    points, vectors = np.linalg.eigh(basis.T @ (grid[:, None] * basis))
    return 2 * np.exp(points), vectors[0] ** 2
