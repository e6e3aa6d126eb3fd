"""Counts that may vary more than Poisson ones do: their variance is μ + (dμ)².

At the average count, d is the `dispersion`, and it is multiplied by `dispersion_ratio` each time that μ grows
by a factor e. So the extra variance may grow as the square of the mean, as the mean itself, or in between.
"""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.special import betainc, betaln, xlogy

from ppl_models.distributions.counts import CountMixture
from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
)
from ppl_models.nn.heads import Head, NegativeBinomialHead

# The mean is the exponential of the output up to about so many times the average count, and then linear in
# it. Otherwise, far from the rows, a few draws would give a predictive mean of any size.
_LINEAR_FROM = 100.0


@dataclass(frozen=True)
class NegativeBinomialMixture(CountMixture):
    concentration: np.ndarray

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.average(self.location + self.location**2 / self.concentration))

    def component_cdf(self, y: np.ndarray) -> np.ndarray:
        return betainc(self.concentration, y + 1, self.concentration / (self.concentration + self.location))

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        mean, concentration = self.pick(components, self.location, self.concentration)
        return rng.poisson(rng.gamma(concentration, mean / concentration)).astype(float)

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        size, ratio = self.concentration, self.location / self.concentration
        return xlogy(y, ratio) - (y + size) * np.log1p(ratio) - betaln(size, y + 1) - np.log(size + y)


class NegativeBinomial(TableLikelihood, ProcessLikelihood):
    description = "negative-binomial counts"
    formula = (
        f"y ~ NegativeBinomial(mean m, variance m + (d m) ** 2), where r = {_LINEAR_FROM:g} * softplus(f0 - "
        f"log({_LINEAR_FROM:g})), m = r * exp(offset[t]), and d = dispersion * dispersion_ratio ** log(r "
        f"clipped to [{1 / _LINEAR_FROM:g}, {_LINEAR_FROM:g}])"
    )
    support = "counts"
    parameter_names = ("mean", "concentration")
    shared = ("dispersion", "dispersion_ratio")
    head_type = NegativeBinomialHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.Distribution:
        mean, concentration = parameters["mean"], parameters["concentration"]
        return dist.NegativeBinomial2(mean, concentration, validate_args=validate_args)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> NegativeBinomialMixture:
        return NegativeBinomialMixture(log_weight, parameters["mean"], parameters["concentration"])

    def from_outputs(self, outputs: Outputs) -> Parameters:
        relative = _LINEAR_FROM * jax.nn.softplus(outputs.values[0] - np.log(_LINEAR_FROM)) + 1e-12
        growth = jnp.log(jnp.clip(relative, 1 / _LINEAR_FROM, _LINEAR_FROM))
        concentration = (outputs.scales["dispersion"] * outputs.scales["dispersion_ratio"] ** growth) ** -2
        return {"mean": relative * jnp.exp(jnp.asarray(outputs.offset)), "concentration": concentration}

    def pseudo_observations(
        self, y: Array, scales: Parameters, offset: tuple[float, ...]
    ) -> tuple[Array, Array]:
        """The logarithm of a count is too low on average, by half of its variance."""
        relative = jnp.log(y + 0.5) - jnp.asarray(offset)
        extra = (scales["dispersion"] * scales["dispersion_ratio"] ** relative.clip(-1, 1)) ** 2
        return relative + jnp.minimum(extra, 1) / 2, 1 / (1 / (y + 0.5) + extra)

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        size = jax.lax.stop_gradient(parameters["concentration"])
        return {"mean": 2 * jnp.sqrt(size) * jnp.arcsinh(jnp.sqrt(parameters["mean"] / size))}

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        mean = max(y.mean(), 1e-3)
        return {"mean": mean, "concentration": mean**2 / max(y.var() - mean, 1e-3 * mean)}
