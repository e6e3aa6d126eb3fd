"""A network's posterior, with the weights of each output under Gaussian noise integrated out.

Given the hidden layers, such an output is Bayesian linear regression on their activations. So its marginal
likelihood is known, and after the rest has been sampled its weights can be drawn exactly. Any other output,
such as a logit or a log rate, is sampled with the hidden layers.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.distributions.transforms import biject_to

from ppl_models.distributions.likelihood import HasPseudoObservations
from ppl_models.inference.backend import Data
from ppl_models.inference.batches import bucket, filled_up
from ppl_models.inference.mcmc.collapsed import regression
from ppl_models.inference.mcmc.collapsed.regression import Regression
from ppl_models.models.capabilities import HasLayers, regressed_outputs

DF = "likelihood_df"

# With less noise than this, relative to the target's sd, float32 residuals are too coarse to steer by.
_SINGLE_PRECISION_NOISE = 1e-3


class Position(NamedTuple):
    """Standard normals and unconstrained scales. A layer has its bias as a last column.

    Attributes:
        layers: The hidden ones.
        head: The rows of the output layer that are not integrated out, if there are any. Where the
            likelihood has pseudo-observations, they are whitened by the regression on those (Hron et al.
            2022).
    """

    layers: tuple[Array, ...]
    scales: dict[str, Array]
    head: Array | None = None

    def with_scales(self, names: tuple[str, ...]) -> Self:
        return self._replace(scales={name: self.scales[name] for name in names})


class Tails(NamedTuple):
    """Student-t noise with `df` degrees of freedom is Gaussian, given the `precisions` of targets × rows."""

    df: Any
    precisions: Any


class Evaluation(NamedTuple):
    """The collapsed `log_likelihood`, any `regressions` along a first axis, and the `head`'s raw weights."""

    log_likelihood: Array
    regressions: Regression | None
    head: Array | None


class _Design(NamedTuple):
    """A regression for each target, whose rows are multiplied by their weights to make the noise one.

    `features` end with a row of ones. `rest` is the part of the log-likelihood that the regressions lack.
    """

    features: Array
    precision: Array
    log_weights: Array
    rest: Array
    head: Array | None


class Target(eqx.Module):
    """A model and its data. Fixed scales are arrays here, so that other values need no new compilation.

    The table is filled up with rows that are not `live`, so that others of about its size need none either.
    `regressed` marks, as targets × rows, the values that are in a regression. `moved` names the scales of a
    `Position`.
    """

    architecture: HasLayers = eqx.field(static=True)
    moved: tuple[str, ...] = eqx.field(static=True)
    gradient_dtype: str = eqx.field(static=True)
    fixed: dict[str, Any]
    x: Any
    y: Any
    live: Any
    regressed: Any
    tails: Tails | None

    @classmethod
    def of(cls, model: HasLayers, data: Data) -> Self:
        least_noise = data.x[:, -1].min() if model.known_noise else np.min(model.noise or model.noise_floor)
        x, y, live = filled_up(data.x, data.y, bucket(len(data.y)))
        regressed, tails = np.zeros((0, len(y))), None
        if regressed_outputs(model):
            regressed = (model.family.gaussian_values(y.reshape(len(y), -1), model.offset) * live[:, None]).T
        if len(regressed) and DF in model.family.shared:
            tails = Tails(
                np.asarray((model.typical_scales() | model.fixed_scales())[DF], float),
                np.ones(regressed.shape),
            )
        is_precise = len(regressed) and least_noise < _SINGLE_PRECISION_NOISE * model.target_sd
        return cls(
            architecture=model.unfixed(),
            moved=tuple(name for name in model.inferred if not (tails and name == DF)),
            gradient_dtype="float64" if is_precise else "float32",
            fixed={name: np.asarray(value) for name, value in model.fixed_scales().items()},
            x=x.astype(float),
            y=y,
            live=live,
            regressed=regressed.astype(np.float32),
            tails=tails,
        )

    def given(self, tails: Tails | None) -> Self:
        return self if tails is None else eqx.tree_at(lambda target: target.tails, self, tails)

    def start(self, rng: np.random.Generator) -> Position:
        """Hidden weights from the prior, a head near zero, and scales scattered about typical values."""
        model, floors = self.architecture, self.architecture.scale_floors()
        (*shapes, (outputs, features)), typical = model.layer_shapes, model.typical_scales()
        layers = tuple(rng.normal(size=(fan_out, fan_in + 1)) for fan_out, fan_in in shapes)
        scales = {
            name: rng.normal(
                np.log(typical[name] - floors[name]), 0.5 * (name != "noise_ratios"), typical[name].shape
            )
            for name in self.moved
        }
        sampled = outputs - len(self.regressed)
        head = rng.normal(0, 0.3, (sampled, features + 1)) if sampled else None
        return Position(*jax.device_put((layers, scales, head)))

    def scales(self, position: Position) -> dict[str, Array]:
        priors = self.architecture.scale_priors()
        moved = {name: biject_to(priors[name].support)(u) for name, u in position.scales.items()}
        return self.fixed | moved | ({DF: self.tails.df} if self.tails else {})

    def log_prior(self, position: Position) -> Array:
        """Up to a constant, and with the Jacobians of the scales' transforms."""
        weights = jax.tree.leaves((position.layers, position.head))
        total = -0.5 * sum((jnp.sum(layer**2) for layer in weights), jnp.zeros(()))
        for name, unconstrained in position.scales.items():
            prior = self.architecture.scale_priors()[name]
            transform = biject_to(prior.support)
            value = transform(unconstrained)
            total += prior.log_prob(value) + transform.log_abs_det_jacobian(unconstrained, value)
        return total

    def evaluate(self, position: Position) -> Evaluation:
        design = self._design(position, self.x)
        if not len(self.regressed):
            return Evaluation(design.rest, None, design.head)
        found = self._for_each_target(
            lambda weight, y: regression.regress(design.features * weight, y * weight, design.precision),
            design,
        )
        return Evaluation(design.rest + found.log_likelihood.sum(), found, design.head)

    def gram(self, position: Position) -> Array:
        """For one target, the Gram matrix of the features and the target, plus the identity.

        The last hidden layer may be of any width. Its units come after the other features, and all are scaled
        to make the noise and the prior's precision one.
        """
        features, precision, (log_weight,), *_ = self._design(position, self.x)
        weight = jnp.exp(log_weight) * self.regressed[0]
        others = len(precision) - self.architecture.width
        always, units = features[-others:] / jnp.sqrt(precision[-others:, None]), features[:-others]
        joined = jnp.concatenate([always, units / jnp.sqrt(precision[0]), self.y[None]]) * weight
        return joined @ joined.T + jnp.eye(len(joined))

    def logdensity_grad(self, position: Position, det_weight: Array | float = 1.0) -> Position:
        """In mixed precision, and with the log determinant's part multiplied by `det_weight`.

        Only the factor needs float64, and the Gram matrix where it is ill-conditioned. Rounding costs no
        exactness: leapfrog is reversible and keeps volume under any gradient, and the Metropolis test is all
        in float64.
        """
        return self._with_gradient(position, det_weight, is_precise=False)[1]

    def logdensity_and_grad(self, position: Position) -> tuple[Array, Position]:
        """For a kernel that needs both at every step. The Gram matrix is always in float64."""
        return self._with_gradient(position, 1.0, is_precise=True)

    def complete(self, position: Position, evaluation: Evaluation, key: Array) -> dict[str, Array]:
        """All of the model's sites, with the weights that were integrated out drawn exactly."""
        scales, rows = self.scales(position), jax.tree.leaves(evaluation.head)
        if found := evaluation.regressions:
            normals = jax.random.normal(key, found.whitened_mean.shape, jnp.float32)
            rows.insert(0, jax.vmap(Regression.draw)(found, normals) / self._output_sd(scales))
        return scales | self._weight_sites((*position.layers, jnp.concatenate(rows)))

    def _with_gradient(
        self, position: Position, det_weight: Array | float, *, is_precise: bool
    ) -> tuple[Array, Position]:
        x = self.x.astype(self.gradient_dtype)
        design, pull_back = jax.vjp(lambda position: self._design(position, x), position)

        def of_target(weight: Array, y: Array) -> tuple[Array, ...]:
            value, by_features, *by_others = regression.value_and_gradient(
                design.features * weight, y * weight, design.precision, det_weight, is_precise=is_precise
            )
            return value, by_features * weight, *by_others

        value, by_prior = jax.value_and_grad(self.log_prior)(position)
        slopes = jax.tree.map(jnp.zeros_like, design)._replace(rest=jnp.ones_like(design.rest))
        if len(self.regressed):
            values, by_features, by_precision, by_weights = self._for_each_target(of_target, design)
            slopes = _Design(reduce(jnp.add, by_features), by_precision.sum(axis=0), by_weights, *slopes[3:])
            value += values.sum()
        return value + design.rest, jax.tree.map(jnp.add, pull_back(slopes)[0], by_prior)

    @property
    def _targets(self) -> Array:
        return self.y.reshape(len(self.y), -1).T[: len(self.regressed)].astype(float)

    def _raw_head(self, head: Array, features: Array, scales: dict[str, Array]) -> tuple[Array, Array]:
        """With what that change of variables adds to the log density, in which `head` is standard normal."""
        if not isinstance(family := self.architecture.family, HasPseudoObservations):
            return head, jnp.zeros(())
        pseudo = family.pseudo_observations(self.y.reshape(len(self.y), -1), scales, self.architecture.offset)
        output_sd, weights = self._output_sd(scales), jnp.sqrt(pseudo[1].T) * self.live

        def raw(normals: Array, weight: Array, y: Array) -> tuple[Array, Array]:
            found = regression.regress(features * weight, y * weight, output_sd**-2)
            return found.draw(normals) / output_sd, jnp.log(jnp.diag(found.cholesky) * output_sd).sum()

        rows, log_dets = _for_each(raw, head, weights, pseudo[0].T)
        return rows, jnp.sum(head**2 - rows**2) / 2 - log_dets.sum()

    def _for_each_target(self, function: Callable[[Array, Array], Any], design: _Design) -> Any:
        weights = jnp.exp(design.log_weights) * self.regressed
        return _for_each(function, weights, self._targets.astype(weights.dtype))

    def _weight_sites(self, layers: tuple[Array, ...]) -> dict[str, Array]:
        return self.architecture.weight_sites([(layer[:, :-1], layer[:, -1]) for layer in layers])

    def _output_sd(self, scales: dict[str, Array]) -> Array:
        return jnp.append(*self.architecture.prior_sds(scales)[-1])

    def _design(self, position: Position, x: Array) -> _Design:
        model, scales = self.architecture, self.scales(position)
        unused_output = jnp.zeros((1, model.layer_shapes[-1][1] + 1))
        layers = model.layers(scales | self._weight_sites((*position.layers, unused_output)))
        network = model.assemble(jax.tree.map(lambda leaf: leaf.astype(x.dtype), layers))
        inputs, output_sd = x[:, : model.inputs], self._output_sd(scales)
        features = network.features(inputs) if model.depth else model.correlated(inputs.T)
        features = jnp.concatenate([features, jnp.ones((1, len(x)), x.dtype)])

        log_weights, rest = jnp.zeros(self.regressed.shape, x.dtype), jnp.zeros((), x.dtype)
        rounded = {name: jnp.asarray(value, x.dtype) for name, value in scales.items()}
        if len(self.regressed):
            precisions = jnp.asarray(self.tails.precisions if self.tails else 1.0, x.dtype)
            log_weights = jnp.log(jnp.sqrt(precisions) / model.noise_at(rounded, x).T)
            rest = jnp.sum(self.regressed * (log_weights - math.log(2 * math.pi) / 2))
        if (head := position.head) is not None:
            # Where each regression hits its target, the likelihood is the head's part plus the sum above.
            head, change = self._raw_head(head, features, scales)
            sampled = (head * output_sd).astype(x.dtype) @ features
            outputs = jnp.concatenate([self._targets.astype(x.dtype), sampled])
            rest = model.observe(outputs.T, rounded, x).log_prob(self.y) @ self.live + change
        return _Design(features, output_sd**-2, log_weights, rest, head)


def _for_each(function: Callable[..., Any], *arrays: Array) -> Any:
    """One row at a time: a vectorised `cond` takes both its branches, and batched products are slow."""
    if len(arrays[0]) == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*(array[0] for array in arrays)))
    return jax.lax.map(lambda rows: function(*rows), arrays)
