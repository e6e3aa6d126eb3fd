"""Estimates of a latent process's joint likelihood.

Each is the logarithm of a mean of weights whose expectation is the likelihood, so on average it is too low.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.task import Task
from ppl_models.diagnostics.weights import evidence
from ppl_models.inference.processes.batching import Trained, normals
from ppl_models.inference.processes.prediction import latent_draws
from ppl_models.models.latents import latent_distribution
from ppl_models.models.processes.generative import log_likelihood
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid

_CHUNK = 16
_PILOTS = 2
_LEAPFROGS = 5
_ACCEPTANCE = 0.65


class Estimate(NamedTuple):
    """For each task. With few `effective_draws`, the `standard_error` is itself too low."""

    log_likelihood: np.ndarray
    standard_error: np.ndarray
    effective_draws: np.ndarray


def estimate(
    trained: Trained,
    tasks: Sequence[Task],
    seeds: Sequence[int],
    estimator: str,
    particles: int,
    temperatures: int,
) -> Estimate:
    if estimator == "annealed":
        results = trained.each(_annealed, tasks, seeds, particles, temperatures, draws=2 * particles)
    else:
        results = trained.each(_weighted, tasks, seeds, particles, estimator == "importance", draws=_CHUNK)
    rows = {index: evidence(log_weights) for index, log_weights in results}
    return Estimate(*np.transpose([rows[index] for index in range(len(tasks))]))


def _weighted(
    network: NeuralProcess, task: Task, grid: Grid | None, keys: PRNGKeyArray, particles: int, informed: bool
) -> Array:
    """Draw from the prior or, if `informed`, from the encoder's answer to all the points (equation E.1)."""
    prior = network.encode(task.context, grid)
    proposal = network.encode(task.context.joined(task.target), grid, like=prior) if informed else prior

    def weigh(chunk: Array) -> Array:
        latent = latent_draws(proposal, keys, min(particles, _CHUNK), chunk)
        densities = [latent_distribution(own).base_dist.log_prob(latent) for own in (prior, proposal)]
        ratio = (densities[0] - densities[1]).reshape(*latent.shape[:2], -1).sum(axis=-1) if informed else 0
        return log_likelihood(network, prior, latent, task.target) + ratio

    return jnp.concatenate(jax.lax.map(weigh, jnp.arange(-(-particles // _CHUNK))))[:particles].T


def _annealed(
    network: NeuralProcess,
    task: Task,
    grid: Grid | None,
    keys: PRNGKeyArray,
    particles: int,
    temperatures: int,
) -> Array:
    encoded = network.encode(task.context, grid)

    def log_weight(raw: Array) -> Array:
        return log_likelihood(network, encoded, encoded.location + encoded.scale * raw, task.target)

    return anneal(log_weight, encoded.scale.shape[1:], keys, particles, temperatures)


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

    def noise(*path: Any) -> Array:
        return normals(keys, (count, *shape), *path).swapaxes(0, 1)

    def widened(values: Array) -> Array:
        return values.reshape(*values.shape, *[1] * len(shape))

    def squares(values: Array) -> Array:
        return jnp.sum(values.reshape(*values.shape[:2], -1) ** 2, axis=-1) / 2

    def state_at(raw: Array) -> tuple[Array, Array, Array]:
        value, pull_back = jax.vjp(log_weight, raw)
        return raw, value, pull_back(jnp.ones_like(value))[0]

    def advance(carry: Any, stage: Any) -> Any:
        (state, step), (index, power, rise) = carry, stage
        jitter, threshold = jax.scipy.special.ndtr(normals(keys, (2, count), 1, index)).transpose(1, 2, 0)
        angle, first = widened(step * (0.5 + jitter)), noise(2, index)

        def leapfrog(_: int, moving: Any) -> Any:
            """The prior's part of the motion is a rotation, which is exact in any number of dimensions."""
            (raw, _, force), momentum = moving
            momentum += angle / 2 * power * force
            state = state_at(jnp.cos(angle) * raw + jnp.sin(angle) * momentum)
            return state, jnp.cos(angle) * momentum - jnp.sin(angle) * raw + angle / 2 * power * state[2]

        moved, last = jax.lax.fori_loop(0, _LEAPFROGS, leapfrog, (state, first))
        gain = (
            power * (moved[1] - state[1])
            + squares(state[0])
            - squares(moved[0])
            + squares(first)
            - squares(last)
        )
        chance = jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
        taken = threshold < chance
        kept = [
            jnp.where(mask, new, old)
            for mask, new, old in zip((widened(taken), taken, widened(taken)), moved, state, strict=True)
        ]
        step = jnp.minimum(step * jnp.exp(0.6 * (chance[:_PILOTS].mean(axis=0) - _ACCEPTANCE)), 0.4)
        return (tuple(kept), step), rise * state[1]

    powers = np.linspace(0, 1, temperatures + 1, dtype="float32") ** 4
    stages = (jnp.arange(temperatures), powers[1:], np.diff(powers))
    terms = jax.lax.scan(advance, (state_at(noise(0)), jnp.full(len(keys), 0.4, "float32")), stages)[1]
    return terms.sum(axis=0)[_PILOTS:].T
