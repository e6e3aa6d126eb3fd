"""A neural process on a grid as a NumPyro model of the wanted values, given those that are seen."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro import handlers

from ppl_models.data.grids.frames import Frames
from ppl_models.distributions.bernoulli_gamma import BernoulliGamma
from ppl_models.models.latents import latent_distribution
from ppl_models.nn.grids.heads import Head, RainHead
from ppl_models.nn.grids.process import Encoded, FieldProcess


def field_process(network: FieldProcess, encoded: Encoded, frames: Frames) -> None:
    """For a batch of frames: the latent `z`, if there is one, and then the wanted values `y`."""
    with numpyro.plate("tasks", len(frames.y)):
        latent = None if encoded.location is None else numpyro.sample("z", latent_distribution(encoded))
        each = observation(network.head, network.decode(encoded, latent, frames))
        numpyro.sample("y", each.mask(frames.wanted).to_event(3), obs=frames.values(frames.wanted))


def log_likelihood(network: FieldProcess, encoded: Encoded, latent: Array | None, frames: Frames) -> Array:
    """Of each frame's wanted values together. Draws of the latent, on a first axis, give draws × frames."""
    with numpyro.validation_enabled(False), handlers.block():
        model = handlers.substitute(field_process, {"z": latent})
        site = handlers.trace(model).get_trace(network, encoded, frames)["y"]
        return site["fn"].log_prob(site["value"])


def observation(head: Head, parameters: Array) -> dist.Distribution:
    own = jnp.moveaxis(parameters, -1, 0)
    return BernoulliGamma(*own) if isinstance(head, RainHead) else dist.Normal(*own, validate_args=False)
