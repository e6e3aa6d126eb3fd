"""What meta-training maximises, for each task of a batch."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.distributions import kl_divergence

from ppl_models.data.task import Task
from ppl_models.models.latents import latent_distribution, sampled_latents
from ppl_models.models.processes.generative import log_likelihood
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid

Objective = Literal["ml", "npvi"]


def objective(
    network: NeuralProcess,
    task: Task,
    grid: Grid | None,
    key: PRNGKeyArray,
    kind: Objective,
    particles: int,
    noise_cap: ArrayLike = np.inf,
) -> Array:
    """A sum over the task's live targets. Without a latent it is their exact log-likelihood.

    `ml` is the logarithm of the mean likelihood over draws of the latent. `npvi` is an ELBO of context and
    targets together, with the encoder's answer to both as the guide, and its answer to the context as prior.
    """
    context, target = task.context.cleaned(), task.target.cleaned()
    prior = network.encode(context, grid)
    if prior.location is None:
        return log_likelihood(network, prior, None, target, noise_cap)
    if kind == "ml":
        each = log_likelihood(network, prior, sampled_latents(prior, key, particles), target, noise_cap)
        return jax.nn.logsumexp(each, axis=0) - jnp.log(particles).astype(each.dtype)
    both = context.joined(target)
    guide = network.encode(both, grid, like=prior)
    each = log_likelihood(network, prior, sampled_latents(guide, key, particles), both, noise_cap)
    return each.mean(axis=0) - kl_divergence(latent_distribution(guide), latent_distribution(prior))
