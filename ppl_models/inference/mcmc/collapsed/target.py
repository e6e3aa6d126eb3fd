"""The posterior of a network's hidden layers and scales, with the output layer integrated out.

Given the hidden layers, the output is Bayesian linear regression on their activations. So its marginal
likelihood is known, and after the rest has been sampled the output layer can be drawn exactly.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float
from numpyro.distributions.transforms import biject_to

from ppl_models.inference.backend import Data
from ppl_models.inference.batches import bucket, filled_up
from ppl_models.models.capabilities import HasLayers

# With less noise than this, relative to the target's sd, float32 residuals are too coarse to steer by.
_SINGLE_PRECISION_NOISE = 2e-3
# The Gram matrix's trace, in units of the prior. In float32, 1e6 lost 2% of the acceptances and 2e8 all.
_SINGLE_PRECISION_TRACE = 2e6
_FEW_ROWS = 64  # So small a table is padded, which costs little and saves compiling again for another size.


class Position(NamedTuple):
    """Each hidden layer's standard normals, with the bias as a last column, and the unconstrained scales."""

    layers: tuple[Array, ...]
    scales: dict[str, Array]

    def with_scales(self, names: tuple[str, ...]) -> Self:
        return self._replace(scales={name: self.scales[name] for name in names})


class Regression(NamedTuple):
    """The posterior of the output layer, whose weights have been multiplied by their prior sds.

    Its precision is `cholesky @ cholesky.T`, and `whitened_mean` is `cholesky.T` times its mean.
    """

    cholesky: Float[Array, "features features"]
    whitened_mean: Float[Array, " features"]
    log_likelihood: Float[Array, ""]


class Target(eqx.Module):
    """A model and its data. Fixed scales are arrays here, so that other values need no new compilation.

    Known error bars divide their rows of `y` and of the features, which leaves noise of sd 1. A small
    table is filled up with rows whose `weight` is zero, and the probes with repeats.
    """

    architecture: HasLayers = eqx.field(static=True)
    inferred: tuple[str, ...] = eqx.field(static=True)
    gradient_dtype: str = eqx.field(static=True)
    fixed: dict[str, Any]
    x: Any
    y: Any
    weight: Any
    probes: Any

    @classmethod
    def of(cls, model: HasLayers, data: Data) -> Self:
        least_noise = data.x[:, -1].min() if model.known_noise else np.min(model.noise or model.noise_floor)
        x, y, weight = filled_up(data.x, data.y, bucket(rows) if (rows := len(data.y)) <= _FEW_ROWS else rows)
        weight = weight / x[:, -1] if model.known_noise else weight.astype(float)
        probes = np.resize(data.probes.x, (bucket(len(data.probes.x)), x.shape[1]))
        return cls(
            architecture=replace(model, weight_scale=None, bias_scale=None, noise=None),
            inferred=model.inferred,
            gradient_dtype="float32"
            if least_noise >= _SINGLE_PRECISION_NOISE * model.target_sd
            else "float64",
            fixed={name: np.asarray(value) for name, value in model.fixed_scales().items()},
            x=x.astype(float),
            y=y * weight,
            weight=weight,
            probes=probes.astype(float),
        )

    def start(self, rng: np.random.Generator) -> Position:
        """Weights from the prior, and scales scattered about typical values."""
        shapes, typical = self.architecture.layer_shapes[:-1], self.architecture.typical_scales()
        layers = tuple(rng.normal(size=(fan_out, fan_in + 1)) for fan_out, fan_in in shapes)
        scales = {name: rng.normal(np.log(typical[name]), 0.5, typical[name].shape) for name in self.inferred}
        return Position(*jax.device_put((layers, scales)))

    def scales(self, position: Position) -> dict[str, Array]:
        priors = self.architecture.scale_priors()
        return self.fixed | {name: biject_to(priors[name].support)(u) for name, u in position.scales.items()}

    def log_prior(self, position: Position) -> Array:
        """Up to a constant, and with the Jacobians of the scales' transforms."""
        total = -0.5 * sum((jnp.sum(layer**2) for layer in position.layers), jnp.zeros(()))
        for name, unconstrained in position.scales.items():
            prior = self.architecture.scale_priors()[name]
            transform = biject_to(prior.support)
            value = transform(unconstrained)
            total += prior.log_prob(value) + transform.log_abs_det_jacobian(unconstrained, value)
        return total

    def regress(self, position: Position) -> Regression:
        features, precision, variance = self._design(position, self.x)
        return _regress(_products(features, self.y), precision, variance, self._rows)

    def gram(self, position: Position) -> Array:
        """The Gram matrix of the bias, the last hidden layer's units and the target, plus the identity.

        That layer may be of any width. The units are scaled to make the noise and the prior's precision one.
        """
        features, precision, variance = self._design(position, self.x)
        bias, units = features[-1:] / jnp.sqrt(precision[-1]), features[:-1] / jnp.sqrt(precision[0])
        joined = jnp.concatenate([bias, units, self.y[None]])
        return joined @ joined.T / variance + jnp.eye(len(joined))

    def logdensity_grad(self, position: Position, det_weight: Array | float = 1.0) -> Position:
        """In mixed precision, and with the log determinant's part multiplied by `det_weight`.

        Only the factor needs float64, and the Gram matrix where it is ill-conditioned. Rounding costs no
        exactness: leapfrog is reversible and keeps volume under any gradient, and the Metropolis test is all
        in float64.
        """
        x = self.x.astype(self.gradient_dtype)
        design, pull_back = jax.vjp(lambda position: self._design(position, x), position)
        (likelihood,) = pull_back(_design_gradient(*design, self.y, self._rows, det_weight))
        return jax.tree.map(jnp.add, likelihood, jax.grad(self.log_prior)(position))

    def complete(self, position: Position, regression: Regression, normals: Array) -> dict[str, Array]:
        """All of the model's sites, with the output layer drawn exactly from standard `normals`."""
        scales = self.scales(position)
        whitened = regression.whitened_mean + normals
        output = solve_triangular(regression.cholesky, whitened, lower=True, trans=1)
        return scales | self._weight_sites((*position.layers, (output / self._output_sd(scales))[None]))

    @property
    def _rows(self) -> Array:
        return jnp.count_nonzero(self.weight)

    def _weight_sites(self, layers: tuple[Array, ...]) -> dict[str, Array]:
        return self.architecture.weight_sites([(layer[:, :-1], layer[:, -1]) for layer in layers])

    def _output_sd(self, scales: dict[str, Array]) -> Array:
        return jnp.append(*self.architecture.prior_sds(scales)[-1])

    def _design(self, position: Position, x: Array) -> tuple[Array, Array, Array]:
        """The features with a row of ones, their weights' prior precision, and the noise variance."""
        model, scales = self.architecture, self.scales(position)
        unused_output = jnp.zeros((1, model.layer_shapes[-1][1] + 1))
        layers = model.layers(scales | self._weight_sites((*position.layers, unused_output)))
        network = model.assemble(jax.tree.map(lambda leaf: leaf.astype(x.dtype), layers))
        inputs = x[:, : model.inputs]
        features = network.features(inputs) if model.depth else model.correlated(inputs.T)
        with_ones = jnp.concatenate([features, jnp.ones((1, len(x)), x.dtype)]) * self.weight.astype(x.dtype)
        variance = jnp.ones(()) if model.known_noise else scales["noise"] ** 2
        return with_ones, self._output_sd(scales) ** -2, variance


def _products(features: Array, y: Array) -> Array:
    """The Gram matrix of the features and `y`, in the precision of `y`."""
    joined = jnp.concatenate([features.astype(y.dtype), y[None]])
    return joined @ joined.T


def _regress(products: Array, precision: Array, variance: Array, rows: Array) -> Regression:
    """One factorisation: with `y` as a last feature, the last pivot is the misfit."""
    # The 1 keeps the last pivot away from zero, and comes off again below.
    gram = products / variance + jnp.diag(jnp.append(precision, 1.0))
    factor = jax.lax.linalg.cholesky(gram, symmetrize_input=False)
    pivots = jnp.diag(factor) ** 2
    log_det = rows * jnp.log(2 * jnp.pi * variance) + jnp.sum(jnp.log(pivots[:-1] / precision))
    return Regression(factor[:-1, :-1], factor[-1, :-1], -0.5 * (pivots[-1] - 1 + log_det))


def _design_gradient(
    features: Array, precision: Array, variance: Array, y: Array, rows: Array, det_weight: Array | float
) -> tuple[Array, ...]:
    """The gradient of `_regress(...).log_likelihood`, in closed form."""
    products = jax.lax.cond(
        jnp.sum(jnp.sum(features**2, axis=1) / precision) < _SINGLE_PRECISION_TRACE * variance,
        lambda: _products(features, y.astype(features.dtype)).astype(y.dtype),
        lambda: _products(features, y),
    )
    cholesky, whitened_mean, _ = _regress(products, precision, variance, rows)
    mean = solve_triangular(cholesky, whitened_mean, lower=True, trans=1)
    residual = y - mean.astype(features.dtype) @ features

    def rounded(value: Array) -> Array:
        return value.astype(features.dtype)

    def of_determinant() -> tuple[Array, Array]:
        root = solve_triangular(cholesky, jnp.eye(len(precision)), lower=True)
        covariance = root.T @ root
        spread = rounded(det_weight * covariance / variance) @ features
        return spread, det_weight * (1 - precision * jnp.diag(covariance))

    spread, determined = jax.lax.cond(
        det_weight > 0, of_determinant, lambda: (jnp.zeros_like(features), jnp.zeros_like(precision))
    )
    return (
        rounded(mean / variance)[:, None] * rounded(residual) - spread,
        0.5 * (determined / precision - mean**2),
        0.5 * (residual @ residual / variance - rows + determined.sum()) / variance,
    )
