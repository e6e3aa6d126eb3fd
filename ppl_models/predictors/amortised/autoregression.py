"""Joint draws and densities from a conditional process, by making each target context for the next.

As in Bruinsma et al. (2023), the order is random. It stops once the context is as large as any task in
training, since the network has seen nothing denser; the remaining targets are then independent.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import norm
from jaxtyping import Array

from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.predictors.amortised.batches import TaskBatch, normals

_FEWEST_STEPS = 16  # Even beside a full context, so that neighbouring targets are not drawn independently.


class Unrolled(NamedTuple):
    """Each target's value, its log density given those before it, and its mean given them all."""

    y: Array
    log_density: Array
    smooth: Array


def unroll(network: NeuralProcess, batch: TaskBatch, most_points: int, draw: bool) -> Unrolled:
    """Take the targets' own values, or `draw` them. With no room for any point, nothing is fed back."""
    context, target, keys = batch.task.context, batch.task.target, batch.keys
    tasks, points, columns = target.y.shape
    by_point = jnp.where(target.present, normals(keys, (points,), 0), jnp.inf)
    turn = columns * by_point.argsort().argsort()[..., None] + jnp.arange(columns)
    room = jnp.maximum(most_points - context.present.sum(axis=1), _FEWEST_STEPS) * (most_points > 0)
    turn = jnp.minimum(turn, columns * room[:, None, None])
    noise = normals(keys, (points, columns), 1)

    def predict(y: Array, step: Array) -> tuple[Array, ...]:
        earlier = target._replace(
            y=y, live=target.live & (turn < step) & (turn < columns * room[:, None, None])
        )
        return network.decode(
            network.encode(batch.task.with_context(earlier.cleaned()), batch.grid), None, target
        ).parameters

    def advance(step: Array, so_far: Unrolled) -> Unrolled:
        mean, sd = predict(so_far.y, step)
        sd = jnp.hypot(sd, target.error)
        y = mean + sd * noise if draw else target.y
        now = target.live & (turn == step)
        return Unrolled(
            jnp.where(now, y, so_far.y), jnp.where(now, norm.logpdf(y, mean, sd), so_far.log_density), mean
        )

    steps = jnp.max(turn, where=target.live, initial=0) + 1
    result = jax.lax.fori_loop(0, steps, advance, Unrolled(*[jnp.zeros((tasks, points, columns))] * 3))
    return result._replace(smooth=predict(result.y, steps)[0]) if draw else result
