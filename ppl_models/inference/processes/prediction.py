"""Marginals, joint draws and exact joint densities from a trained process, in one pass of its encoder."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.task import Task
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.inference.processes.autoregression import unroll
from ppl_models.inference.processes.batching import Trained, normals
from ppl_models.models.processes.generative import log_likelihood
from ppl_models.nn.neural_process import Encoded, NeuralProcess
from ppl_models.nn.set_convolution import Grid

LATENT_DRAWS = 256

_TARGETS_AT_ONCE = 4096


class Draws(NamedTuple):
    """Draws × points × target columns: of new observations, and of the smooth curve under them."""

    observed: np.ndarray
    smooth: np.ndarray


def marginals(
    trained: Trained, tasks: Sequence[Task], seeds: Sequence[int]
) -> Iterator[tuple[int, GaussianMixture]]:
    """Each task's index, and a mixture whose rows are its live target values.

    A conditional model's own sd counts as the function's, and only an error bar as noise.
    """
    counts = [math.ceil(max(len(task.target.x), 1) / _TARGETS_AT_ONCE) for task in tasks]
    owners = [(index, part) for index, count in enumerate(counts) for part in range(count)]
    pieces = [
        tasks[index]._replace(
            target=tasks[index].target.at(slice(part * _TARGETS_AT_ONCE, (part + 1) * _TARGETS_AT_ONCE))
        )
        for index, part in owners
    ]
    own_seeds, waiting = [seeds[index] for index, _ in owners], defaultdict[int, dict](dict)
    for place, parts in trained.each(_marginals, pieces, own_seeds, draws=16 if trained.plan.latent else 1):
        (index, part), piece = owners[place], pieces[place].target
        waiting[index][part] = [values[:, : len(piece.x)][:, piece.live] for values in parts]
        if len(waiting[index]) < counts[index]:
            continue
        target, done = tasks[index].target, waiting.pop(index)
        mean, shared, own = map(np.hstack, zip(*(done[part] for part in sorted(done)), strict=True))
        if not (trained.plan.latent or trained.plan.rank):
            shared, own = own, shared
        log_weight = np.full((len(mean), 1), -np.log(len(mean)))
        yield index, GaussianMixture(log_weight, mean, shared, own + target.error[target.live] ** 2)


def draws(
    trained: Trained, tasks: Sequence[Sequence[Task]], seeds: Sequence[int], autoregressive: bool
) -> list[Draws]:
    """For each seed, one draw of each of its tasks, which have the same points."""
    repeated, count = [task for own in tasks for task in own], len(tasks[0]) if tasks else 0
    own = [int(seed) for start in seeds for seed in np.random.default_rng(start).integers(2**31, size=count)]
    results = dict(trained.each(_draw, repeated, own, trained.plan.most_points * autoregressive))
    return [
        Draws(
            *np.stack([results[index * count + draw] for draw in range(count)], axis=1)[
                :, :, : len(task.target.x)
            ]
        )
        for index, (task, *_) in enumerate(tasks)
    ]


def joint_log_density(
    trained: Trained, tasks: Sequence[Task], seeds: Sequence[int], autoregressive: bool
) -> np.ndarray:
    """Of each task's targets, under a model without a latent."""
    results = dict(trained.each(_joint, tasks, seeds, trained.plan.most_points * autoregressive))
    return np.array([results[index] for index in range(len(tasks))])


def latent_draws(encoded: Encoded, keys: PRNGKeyArray, count: int, *path: int | Array) -> Array:
    """Draws × tasks × the latent's shape."""
    raw = normals(keys, (count, *encoded.scale.shape[1:]), *path)
    return encoded.location + encoded.scale * raw.swapaxes(0, 1)


def _marginals(
    network: NeuralProcess, task: Task, grid: Grid | None, keys: PRNGKeyArray
) -> tuple[Array, ...]:
    """Tasks × components × points × columns: the mean, the variance that points share, and their own."""
    encoded = network.encode(task.context, grid)
    if encoded.location is None:
        mean, sd, factor = network.decode(encoded, None, task.target)
        shared = 0 * sd if factor is None else jnp.sum(factor**2, axis=-1)
        return mean[:, None], shared[:, None], sd[:, None] ** 2
    chunks = jax.lax.map(
        lambda chunk: network.decode(encoded, latent_draws(encoded, keys, 16, chunk), task.target)[:2],
        jnp.arange(LATENT_DRAWS // 16),
    )
    mean, sd = (jnp.concatenate(part).swapaxes(0, 1) for part in chunks)
    return mean, 0 * sd[:, :1], sd**2


def _draw(
    network: NeuralProcess, task: Task, grid: Grid | None, keys: PRNGKeyArray, most_points: int
) -> tuple[Array, Array]:
    encoded = network.encode(task.context, grid)
    latent = None if encoded.location is None else latent_draws(encoded, keys, 1, 0)[0]
    smooth, sd, factor = network.decode(encoded, latent, task.target)
    if latent is None and factor is None:
        unrolled = unroll(network, task, grid, keys, most_points, draw=True)
        return unrolled.y, unrolled.smooth
    if factor is not None:
        smooth += jnp.einsum("bptr,br->bpt", factor, normals(keys, factor.shape[-1:], 0))
    return smooth + jnp.hypot(sd, task.target.error) * normals(keys, sd.shape[1:], 1), smooth


def _joint(
    network: NeuralProcess, task: Task, grid: Grid | None, keys: PRNGKeyArray, most_points: int
) -> Array:
    if network.frequencies is not None:
        return log_likelihood(network, network.encode(task.context, grid), None, task.target)
    return unroll(network, task, grid, keys, most_points, draw=False).log_density.sum(axis=(1, 2))
