"""Moving a network's prior scales without moving its weights."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.density import Density
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.flat import Vector


def rescale(density: Density, vector: Vector, key: PRNGKeyArray) -> Vector:
    """A Metropolis step on each prior scale with the weights themselves held, so the likelihood is unchanged.

    Trajectories move a scale only slowly once the data pin its weights down (Yu and Meng 2011).
    """
    model = density.model
    if not isinstance(model, HasPriorScales) or not (count := len(density.hyperprior_scales)):
        return vector
    groups, weights, scales = density.groups, vector[density.weights], vector[:count]
    sizes = np.bincount(groups[groups >= 0], minlength=count)
    normal_key, uniform_key = jax.random.split(key)
    shift = jax.random.normal(normal_key, (count,)) * 1.5 / np.sqrt(sizes)

    def moved(shift: Array) -> Array:
        return weights * jnp.append(jnp.exp(-shift), 1.0)[groups]

    prior = model.unit_prior()
    of_weights = jax.ops.segment_sum(prior.log_prob(moved(shift)) - prior.log_prob(weights), groups, count)
    of_scales = (jnp.exp(2 * (scales + shift)) - jnp.exp(2 * scales)) / (2 * density.hyperprior_scales**2)
    log_ratio = of_weights / model.temperature - of_scales + (1 - sizes) * shift
    shift = jnp.where(jnp.log(jax.random.uniform(uniform_key, (count,))) < log_ratio, shift, 0.0)
    return vector.at[:count].add(shift).at[density.weights].set(moved(shift))
