"""The thesis's convolutional body for images: a normalised convolution and separable residual blocks."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.data.task import Cells, Task
from ppl_models.nn.convolutions import depthwise
from ppl_models.nn.dense import Dense, Parameter, Perceptron, filled, normal
from ppl_models.nn.grids.layers import convolved, flagged, through
from ppl_models.nn.grids.process import GriddedBody, by_target
from ppl_models.nn.heads import GridHead
from ppl_models.nn.neural_process import Encoded


class SeparableBlock(eqx.Module):
    """One or two layers. The block's input joins the last between its filter and its dense part."""

    filters: tuple[Parameter, ...]
    biases: tuple[Parameter, ...]
    mixers: tuple[Dense, ...]
    circular: bool = eqx.field(static=True)

    def __init__(
        self, channels: int, size: int, layers: int, circular: bool, rng: np.random.Generator
    ) -> None:
        self.filters = tuple(normal(rng, (size, size, channels), 0.5 / size**2) for _ in range(layers))
        self.biases = tuple(filled(channels) for _ in range(layers))
        self.mixers = tuple(Dense(channels, channels, rng, gain=0.8) for _ in range(layers))
        self.circular = circular

    def __call__(self, maps: Array) -> Array:
        hidden = maps
        for index, (weight, bias, mix) in enumerate(zip(self.filters, self.biases, self.mixers, strict=True)):
            hidden = convolved(depthwise, jax.nn.relu(hidden), weight, self.circular) + bias
            hidden = mix(hidden + maps if index == len(self.filters) - 1 else hidden)
        return hidden


class ResidualBody(GriddedBody):
    """With a `latent` layer, the `later` blocks see only its draws, of which `shared` channels are pooled."""

    kernel: Parameter
    lift: Dense
    blocks: tuple[SeparableBlock, ...]
    latent: Perceptron | None
    later: tuple[SeparableBlock, ...]
    readout: Perceptron
    shared: int = eqx.field(static=True)
    circular: bool = eqx.field(static=True)

    def encode(self, task: Task[Cells], head: GridHead) -> Encoded:
        context = task.context
        density, signal = (
            convolved(depthwise, maps, jnp.abs(self.kernel), self.circular)
            for maps in (context.live.astype("float32"), head.signal(context.y))
        )
        inputs = jnp.concatenate(
            [signal / jnp.maximum(density, 1e-5), density, flagged(context.side)], axis=-1
        )
        maps = through(self.blocks, self.lift(inputs))
        if self.latent is None:
            return Encoded(maps)
        location, spread = jnp.split(self.latent(maps), 2, axis=-1)
        return Encoded(None, location, 0.001 + 0.999 * jax.nn.sigmoid(spread - 2))

    def decode(self, encoded: Encoded, latent: Array | None, target: Cells, head: GridHead) -> Array:
        if latent is None:
            return by_target(self.readout(encoded.memory), head)
        pooled, local = jnp.split(latent, [self.shared], axis=-1)
        pooled = jnp.broadcast_to(pooled.mean(axis=(-3, -2), keepdims=True), pooled.shape)
        return by_target(self.readout(through(self.later, jnp.concatenate([pooled, local], axis=-1))), head)

    @property
    def reach(self) -> int | None:
        filters = [
            self.kernel,
            *(weight for block in (*self.blocks, *self.later) for weight in block.filters),
        ]
        reach = sum(len(weight) // 2 for weight in filters)
        return None if self.circular or self.shared else reach

    @property
    def latent_stride(self) -> int | None:
        return 1
