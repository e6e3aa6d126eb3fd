"""A neural process on scattered points."""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Points, Task
from ppl_models.nn.bodies import Body, WeightedPoints, beside
from ppl_models.nn.dense import Parameter
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive, latent_parameters
from ppl_models.nn.refiners.refiner import Refiner, Targets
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
        refiner: If there is one, the body is conditional, and what is encoded holds for its task's targets.
    """

    body: Body
    frequencies: Parameter | None
    targets: int = eqx.field(static=True)
    known_noise: bool = eqx.field(static=True)
    level_sd: tuple[float, ...] | None = eqx.field(static=True)
    sd_shift: float = eqx.field(static=True)
    refiner: Refiner | None = None

    def encode(self, task: Task, grid: Grid | None = None) -> Encoded:
        context, target = task.context, task.target
        encoded = self._encode(context, Memory(None, *self._statistics(context), grid))
        if self.refiner is None:
            return encoded
        outputs = self._outputs(encoded.memory, None, target)
        guess = self._raw(encoded.memory, outputs[..., : self.targets * self.head.size], target)
        return self.refiner.encode(Targets(target.x, outputs, encoded.memory.body, grid), guess)

    def guide(self, prior: Encoded, task: Task) -> Encoded:
        if self.refiner is None:
            return self._encode(task.with_context(task.target).context, prior.memory)
        return self.refiner.guide(prior, self.head, task.target.y, task.target.live, task.target.error)

    def decode(self, encoded: Encoded, latent: Array | None, target: Points) -> Predictive:
        if self.refiner is not None and latent is not None:
            return Predictive(self.head.parameters(self.refiner.decode(encoded, latent, self.head)))
        outputs = self._outputs(encoded.memory, latent, target)
        outputs, loadings = jnp.split(outputs, [self.targets * self.head.size], axis=-1)
        parameters = self.head.parameters(self._raw(encoded.memory, outputs, target))
        if self.frequencies is None:
            return Predictive(parameters)
        grid = encoded.memory.grid
        assert grid is not None
        position = grid.position(target.x)  # Hundreds of cells, which TF32 would round.
        phase = (jnp.matmul(position, self.frequencies.T, precision="highest") / 8)[..., None, :]
        amplitude, free = jnp.split(self._by_target(loadings), [len(self.frequencies)], axis=-1)
        factor = jnp.concatenate([amplitude * jnp.sin(phase), amplitude * jnp.cos(phase), free], axis=-1)
        return Predictive(parameters, factor / factor.shape[-1] ** 0.5)

    def _outputs(self, memory: Memory, latent: Array | None, target: Points) -> Array:
        return self.body.decode(
            memory.body, latent, target.x, beside(target.side, memory.statistics), memory.grid
        )

    def _raw(self, memory: Memory, outputs: Array, target: Points) -> Array:
        outputs = self._by_target(outputs)
        if self.sd_shift:
            outputs = outputs.at[..., 1].add(self.sd_shift)
        return self.head.at_level(memory.level + (0 if target.baseline is None else target.baseline), outputs)

    def _by_target(self, outputs: Array) -> Array:
        return outputs.reshape(*outputs.shape[:-1], -1, self.targets).mT

    def _signal(self, points: Points) -> Array:
        return self.head.signal(points.y) - (0 if points.baseline is None else points.baseline)

    def _encode(self, context: Points, memory: Memory) -> Encoded:
        weights = _weights(context)
        channels = [(jnp.where(context.live, self._signal(context) - memory.level, 0), weights)]
        channels += [
            ((context.live & marked).astype(weights.dtype), weights)
            for marked in self.head.indicators(context.y)
        ]
        if self.known_noise:
            channels.append((jnp.where(context.live, 1 + jnp.log(context.error + 0.01) / 2, 0), weights))
        channels.append((context.side, weights.max(axis=-1, keepdims=True) * jnp.ones_like(context.side)))
        values, weights = (jnp.concatenate(parts, axis=-1) for parts in zip(*channels, strict=True))
        direct, latent = self.body.encode(
            WeightedPoints(context.x, values, weights, self.targets), memory.grid
        )
        return Encoded(memory._replace(body=direct), *latent_parameters(latent))

    def _statistics(self, context: Points) -> tuple[Array, Array]:
        y, weights = self._signal(context), _weights(context)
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
