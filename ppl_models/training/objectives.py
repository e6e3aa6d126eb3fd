"""What meta-training maximises."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import kl_divergence

from ppl_models.data.task import Task
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.model import (
    latent_distribution,
    log_likelihood,
    observation,
    observed,
)
from ppl_models.nn.neural_process import Encoded, NeuralProcess

Objective = Literal["ml", "npvi"]


def objective(
    architecture: Architecture,
    network: NeuralProcess,
    tasks: Task,
    key: PRNGKeyArray,
    kind: Objective,
    particles: int,
    noise_cap: ArrayLike = np.inf,
) -> Array:
    """A sum over the live targets of a batch. Without a latent it is their exact log-likelihood.

    `ml` is the logarithm of the mean likelihood over draws of the latent. `npvi` is an ELBO, with the
    encoder's answer to the context as the prior. A first guess, which a decoder improves on, is trained too.
    """
    batch_key, latent_key = jax.random.split(key)
    tasks = tasks.map(lambda points: points.cleaned())
    batch, grid, weight = architecture.minibatch(network, tasks, kind, batch_key)
    prior = network.encode(batch, grid)
    if prior.location is None:
        return jnp.sum(weight * log_likelihood(network, prior, None, batch.target, noise_cap))

    def each_particle(proposal: Encoded) -> Array:
        normals = jax.random.normal(latent_key, (particles, *proposal.scale.shape), "float32")
        return log_likelihood(
            network, prior, proposal.location + proposal.scale * normals, batch.target, noise_cap
        )

    if kind == "ml":
        bound = weight * (jax.nn.logsumexp(each_particle(prior), axis=0) - np.log(particles, dtype="f4"))
    else:
        guide = network.guide(prior, tasks)
        bound = weight * each_particle(guide).mean(axis=0) - kl_divergence(
            *map(latent_distribution, (guide, prior))
        )
    if (guess := network.first_guess(prior)) is None:
        return bound.sum()
    guessed = observation(network.likelihood, guess, tasks.target).log_prob(observed(tasks.target))
    return (bound.sum() + guessed.sum()) / 2
