"""The part of a neural process between the context's values and the numbers at each target."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Values
from ppl_models.nn.dense import Perceptron
from ppl_models.nn.grid_networks import GridNetwork
from ppl_models.nn.set_convolution import Grid, Kernel
from ppl_models.nn.set_networks import Attention, DeepSet
from ppl_models.nn.spectral import Spectral
from ppl_models.nn.transformer import Transformer

OCTAVES = 5  # of sines and cosines beside a coordinate, without which a deep set learns fine detail slowly


class WeightedPoints(NamedTuple):
    """A context as points × channels. Each value has a weight, which is zero where there is none.

    The first `targets` channels are the target columns.
    """

    x: Values
    values: Array
    weights: Array
    targets: int


class Body(eqx.Module):
    @abstractmethod
    def encode(self, context: WeightedPoints, grid: Grid | None) -> tuple[Any, Array | None]:
        """What the decoder is told directly, and the parameters of any latent along a last axis."""

    @abstractmethod
    def decode(self, memory: Any, latent: Array | None, x: Array, extras: Array, grid: Grid | None) -> Array:
        """Points × outputs. `latent` may have more leading axes, of draws, and then so has the result."""


class SetBody(Body):
    """A deep set or attention, perhaps beside a latent vector.

    It sees each coordinate, with its sines and cosines at so many `octaves`. With None it has no sense of
    place, and only a transformer can tell how far apart the points are.
    """

    direct: DeepSet | Attention | Transformer
    latent: DeepSet | None
    decoder: Perceptron
    octaves: int | None = eqx.field(static=True)

    def encode(self, context: WeightedPoints, grid: Grid | None) -> tuple[Any, Array | None]:
        places, weights = self._places(context.x), context.weights[..., : context.targets]
        marks = [weights] if context.targets > 1 else []
        tokens = jnp.concatenate([places, context.values, *marks], axis=-1)
        present = (weights > 0).any(axis=-1)
        if isinstance(self.direct, Attention):
            memory: Any = self.direct.remember(places, tokens, present)
        elif isinstance(self.direct, Transformer):
            memory = self.direct.remember(context.x, tokens, present)
        else:
            memory = self.direct(tokens, present)[..., None, :]
        return memory, None if self.latent is None else self.latent(tokens, present)

    def decode(self, memory: Any, latent: Array | None, x: Array, extras: Array, grid: Grid | None) -> Array:
        places = self._places(x)
        if isinstance(self.direct, Transformer):
            direct = self.direct(memory, x, beside(places, extras))
        else:
            direct = self.direct(memory, places) if isinstance(self.direct, Attention) else memory
        return self.decoder(
            beside(places, extras, direct, *([] if latent is None else [latent[..., None, :]]))
        )

    def _places(self, x: Array) -> Array:
        return x[..., :0] if self.octaves is None else with_waves(x, self.octaves)


class Readout(eqx.Module):
    kernel: Kernel
    head: Perceptron


class ConvolutionalBody(Body):
    """A set convolution, a network on the grid and readouts at the targets, so it has no sense of place.

    With a `decoder`, the `encoder` gives a latent for each cell, and the decoder makes maps of its draws.
    """

    kernel: Kernel
    encoder: GridNetwork
    decoder: GridNetwork | None
    readouts: tuple[Readout, ...]
    spectral: Spectral | None = None

    def encode(self, context: WeightedPoints, grid: Grid | None) -> tuple[Any, Array | None]:
        assert grid is not None
        weighted = jnp.concatenate([context.weights, context.weights * context.values], axis=-1)
        density, signal = jnp.split(self.kernel.spread(weighted, context.x, grid), 2, axis=-1)
        counts, guard = density[..., : context.targets], 1e-4 if self.kernel.bounded else 1e-8
        counts = jnp.log1p(2 * counts) if self.kernel.bounded else counts
        inputs = [counts, signal / (density + guard)]
        if self.spectral is not None:
            position, present = grid.position(context.x)[..., 0], context.weights.max(axis=-1)
            inputs.append(self.spectral(position, weighted, present, *grid.shape))
        maps = self.encoder(jnp.concatenate(inputs, axis=-1))
        return (maps, None) if self.decoder is None else (None, maps)

    def decode(self, memory: Any, latent: Array | None, x: Array, extras: Array, grid: Grid | None) -> Array:
        assert grid is not None
        maps = memory if self.decoder is None or latent is None else self.decoder(latent)
        parts = [one.head(beside(one.kernel.gather(maps, x, grid), extras)) for one in self.readouts]
        return jnp.concatenate(parts, axis=-1)


def with_waves(x: Array, octaves: int = OCTAVES) -> Array:
    """Coordinates, and their sines and cosines at so many frequencies."""
    waves = [wave(2**octave * x) for octave in range(octaves) for wave in (jnp.sin, jnp.cos)]
    return jnp.concatenate([x, *waves], axis=-1)


def beside(*arrays: Array) -> Array:
    """Joined along the last axis, with the others broadcast."""
    shape = jnp.broadcast_shapes(*(array.shape[:-1] for array in arrays))
    return jnp.concatenate([jnp.broadcast_to(array, (*shape, array.shape[-1])) for array in arrays], axis=-1)
