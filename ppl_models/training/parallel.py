"""A stretch of training steps: one compiled loop or, on a CPU, the parts of each batch side by side."""

from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from threadpoolctl import threadpool_limits

from ppl_models.compilation import jit
from ppl_models.data.task import Source
from ppl_models.inference.mcmc.chains import thread_count
from ppl_models.training.trainer import Network, State, Stepper


def advance(
    stepper: Stepper, state: State, source: Source, key: PRNGKeyArray, until: Any
) -> tuple[State, float]:
    """Take steps up to number `until`. Also returns their mean objective, for each target value."""
    is_divided = stepper.mesh is None and stepper.part_count(stepper.settings.batch_size) > 1
    with jax.enable_x64(source.needs_double_precision), threadpool_limits(1):
        last, total = (_in_threads if is_divided else jit(_in_a_loop))(stepper, state, source, key, until)
        return last, float(total) / max(int(last.step) - int(state.step), 1)


def _in_a_loop(
    stepper: Stepper, state: State, source: Source, key: PRNGKeyArray, until: Any
) -> tuple[State, Array]:
    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, total = carry
        loss, gradient = stepper.loss_and_gradient(state.network, *stepper.draw(source, key, state.step))
        return stepper.update(state, loss, gradient), total - loss

    return jax.lax.while_loop(
        lambda carry: carry[0].is_finite & (carry[0].step < until), step, (state, jnp.float32(0))
    )


def _in_threads(
    stepper: Stepper, state: State, source: Source, key: PRNGKeyArray, until: Any
) -> tuple[State, float]:
    """XLA gives work this small one core. Parts are added in order, so the cores do not change the result."""
    (state, source), total = jax.device_put((state, source)), 0.0
    count = stepper.part_count(stepper.settings.batch_size)
    threads = max(own for own in range(1, thread_count(count) + 1) if not count % own)
    divided, joined = jit(_divided, static_argnums=4), jit(_joined)
    lanes, *shared = divided(stepper, source, key, state.step, threads)
    # NumPyro's handlers cannot be traced from two threads.
    compiled = jit(_shares).lower(stepper, state.network, lanes[0], *shared).compile()

    def shares(lane: Any) -> Any:
        with jax.enable_x64(source.needs_double_precision):
            return jax.block_until_ready(compiled(stepper, state.network, lane, *shared))

    with ThreadPoolExecutor(threads) as pool:
        for _ in range(int(state.step), int(until)):
            lanes, *shared = divided(stepper, source, key, state.step, threads)
            state, loss = joined(stepper, state, list(pool.map(shares, lanes)))
            total -= float(loss)
            if not state.is_finite:
                break
    return state, total


def _divided(stepper: Stepper, source: Source, key: PRNGKeyArray, step: Array, lanes: int) -> Any:
    task, key, noise_cap = stepper.draw(source, key, step)
    parts, count = stepper.divide(task, key)
    size = len(parts[1]) // lanes
    places = [slice(lane * size, (lane + 1) * size) for lane in range(lanes)]
    return [jax.tree.map(itemgetter(own), parts) for own in places], count, noise_cap


def _shares(stepper: Stepper, network: Network, parts: Any, count: Array, noise_cap: Array) -> Array:
    """A row for each part: its loss, and then its gradient."""
    return jax.lax.map(lambda part: ravel_pytree(stepper.share(network, part, count, noise_cap))[0], parts)


def _joined(stepper: Stepper, state: State, lanes: list[Array]) -> tuple[State, Array]:
    total = reduce(jnp.add, (row for lane in lanes for row in lane))
    return stepper.update(state, total[0], ravel_pytree(state.network)[1](total[1:])), total[0]
