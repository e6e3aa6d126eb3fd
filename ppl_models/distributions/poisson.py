"""Poisson counts, whose log rate is the network's output."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.special import gammaln, pdtr, xlogy

from ppl_models.distributions.counts import CountMixture
from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
)
from ppl_models.nn.heads import Head, PoissonHead


@dataclass(frozen=True)
class PoissonMixture(CountMixture):
    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.mean)

    def component_cdf(self, y: np.ndarray) -> np.ndarray:
        return pdtr(y, self.location)

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        return rng.poisson(self.pick(components, self.location)[0]).astype(float)

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        return xlogy(y, self.location) - self.location - gammaln(y + 1)


class Poisson(TableLikelihood, ProcessLikelihood):
    description = "Poisson counts"
    formula = "y ~ Poisson(rate exp(f0 + offset[t]))"
    support = "counts"
    parameter_names = ("rate",)
    numpyro_types = (dist.Poisson,)
    head_type = PoissonHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.Poisson:
        return dist.Poisson(parameters["rate"], validate_args=validate_args)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> PoissonMixture:
        return PoissonMixture(log_weight, parameters["rate"])

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return {"rate": jnp.exp(outputs.values[0] + jnp.asarray(outputs.offset))}

    def pseudo_observations(
        self, y: Array, scales: Parameters, offset: tuple[float, ...]
    ) -> tuple[Array, Array]:
        return jnp.log(y + 0.5) - jnp.asarray(offset), y + 0.5

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        return {"rate": 2 * jnp.sqrt(parameters["rate"])}

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        return {"rate": max(y.mean(), 1e-3)}
