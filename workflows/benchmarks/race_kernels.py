"""The hot kernels on one core, beside a large matrix product that does as much arithmetic."""

import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import in_fresh_process
from race_processes import trainer_of
from race_samplers import ONE_LAYER, problem
from racing import Result, Results
from threadpoolctl import threadpool_limits

from ppl_models.compilation import jit
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.collapsed.target import Target

Kernel = tuple[Callable[[Any], Any], Any, dict[str, float]]
"""A function that returns a tree like its argument, that argument, and its operations in each precision."""


def collapsed(name: str, settings: dict[str, Any] | None = None, every: int = 1) -> Kernel:
    """With the determinant's part, at a start where the Gram matrix is formed in float32."""
    task = problem(name, settings or {}, 0)
    data = replace(task.data, x=task.data.x[::every], y=task.data.y[::every])
    target, (rows, inputs), units = Target.of(task.model, data), data.x.shape, task.model.width + 1
    counts = {"float64": 10 / 3 * units**3, "float32": 4 * rows * units * (units + inputs)}
    return target.logdensity_grad, target.start(np.random.default_rng(0)), counts


def gradient(name: str) -> Kernel:
    task = problem(name, {"model.likelihood": "heteroscedastic"}, 0)
    density, (x, y) = Density(task.model, len(task.data.y)), jax.device_put((task.data.x, task.data.y))
    start = jnp.asarray(density.start(task.data, jax.random.key(0)))
    return (
        lambda position: jax.grad(density)(position, x, y),
        start,
        {"float32": 6 * len(y) * task.model.weight_count},
    )


def training(name: str) -> Kernel:
    """XLA counts the operations, on a batch so small that there is no loop for it to count once."""
    trainer, sampler = trainer_of(name, 1)
    key, network = jax.random.key(0), jax.device_put(trainer.architecture.assemble(0))
    tasks, one = (sampler.draw(key, count) for count in (16, 1))
    count = jax.jit(trainer.loss_and_gradient).lower(network, one, key).cost_analysis()["flops"]
    parts, values = trainer.divide(tasks, key)

    def gradient(parameters: Any) -> Any:
        each = jax.lax.map(lambda part: trainer.share(parameters, part, values, np.inf)[1], parts)
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), each)

    return gradient, network, {"float32": 16 * count}


def seconds(function: Callable[[Any], Any], start: Any) -> tuple[float, bool]:
    """For each call within a compiled loop, and whether the results were finite."""

    @jit
    def loop(start: Any, calls: int) -> Any:
        def step(_: int, state: Any) -> Any:
            return jax.tree.map(lambda old, new: old + 1e-12 * new, state, function(state))

        return jax.lax.fori_loop(0, calls, step, start)

    calls, taken = 1, 0.0
    jax.block_until_ready(loop(start, calls))
    while taken < 1:
        calls, began = 2 * calls, time.perf_counter()
        last = jax.block_until_ready(loop(start, calls))
        taken = time.perf_counter() - began
    return taken / calls, all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(last))


def timed(kernel: Callable[..., Kernel], *given: Any) -> tuple[float, float, float, bool]:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with jax.enable_x64(kernel is collapsed), threadpool_limits(1):
        function, start, counts = kernel(*given)
        rates = {
            dtype: 2 * 1024**3 / seconds(lambda a: a @ a, jnp.ones((1024, 1024), dtype))[0]
            for dtype in counts
        }
        taken, is_finite = seconds(function, start)
    return (
        taken,
        sum(count / rates[dtype] for dtype, count in counts.items()),
        sum(counts.values()),
        is_finite,
    )


def kernels(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    largest = budget["tables"][-1]
    cases = {
        f"Kernel: the collapsed sampler's gradient, {largest}": (collapsed, largest),
        f"Kernel: the gradient of 2 × 16 units, {largest}": (gradient, largest),
        "Kernel: a U-Net's gradient": (training, "unet"),
        "Kernel: a separable network's gradient": (training, "separable"),
    }
    for work, case in cases.items():
        if work not in done:
            taken, ideal, count, is_finite = in_fresh_process(timed, *case)
            answer = f"{count / taken / 1e9:.0f} of {count / ideal / 1e9:.0f} GFLOP/s"
            yield [Result(work, 1000 * taken, answer, is_finite, "a matrix product", 1000 * ideal, "ms")]


def growth(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """A ratio of 0.1 is a cost in proportion to the rows."""
    for name in budget["large_tables"]:
        if (work := f"The collapsed sampler's gradient: {name}") not in done:
            whole, tenth = (in_fresh_process(timed, collapsed, name, ONE_LAYER, every) for every in (1, 10))
            answer = f"{whole[2] / whole[0] / 1e9:.0f} GFLOP/s"
            yield [
                Result(work, 1000 * whole[0], answer, whole[3], "a tenth of its rows", 1000 * tenth[0], "ms")
            ]
