"""Any NumPyro distribution as a likelihood, for a user's model that observes one with no file of its own.

A row's outputs are the leaves of its distribution, laid end to end. The density is exact. Quantiles come
from draws, and so do the moments of a distribution that does not know its own.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpyro.distributions import Distribution, constraints

from ppl_models.compilation import jit
from ppl_models.distributions.likelihood import Arrays, Outputs, Parameters, TableLikelihood, unwrapped
from ppl_models.distributions.mixtures import NumericMixture, Probability

GENERIC = "numpyro"  # in place of the name of a built-in likelihood

_DRAWS = 4000  # for each row. A 5% quantile is then within about 3% of an sd.
_NODES = 256  # for each component, where a moment has to be estimated
_ROWS = 64  # Their number is a multiple of this in a compiled function.
_FISHER_DRAWS = 64  # for each row. The error averages out over the rows.


class Generic(TableLikelihood):
    """`example` is the distribution of one row, whose batch has the length 1, under a draw of the prior."""

    parameter_names = ("outputs",)

    def __init__(self, example: Distribution) -> None:
        leaves, self._structure = jax.tree.flatten(
            _reparameterised(example, jnp.log, jax.scipy.special.logit)
        )
        self._shapes, self._example = [jnp.shape(leaf) for leaf in leaves], example
        self._is_whole = [jnp.issubdtype(jnp.result_type(leaf), jnp.integer) for leaf in leaves]
        self._shape = () if prod(example.event_shape) == 1 else example.event_shape
        base = _elementwise(example.support)
        is_real = isinstance(base, type(constraints.real))
        self.support = "counts" if base.is_discrete else "real" if is_real else "bounded"
        self.description = f"a {type(unwrapped(example)).__name__} distribution"

    def outputs(self, row: Distribution) -> Array:
        """Unconstrained, so that a linearised model gives valid parameters too."""
        leaves = jax.tree.leaves(_reparameterised(row, jnp.log, jax.scipy.special.logit))
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in leaves])

    def row(self, outputs: Array) -> Distribution:
        """The inverse of `outputs`."""
        parts = jnp.split(outputs, np.cumsum([prod(shape) for shape in self._shapes])[:-1])
        leaves = [
            (part.round().astype(int) if is_whole else part).reshape(shape)
            for part, shape, is_whole in zip(parts, self._shapes, self._is_whole, strict=True)
        ]
        return _reparameterised(jax.tree.unflatten(self._structure, leaves), jnp.exp, jax.nn.sigmoid)

    def log_density(self, outputs: Array, y: Array) -> Array:
        row = self.row(outputs)
        value = y.astype(int if self.support == "counts" else float).reshape(row.shape())
        return jnp.where(jnp.all(row.support(value)), jnp.sum(row.log_prob(value)), -jnp.inf)

    def draw(self, outputs: Array, seed: Array) -> Array:
        return jnp.reshape(self.row(outputs).sample(jax.random.key(seed)), self._shape).astype(float)

    def moments(self, outputs: Array) -> tuple[Array, Array]:
        """One that is not known or not defined, such as a Cauchy's mean, is taken over even quantiles."""
        row, levels = self.row(outputs), (jnp.arange(_NODES) + 0.5) / _NODES
        try:
            nodes = jax.vmap(lambda level: jnp.broadcast_to(unwrapped(row).icdf(level), row.shape()))(levels)
        except (NotImplementedError, ImportError):  # Some inverses need TensorFlow Probability.
            nodes = jnp.asarray(row.sample(jax.random.key(0), (_NODES,)), float)
        mean, variance = (
            getattr(row, name) if name in self._known_moments else estimate(nodes, axis=0)
            for name, estimate in (("mean", jnp.mean), ("variance", jnp.var))
        )
        mean, variance = (jnp.broadcast_to(one, row.shape()).reshape(self._shape) for one in (mean, variance))
        return mean, variance

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> Distribution:
        return _Rows(self, parameters["outputs"])

    def over_rows(self, parameters: Mapping[str, Any], targets: int) -> Distribution:
        return self.distribution(parameters)

    def parameters(self, distribution: Distribution) -> dict[str, Array]:
        return {"outputs": distribution.outputs}

    def location(self, parameters: Parameters) -> Array:
        return jax.vmap(self.moments)(parameters["outputs"])[0]

    def from_outputs(self, outputs: Outputs) -> Mapping[str, ArrayLike]:
        raise NotImplementedError("Only a user's function observes it.")

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> "GenericMixture":
        mean, variance = _for_each(self.moments, outputs := parameters["outputs"])
        log_weight = log_weight.reshape(*log_weight.shape[:2], *[1] * len(self._shape))
        return GenericMixture(log_weight, mean, variance, outputs, self)

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        """The Fisher matrix is the mean square of the score, over draws from the distribution itself."""

        def of_row(outputs: Array) -> Array:
            fixed = jax.lax.stop_gradient(outputs)
            seed = fixed.sum().astype("float32").view("int32")  # Rows that differ get different draws.
            drawn = jax.vmap(self.draw, (None, 0))(fixed, seed + jnp.arange(_FISHER_DRAWS))
            return jax.vmap(self.log_density, (None, 0))(outputs, drawn) / _FISHER_DRAWS**0.5

        return {"outputs": jax.vmap(of_row)(parameters["outputs"])}

    @cached_property
    def _known_moments(self) -> set[str]:
        def is_known(name: str) -> bool:
            try:
                with jax.ensure_compile_time_eval():
                    return not np.isnan(getattr(self._example, name)).any()
            except NotImplementedError:
                return False

        return set(filter(is_known, ("mean", "variance")))


class _Rows(Distribution):
    pytree_data_fields, pytree_aux_fields = ("outputs",), ("family",)

    def __init__(self, family: Generic, outputs: Array) -> None:
        self.family, self.outputs = family, outputs
        super().__init__(outputs.shape[:1], validate_args=False)

    def log_prob(self, value: Any, intermediates: object = None) -> Array:
        return jax.vmap(self.family.log_density)(self.outputs, value)


@dataclass(frozen=True)
class GenericMixture(NumericMixture):
    noise_variance: np.ndarray
    outputs: np.ndarray
    family: Generic = field(compare=False)

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.average(self.noise_variance))

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        """A row's targets may depend on each other, so each gets an equal share of the row's."""
        found = _for_each(self.family.log_density, self.outputs, np.broadcast_to(y, self.location.shape))
        return found if y.ndim == 1 else np.repeat(found[..., None] / y.shape[1], y.shape[1], axis=2)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.mean(self._draws <= y, axis=0)

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.mean(self._draws < y, axis=0), self.cdf(y)

    def quantile(self, probability: Probability) -> np.ndarray:
        ranks = np.broadcast_to(np.ceil(probability * _DRAWS).astype(int) - 1, self._draws.shape[1:])
        return np.take_along_axis(self._draws, ranks[None].clip(0), axis=0)[0]

    def is_density(self, y: np.ndarray) -> np.ndarray:
        return np.full(np.shape(y), self.family.support != "counts")

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        outputs = self.outputs[components, np.arange(self.outputs.shape[1])]
        return self._drawn(outputs, rng.integers(2**31, size=outputs.shape[:2]))

    @cached_property
    def _draws(self) -> np.ndarray:
        """In order. Every row takes the same random numbers, so that none depends on the others."""
        levels, rows = (np.arange(_DRAWS) + 0.5) / _DRAWS, self.outputs.shape[1]
        cumulative = np.cumsum(np.exp(self.log_weight.reshape(self.log_weight.shape[:2])), axis=0)
        components = np.transpose([np.searchsorted(one, levels) for one in cumulative.T])
        outputs = self.outputs[components.clip(max=len(self.outputs) - 1), np.arange(rows)]
        return np.sort(self._drawn(outputs, np.repeat(np.arange(_DRAWS)[:, None], rows, axis=1)), axis=0)

    def _drawn(self, outputs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return _for_each(self.family.draw, outputs, seeds)


def _for_each(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Over components × rows, in double precision. Rows are filled up, so that few shapes compile."""
    rows = arrays[0].shape[1]
    filled = [array[:, np.arange(rows + -rows % _ROWS) % rows] for array in arrays]
    with jax.enable_x64(True):
        found = jax.device_get(jit(_mapped, static_argnums=0)(function, filled))
    return jax.tree.map(lambda array: array[:, :rows], found)


def _mapped(function: Callable[..., Any], arrays: list[Array]) -> Any:
    return jax.lax.map(lambda parts: jax.vmap(function)(*parts), arrays)


def _reparameterised(
    distribution: Distribution, positive: Callable[[Any], Any], probability: Callable[[Any], Any]
) -> Distribution:
    """With these functions applied to such parameters, in it and in the distributions that it holds."""
    changed, bounds = copy.copy(distribution), dict(distribution.arg_constraints)
    for kind in type(distribution).__mro__:  # NegativeBinomial2 holds the parameters of its base class.
        inherited = vars(kind).get("arg_constraints")
        bounds = inherited | bounds if isinstance(inherited, dict) else bounds
    for name, value in vars(distribution).items():
        if isinstance(value, Distribution):
            vars(changed)[name] = _reparameterised(value, positive, probability)
        elif value is not None and _is_positive(bounds.get(name)):
            vars(changed)[name] = positive(value)
        elif value is not None and bounds.get(name) is constraints.unit_interval:
            vars(changed)[name] = probability(value)
    return changed


def _is_positive(constraint: Any) -> bool:
    constraint = _elementwise(constraint)
    return isinstance(constraint, constraints.greater_than | constraints.greater_than_eq) and (
        isinstance(constraint.lower_bound, int | float) and constraint.lower_bound == 0
    )


def _elementwise(constraint: Any) -> Any:
    return (
        _elementwise(constraint.base_constraint)
        if isinstance(constraint, constraints.independent)
        else constraint
    )
