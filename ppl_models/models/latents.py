"""A neural process's Gaussian latent, on series and on grids alike."""

from typing import Any

import jax
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray

Encoded = Any  # with the latent's `location` and `scale`, and tasks along their first axis


def latent_distribution(encoded: Encoded) -> dist.Distribution:
    normal = dist.Normal(encoded.location, encoded.scale, validate_args=False)
    return normal.to_event(encoded.location.ndim - 1)


def sampled_latents(encoded: Encoded, key: PRNGKeyArray, count: int) -> Array:
    return encoded.location + encoded.scale * jax.random.normal(key, (count, *encoded.scale.shape), "float32")
