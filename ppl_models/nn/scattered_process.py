"""A neural process on scattered points, with a Gaussian at each target."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Points, Task
from ppl_models.nn.bodies import Body, WeightedPoints, beside
from ppl_models.nn.dense import Parameter
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive, latent_parameters
from ppl_models.nn.set_convolution import Grid

STATISTICS = 3  # of a context, for each target column: its level, its spread and its count


class Memory(NamedTuple):
    """What the `body` made of a context, the `level` that was taken off first, and its statistics."""

    body: Any
    level: Array
    statistics: Array
    grid: Grid | None


class ScatteredProcess(NeuralProcess):
    """It takes cleaned points.

    Attributes:
        frequencies: For a model of covariances, those of its waves, in radians to eight cells. A constant
            map can give no covariance that falls with distance, and so far from the data the waves do.
        level_sd: If given, each context's mean is taken off and told to the decoder in this unit.
        sd_shift: Added to an sd before its softplus.
    """

    body: Body
    frequencies: Parameter | None
    targets: int = eqx.field(static=True)
    known_noise: bool = eqx.field(static=True)
    noise_floor: float = eqx.field(static=True)
    level_sd: tuple[float, ...] | None = eqx.field(static=True)
    sd_shift: float = eqx.field(static=True)

    def encode(self, task: Task, grid: Grid | None = None) -> Encoded:
        context = task.context
        return self._encode(context, Memory(None, *self._statistics(context.y, _weights(context)), grid))

    def guide(self, prior: Encoded, task: Task) -> Encoded:
        return self._encode(task.with_context(task.target).context, prior.memory)

    def decode(self, encoded: Encoded, latent: Array | None, target: Points) -> Predictive:
        memory, level, statistics, grid = encoded.memory
        outputs = self.body.decode(memory, latent, target.x, beside(target.side, statistics), grid)
        outputs = outputs.reshape(*outputs.shape[:-1], -1, self.targets).mT
        mean, sd = outputs[..., 0] + level, jax.nn.softplus(outputs[..., 1] + self.sd_shift)
        if self.frequencies is None:
            return Predictive((mean, self.noise_floor + sd))
        assert grid is not None
        position = grid.position(target.x)  # Hundreds of cells, which TF32 would round.
        phase = (jnp.matmul(position, self.frequencies.T, precision="highest") / 8)[..., None, :]
        amplitude, free = jnp.split(outputs[..., 2:], [len(self.frequencies)], axis=-1)
        factor = jnp.concatenate([amplitude * jnp.sin(phase), amplitude * jnp.cos(phase), free], axis=-1)
        return Predictive((mean, self.noise_floor + sd), factor / factor.shape[-1] ** 0.5)

    def _encode(self, context: Points, memory: Memory) -> Encoded:
        weights = _weights(context)
        channels = [(jnp.where(context.live, context.y - memory.level, 0), weights)]
        if self.known_noise:
            channels.append((jnp.where(context.live, 1 + jnp.log(context.error + 0.01) / 2, 0), weights))
        channels.append((context.side, weights.max(axis=-1, keepdims=True) * jnp.ones_like(context.side)))
        values, weights = (jnp.concatenate(parts, axis=-1) for parts in zip(*channels, strict=True))
        direct, latent = self.body.encode(
            WeightedPoints(context.x, values, weights, self.targets), memory.grid
        )
        return Encoded(memory._replace(body=direct), *latent_parameters(latent))

    def _statistics(self, y: Array, weights: Array) -> tuple[Array, Array]:
        if self.level_sd is None:
            return jnp.zeros_like(y[..., :1, :]), y[..., :1, :0]
        total = weights.sum(axis=-2, keepdims=True)
        level = jnp.sum(weights * y, axis=-2, keepdims=True) / jnp.maximum(total, 1e-12)
        variance = (0.1 + jnp.sum(weights * (y - level) ** 2, axis=-2, keepdims=True)) / (0.1 + total)
        bounded = 4 * jnp.tanh(level / jnp.asarray(self.level_sd, y.dtype) / 4)
        return level, jnp.concatenate([bounded, jnp.log(variance) / 2, 2 / (1 + total)], axis=-1)


def _weights(context: Points) -> Array:
    """A value with a wide error bar counts for less."""
    return context.live / (1 + context.error**2)
