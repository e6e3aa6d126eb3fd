"""Gaussian noise, whose size does not depend on the weights."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
)
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.nn.heads import GaussianHead, Head


class Gaussian(TableLikelihood, ProcessLikelihood):
    description = "Gaussian noise"
    formula = "y ~ Normal(mean f0, sd sigma)"
    support = "real"
    parameter_names = ("location", "scale")
    numpyro_types = (dist.Normal,)
    takes_noise = True
    head_type = GaussianHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.Normal:
        return dist.Normal(parameters["location"], parameters["scale"], validate_args=validate_args)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> GaussianMixture:
        return GaussianMixture(log_weight, parameters["location"], np.zeros(()), parameters["scale"] ** 2)

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return {"location": outputs.values[0], "scale": outputs.noise}

    def gaussian_values(self, y: np.ndarray, offset: tuple[float, ...]) -> np.ndarray | None:
        return np.ones(y.shape, bool) if self.takes_noise else None

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        return location_scale_coordinates(parameters, 1.0, 2.0)

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        return {"location": y.mean(), "scale": max(y.std(), 1e-3)}


def location_scale_coordinates(
    parameters: Parameters, location: ArrayLike, scale: ArrayLike
) -> dict[str, Array]:
    """For any symmetric noise, from its Fisher information about the `location` and `scale` at scale 1."""
    precision = location / jax.lax.stop_gradient(parameters["scale"]) ** 2
    return {
        "location": jnp.sqrt(precision) * parameters["location"],
        "scale": jnp.sqrt(scale) * jnp.log(parameters["scale"]),
    }
