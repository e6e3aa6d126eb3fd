"""Joint draws and densities from a conditional process, by making each target context for the next.

As in Bruinsma et al. (2023), the order is random. It stops once the context is as large as any task in
training, since the network has seen nothing denser; the remaining targets are then independent.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.models.processes.model import with_error_bars
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.predictors.amortised.batches import TaskBatch, normals, observations

_FEWEST_STEPS = 16  # Even beside a full context, so that neighbouring targets are not drawn independently.


class Unrolled(NamedTuple):
    """Each target's value, any log density given those before it, and the curve given them all."""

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

    def predict(y: Array, step: Array) -> tuple[Array, ...]:
        earlier = target._replace(
            y=y, live=target.live & (turn < step) & (turn < columns * room[:, None, None])
        )
        return network.decode(
            network.encode(batch.task.with_context(earlier.cleaned()), batch.grid), None, target
        ).parameters

    def advance(step: Array, so_far: tuple[Array, Array]) -> tuple[Array, Array]:
        parameters, now = predict(so_far[0], step), target.live & (turn == step)
        if draw:
            return jnp.where(now, observations(network, parameters, batch), so_far[0]), so_far[1]
        named = with_error_bars(network.likelihood, parameters, target)
        log_density = LIKELIHOODS[network.likelihood].distribution(named).log_prob(target.y)
        return jnp.where(now, target.y, so_far[0]), jnp.where(now, log_density, so_far[1])

    steps, zeros = (
        jnp.max(turn, where=target.live, initial=0) + 1,
        jnp.zeros((tasks, points, columns), "float32"),
    )
    y, log_density = jax.lax.fori_loop(0, steps, advance, (zeros, zeros))
    return Unrolled(y, log_density, network.head.function(predict(y, steps)))
