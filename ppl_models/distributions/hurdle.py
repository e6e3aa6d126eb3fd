"""Amounts that are often exactly zero: one output decides whether they are, and another their size if not.

The target is always warped, so that the size is normal, and zero is encoded as a number below all others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from scipy.special import expit, log_expit, logit, logsumexp

from ppl_models.distributions.gaussian import location_scale_coordinates
from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
)
from ppl_models.distributions.mixtures import GaussianMixture, NumericMixture, Probability
from ppl_models.nn.heads import Head, HurdleHead

_ROUNDING = 1e-4  # An encoded value this near to that of zero is zero, even in single precision.


class HurdleNormal(dist.Distribution):
    """The value `zero`, or with probability sigmoid(`logits`) a normal one.

    `log_prob` is a probability at `zero`, and a density elsewhere.
    """

    support = dist.constraints.real
    pytree_data_fields = ("loc", "scale", "logits", "zero")

    def __init__(self, loc: Array, scale: Array, logits: Array, zero: Array) -> None:
        self.loc, self.scale, self.logits, self.zero = loc, scale, logits, zero
        super().__init__(batch_shape=jnp.shape(logits), validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        hurdle_key, size_key = jax.random.split(key)
        is_over = dist.Bernoulli(logits=self.logits).sample(hurdle_key, sample_shape)
        return jnp.where(is_over, dist.Normal(self.loc, self.scale).sample(size_key, sample_shape), self.zero)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        over = jax.nn.log_sigmoid(self.logits) + jax.scipy.stats.norm.logpdf(value, self.loc, self.scale)
        return jnp.where(jnp.abs(value - self.zero) > _ROUNDING, over, jax.nn.log_sigmoid(-self.logits))


@dataclass(frozen=True)
class HurdleMixture(NumericMixture):
    """`location` is each component's mean, zeros included, and `size` that of its normal part."""

    size: np.ndarray
    noise_variance: np.ndarray
    logits: np.ndarray
    zero: np.ndarray

    @cached_property
    def p_zero(self) -> np.ndarray:
        return self.average(expit(-self.logits))

    @property
    def extra_summaries(self) -> dict[str, np.ndarray]:
        return {"p_zero": self.p_zero}

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return self._with_zeros(self._normal, self.zero).sd_noise

    def transformed(self, function: Callable[[np.ndarray], np.ndarray]) -> GaussianMixture:
        return self._with_zeros(self._normal.transformed(function), function(self.zero[:1]))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.p_zero * (y >= self.zero[0] - _ROUNDING) + (1 - self.p_zero) * self._normal.cdf(y)

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.where(self.is_density(y), at_most := self.cdf(y), 0.0), at_most

    def quantile(self, probability: Probability) -> np.ndarray:
        is_over = self.p_zero < probability
        level = np.where(is_over, (probability - self.p_zero) / np.maximum(1 - self.p_zero, 1e-300), 0.5)
        return np.where(is_over, np.maximum(self._normal.quantile(level), self.zero[0]), self.zero[0])

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        logits, zero = self.pick(components, self.logits, self.zero)
        return np.where(rng.logistic(logits) > 0, self._normal.sample(rng, components), zero)

    def is_density(self, y: np.ndarray) -> np.ndarray:
        return np.abs(y - self.zero[0]) > _ROUNDING

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        over = log_expit(self.logits) + self._normal.value_log_density(y)
        return np.where(self.is_density(y), over, log_expit(-self.logits))

    @cached_property
    def _normal(self) -> GaussianMixture:
        """The distribution of a value that is not zero."""
        log_weight = self.log_weight + log_expit(self.logits)
        log_weight -= logsumexp(log_weight, axis=0)
        return GaussianMixture(log_weight, self.size, np.zeros(()), self.noise_variance)

    def _with_zeros(self, normal: GaussianMixture, zero: np.ndarray) -> GaussianMixture:
        """Each component's mean and variance, from those of its normal part."""
        over, step = expit(self.logits), normal.location - zero
        variance = over * (normal.noise_variance + (1 - over) * step**2)
        return GaussianMixture(self.log_weight, zero + over * step, np.zeros(()), variance)


class Hurdle(TableLikelihood, ProcessLikelihood):
    description = "a hurdle for zeros and Gaussian noise"
    formula = (
        "with probability sigmoid(hurdle_scale * f1), y ~ Normal(mean f0, sd sigma); otherwise the target is "
        "exactly 0, which is encoded as offset[t]"
    )
    support = "nonnegative"
    parameter_names = ("location", "scale", "logits", "zero")
    takes_noise = True
    outputs_per_target = 2
    shared = ("hurdle_scale",)
    head_type = HurdleHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> HurdleNormal:
        return HurdleNormal(*(parameters[name] for name in self.parameter_names))

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> HurdleMixture:
        size, scale, logits, zero = (parameters[name] for name in self.parameter_names)
        return HurdleMixture(log_weight, zero + expit(logits) * (size - zero), size, scale**2, logits, zero)

    def from_outputs(self, outputs: Outputs) -> Parameters:
        size, hurdle = outputs.values
        logits, zero = outputs.scales["hurdle_scale"] * hurdle, jnp.asarray(outputs.offset)
        zeros = jnp.broadcast_to(zero, size.shape)
        return {"location": size, "scale": outputs.noise, "logits": logits, "zero": zeros}

    def gaussian_values(self, y: np.ndarray, offset: tuple[float, ...]) -> np.ndarray | None:
        return np.abs(y - offset) > _ROUNDING if self.takes_noise else None

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        logits = parameters["logits"]
        share = jax.lax.stop_gradient(jax.nn.sigmoid(logits))  # of values that say anything of the size
        of_size = location_scale_coordinates(parameters, share, 2 * share)
        return of_size | {"logits": 2 * jnp.arctan(jnp.tanh(logits / 4))}

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        """Two zeros and two sizes are added, so that any values give finite parameters."""
        sizes = np.append(y[y > (zero := head.offset[0]) + _ROUNDING], [-1, 1])
        logits = logit(len(sizes) / (len(y) + 4))
        return {"location": sizes.mean(), "scale": sizes.std(), "logits": logits, "zero": zero}
