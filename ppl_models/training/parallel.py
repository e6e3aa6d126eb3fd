"""A stretch of training steps: one compiled loop or, on a CPU, the parts of each batch side by side."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from threadpoolctl import threadpool_limits

from ppl_models.compilation import jit
from ppl_models.data.task import Task
from ppl_models.data.training_tasks import TaskSampler
from ppl_models.devices import thread_count
from ppl_models.training.trainer import State, Trainer

Parts = tuple[Task, PRNGKeyArray]  # some parts of a batch, and their keys, along a first axis


def advance(
    trainer: Trainer, state: State, sampler: TaskSampler, key: PRNGKeyArray, until: np.int32
) -> tuple[State, float]:
    """Take steps up to number `until`. Also returns their mean objective, for each target value."""
    is_divided = trainer.mesh is None and trainer.part_count(trainer.settings.batch_size) > 1
    with jax.enable_x64(sampler.needs_double_precision), threadpool_limits(1):
        last, total = (_in_threads if is_divided else jit(_in_a_loop, for_training=True))(
            trainer, state, sampler, key, until
        )
        return last, float(total) / max(int(last.step) - int(state.step), 1)


def _in_a_loop(
    trainer: Trainer, state: State, sampler: TaskSampler, key: PRNGKeyArray, until: np.int32
) -> tuple[State, Array]:
    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, total = carry
        loss, gradient = trainer.loss_and_gradient(state.network, *trainer.draw(sampler, key, state.step))
        return trainer.update(state, loss, state.packing.pack(gradient)), total - loss

    return jax.lax.while_loop(
        lambda carry: carry[0].is_finite & (carry[0].step < until), step, (state, jnp.float32(0))
    )


def _in_threads(
    trainer: Trainer, state: State, sampler: TaskSampler, key: PRNGKeyArray, until: np.int32
) -> tuple[State, float]:
    """XLA gives work this small one core. Parts are added in order, so the cores do not change the result."""
    (state, sampler), total = jax.device_put((state, sampler)), 0.0
    count = trainer.part_count(trainer.settings.batch_size)
    threads = max(number for number in range(1, thread_count(count) + 1) if not count % number)
    divided, joined = jit(_divided, static_argnums=4), jit(_joined, for_training=True)
    lanes, *shared = divided(trainer, sampler, key, state.step, threads)
    # NumPyro's handlers cannot be traced from two threads.
    compiled = jit(_shares, for_training=True).lower(trainer, state, lanes[0], *shared).compile()

    def shares(lane: Parts) -> Array:
        with jax.enable_x64(sampler.needs_double_precision):
            return jax.block_until_ready(compiled(trainer, state, lane, *shared))

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(int(state.step), int(until)):
            lanes, *shared = divided(trainer, sampler, key, state.step, threads)
            state, loss = joined(trainer, state, list(pool.map(shares, lanes)))
            total -= float(loss)
            if not state.is_finite:
                break
    return state, total


def _divided(
    trainer: Trainer, sampler: TaskSampler, key: PRNGKeyArray, step: Array, lanes: int
) -> tuple[list[Parts], Array, Array]:
    task, key, noise_cap = trainer.draw(sampler, key, step)
    parts, count = trainer.divide(task, key)
    size = len(parts[1]) // lanes
    places = [slice(lane * size, (lane + 1) * size) for lane in range(lanes)]
    return [jax.tree.map(itemgetter(place), parts) for place in places], count, noise_cap


def _shares(trainer: Trainer, state: State, parts: Parts, count: Array, noise_cap: Array) -> Array:
    """A row for each part: its loss, and then its gradient."""
    network = state.network

    def row(part: Parts) -> Array:
        loss, gradient = trainer.share(network, part, count, noise_cap)
        return ravel_pytree((loss, state.packing.pack(gradient)))[0]

    return jax.lax.map(row, parts)


def _joined(trainer: Trainer, state: State, lanes: list[Array]) -> tuple[State, Array]:
    total = reduce(jnp.add, (row for lane in lanes for row in lane))
    return trainer.update(state, total[0], ravel_pytree(state.parameters)[1](total[1:])), total[0]
