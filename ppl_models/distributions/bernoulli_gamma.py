"""Rain: exactly zero with some probability, and otherwise a gamma variable. Only processes take it."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from scipy.special import expit, gammainc, gammaincinv, gammaln, log_expit, logit, xlogy

from ppl_models.distributions.likelihood import Arrays, Parameters, ProcessLikelihood
from ppl_models.distributions.mixtures import NumericMixture, Probability
from ppl_models.nn.heads import Head, RainHead


class BernoulliGamma(dist.Distribution):
    """Zero, or with probability sigmoid(`logits`) a gamma variable of mean `amount`.

    `log_prob` is a probability at zero, and a density elsewhere.
    """

    support = dist.constraints.nonnegative
    pytree_data_fields = ("logits", "amount", "concentration")

    def __init__(self, logits: Array, amount: Array, concentration: Array) -> None:
        self.logits, self.amount, self.concentration = logits, amount, concentration
        super().__init__(batch_shape=jnp.shape(logits), validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        wet_key, amount_key = jax.random.split(key)
        is_wet = dist.Bernoulli(logits=self.logits).sample(wet_key, sample_shape)
        return is_wet * self._gamma.sample(amount_key, sample_shape)

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> Array:
        is_wet = jnp.asarray(value) > 0
        wet = jax.nn.log_sigmoid(self.logits) + self._gamma.log_prob(jnp.where(is_wet, value, 1.0))
        return jnp.where(is_wet, wet, jax.nn.log_sigmoid(-self.logits))

    @property
    def _gamma(self) -> dist.Gamma:
        return dist.Gamma(self.concentration, self.concentration / self.amount, validate_args=False)


@dataclass(frozen=True)
class RainMixture(NumericMixture):
    """`location` is each component's mean, dry days included."""

    logits: np.ndarray
    amount: np.ndarray
    concentration: np.ndarray

    @cached_property
    def p_dry(self) -> np.ndarray:
        return 1 - self.average(self._p_wet)

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.average(self.location * self.amount * (1 / self.concentration + 1 - self._p_wet)))

    @property
    def extra_summaries(self) -> dict[str, np.ndarray]:
        return {"p_dry": self.p_dry}

    def cdf(self, y: np.ndarray) -> np.ndarray:
        below = gammainc(self.concentration, np.maximum(y, 0) * self.concentration / self.amount)
        return np.where(y < 0, 0.0, self.p_dry + self.average(self._p_wet * below))

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at_most = self.cdf(y)
        return np.where(y > 0, at_most, 0.0), at_most

    def quantile(self, probability: Probability) -> np.ndarray:
        from scipy.optimize import elementwise

        values, is_wet = np.zeros(self.p_dry.shape), self.p_dry < probability
        shape, amount = self.concentration[:, is_wet], self.amount[:, is_wet]
        mass, level = (np.exp(self.log_weight) * self._p_wet)[:, is_wet], (probability - self.p_dry)[is_wet]

        def excess(root: np.ndarray, index: np.ndarray) -> np.ndarray:
            i = index.astype(int)
            return (
                np.sum(mass[:, i] * gammainc(shape[:, i], root**2 * shape[:, i] / amount[:, i]), 0) - level[i]
            )

        if len(self.location) == 1:
            values[is_wet] = gammaincinv(shape[0], level / mass[0]) * amount[0] / shape[0]
        elif is_wet.any():  # Cantelli's inequality bounds it. The search is shorter on its square root.
            high = (self.mean + 1.01 * self.sd * np.sqrt(probability / (1 - probability)))[is_wet]
            tolerances, index = {"xrtol": 1e-4, "fatol": 1e-5}, np.arange(len(high))
            found = elementwise.find_root(excess, (0, np.sqrt(high)), args=(index,), tolerances=tolerances)
            values[is_wet] = found.x**2
        return values

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        p_wet, amount, shape = self.pick(components, self._p_wet, self.amount, self.concentration)
        return (rng.random(p_wet.shape) < p_wet) * rng.gamma(shape, amount / shape)

    def is_density(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        shape, positive = self.concentration, np.where(y > 0, y, 1)
        scaled = positive * shape / self.amount
        gamma = xlogy(shape, scaled) - scaled - gammaln(shape) - np.log(positive)
        return np.where(y > 0, log_expit(self.logits) + gamma, log_expit(-self.logits))

    @cached_property
    def _p_wet(self) -> np.ndarray:
        return expit(self.logits)


class Rain(ProcessLikelihood):
    description = "zero or a gamma amount"
    support = "nonnegative"
    parameter_names = ("logits", "amount", "concentration")
    head_type = RainHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> BernoulliGamma:
        return BernoulliGamma(**parameters)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> RainMixture:
        return RainMixture(log_weight, expit(parameters["logits"]) * parameters["amount"], **parameters)

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        """Two wet days and two dry ones are added, so that any values give finite parameters."""
        wet = np.append(y[y > 0], [0.5, 1.5])
        return {
            "logits": logit(len(wet) / (len(y) + 4)),
            "amount": wet.mean(),
            "concentration": wet.mean() ** 2 / wet.var(),
        }
