"""A neural process on a grid as a NumPyro model of the wanted values, given those that are seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro import handlers

from ppl_models.data.grids.frames import Frames
from ppl_models.models.latents import latent_distribution
from ppl_models.nn.grids.heads import Head, RainHead
from ppl_models.nn.grids.process import Encoded, FieldProcess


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

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Array:
        is_wet = jnp.asarray(value) > 0
        wet = jax.nn.log_sigmoid(self.logits) + self._gamma.log_prob(jnp.where(is_wet, value, 1.0))
        return jnp.where(is_wet, wet, jax.nn.log_sigmoid(-self.logits))

    @property
    def _gamma(self) -> dist.Gamma:
        return dist.Gamma(self.concentration, self.concentration / self.amount, validate_args=False)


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
