"""Poisson counts, whose log rate is the network's output."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.special import gammaln, pdtr, xlogy

from ppl_models.distributions.likelihood import Arrays, Outputs, Parameters, TableLikelihood
from ppl_models.distributions.mixtures import NumericMixture


@dataclass(frozen=True)
class PoissonMixture(NumericMixture):
    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.mean)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, self.average(pdtr(np.maximum(y, 0), self.location)))

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.cdf(y - 1), self.cdf(y)

    def quantile(self, probability: float) -> np.ndarray:
        """The least count that reaches `probability`, by bisection below Markov's bound."""
        high = np.ceil(np.minimum(self.mean / (1 - probability), 2.0**52))
        low = np.full_like(high, -1)
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= probability
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        return rng.poisson(self.pick(components, self.location)[0]).astype(float)

    def is_density(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(np.shape(y), bool)

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        return xlogy(y, self.location) - self.location - gammaln(y + 1)


class Poisson(TableLikelihood):
    description = "Poisson counts"
    support = "counts"
    parameter_names = ("rate",)
    numpyro_types = (dist.Poisson,)

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.Poisson:
        return dist.Poisson(parameters["rate"], validate_args=validate_args)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> PoissonMixture:
        return PoissonMixture(log_weight, parameters["rate"])

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return {"rate": jnp.exp(outputs.values[0] + jnp.asarray(outputs.offset))}

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        return {"rate": 2 * jnp.sqrt(parameters["rate"])}
