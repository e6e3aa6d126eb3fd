"""Estimates of a latent process's joint likelihood.

Each is the logarithm of a mean of weights whose expectation is the likelihood, so on average it is too low.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ppl_models.data.task import Values
from ppl_models.models.processes.model import latent_distribution, log_likelihood
from ppl_models.nn.neural_process import Encoded, NeuralProcess
from ppl_models.predictors.amortised.batches import TaskBatch, normals

_PILOTS = 2  # particles that only tune the step size
_LEAPFROGS = 5  # at each temperature. Many temperatures with short trajectories anneal more smoothly.
_ACCEPTANCE = 0.65  # the usual optimum of Hamiltonian Monte Carlo (Beskos et al. 2013)


class _Particles(NamedTuple):
    position: Array
    log_weight: Array
    gradient: Array


def importance_weights(network: NeuralProcess, batch: TaskBatch, particles: int, guided: bool) -> Array:
    """Tasks × particles, drawn from the prior or, if `guided`, from the guide (Foong's equation E.1)."""
    (proposal, log_weight), count = _weigher(network, batch, guided), min(particles, batch.at_once)
    steps = jnp.arange(-(-particles // count))
    weights = jax.lax.map(lambda step: log_weight(batch.latent_normals(proposal, step, count)), steps)
    return weights.reshape(-1, len(batch.keys))[:particles].T


def annealed_weights(
    network: NeuralProcess, batch: TaskBatch, particles: int, guided: bool, temperatures: int
) -> Array:
    proposal, log_weight = _weigher(network, batch, guided)
    return anneal(log_weight, proposal.scale.shape[1:], batch.keys, particles, temperatures)


def _weigher(
    network: NeuralProcess, batch: TaskBatch, guided: bool
) -> tuple[Encoded, Callable[[Array], Array]]:
    """The proposal, and the log weight of the latents that standard normals give under it."""
    prior = batch.encode(network)
    proposal = network.guide(prior, batch.task) if guided else prior

    def log_weight(standard: Array) -> Array:
        latent = proposal.location + proposal.scale * standard
        likelihood = log_likelihood(network, prior, latent, batch.scored)
        if not guided:
            return likelihood
        densities = [latent_distribution(encoded).base_dist.log_prob(latent) for encoded in (prior, proposal)]
        ratio = (densities[0] - densities[1]) * batch.latent_share()
        return likelihood + ratio.reshape(*likelihood.shape, -1).sum(axis=-1)

    return proposal, log_weight


def anneal(
    log_weight: Callable[[Array], Array],
    shape: tuple[int, ...],
    keys: PRNGKeyArray,
    particles: int,
    temperatures: int,
) -> Array:
    """Annealed importance sampling (Neal 2001), with one Hamiltonian trajectory at each temperature.

    `log_weight` takes draws × tasks × `shape` of a standard normal. A few extra particles tune the step size
    and are then thrown away, so the tuning biases no weight.
    """
    count = particles + _PILOTS

    def noise(*path: ArrayLike) -> Array:
        return normals(keys, (count, *shape), *path).swapaxes(0, 1)

    def widened(values: Array) -> Array:
        return values.reshape(*values.shape, *[1] * len(shape))

    def squares(values: Array) -> Array:
        return jnp.sum(values.reshape(*values.shape[:2], -1) ** 2, axis=-1) / 2

    def at(position: Array) -> _Particles:
        value, pull_back = jax.vjp(log_weight, position)
        return _Particles(position, value, pull_back(jnp.ones_like(value))[0])

    def advance(
        carry: tuple[_Particles, Array], stage: tuple[Values, Values, Values]
    ) -> tuple[tuple[_Particles, Array], Array]:
        (old, step), (index, power, rise) = carry, stage
        jitter, threshold = jax.scipy.special.ndtr(normals(keys, (2, count), 1, index)).transpose(1, 2, 0)
        angle, first = widened(step * (0.5 + jitter)), noise(2, index)

        def leapfrog(step: int, moving: tuple[_Particles, Array]) -> tuple[_Particles, Array]:
            """The prior's part of the motion is a rotation, which is exact in any number of dimensions."""
            (position, _, gradient), momentum = moving
            momentum += angle / 2 * power * gradient
            moved = at(jnp.cos(angle) * position + jnp.sin(angle) * momentum)
            return moved, jnp.cos(angle) * momentum - jnp.sin(
                angle
            ) * position + angle / 2 * power * moved.gradient

        new, last = jax.lax.fori_loop(0, _LEAPFROGS, leapfrog, (old, first))
        gain = power * (new.log_weight - old.log_weight) + squares(old.position) - squares(new.position)
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain + squares(first) - squares(last), 0)))
        taken = threshold < chance
        kept = _Particles(*map(jnp.where, (widened(taken), taken, widened(taken)), new, old))
        step = jnp.minimum(step * jnp.exp(0.6 * (chance[:_PILOTS].mean(axis=0) - _ACCEPTANCE)), 0.4)
        return (kept, step), rise * old.log_weight

    powers = np.linspace(0, 1, temperatures + 1, dtype="float32") ** 4
    stages = (jnp.arange(temperatures), powers[1:], np.diff(powers))
    terms = jax.lax.scan(advance, (at(noise(0)), jnp.full(len(keys), 0.4, "float32")), stages)[1]
    return terms.sum(axis=0)[_PILOTS:].T
