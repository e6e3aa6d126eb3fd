"""Convolutional networks from one map on a grid to another."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.devices import on_accelerator
from ppl_models.nn import convolutions
from ppl_models.nn.convolutions import STRIDED_WIDTH
from ppl_models.nn.dense import Dense, Parameter, filled, leaky_relu, normal


class GridNetwork(eqx.Module):
    @abstractmethod
    def __call__(self, maps: Array) -> Array: ...

    @property
    @abstractmethod
    def reach(self) -> int:
        """How many cells away an input can be from an output that it affects."""

    @property
    def stride(self) -> int:
        """The grid's sides must be multiples of this, and so must a shift that changes nothing."""
        return 1


class Filter(eqx.Module):
    """A convolution of width 5 and a rectifier. `kind` is `plain`, `halving` or `doubling`.

    If it is `quiet`, zeros in give zeros out. The padding beyond the grid then looks like any other place
    that is far from the data, so a network trained on a small grid carries over to a large one.
    """

    weight: Parameter
    bias: Parameter
    kind: str = eqx.field(static=True)
    quiet: bool = eqx.field(static=True)

    def __init__(
        self, kind: str, axes: int, inputs: int, outputs: int, rng: np.random.Generator, *, quiet: bool
    ) -> None:
        taps = STRIDED_WIDTH**axes
        fan_in = inputs * taps / (2**axes if kind == "doubling" else 1)
        variance = 1.5 / fan_in if quiet else 2 / (taps * (inputs + outputs))
        self.weight = normal(rng, (*[STRIDED_WIDTH] * axes, inputs, outputs), variance)
        self.bias, self.kind, self.quiet = filled(outputs, 1e-3), kind, quiet

    def __call__(self, maps: Array) -> Array:
        summed = getattr(convolutions, self.kind)(maps, jnp.asarray(self.weight)) + self.bias
        return leaky_relu(summed) - leaky_relu(self.bias) if self.quiet else jax.nn.relu(summed)


class Stack(GridNetwork):
    """Plain filters, from each number of channels to the next."""

    filters: tuple[Filter, ...]

    def __init__(self, axes: int, channels: Sequence[int], rng: np.random.Generator, *, quiet: bool) -> None:
        self.filters = tuple(Filter("plain", axes, *pair, rng, quiet=quiet) for pair in pairwise(channels))

    def __call__(self, maps: Array) -> Array:
        for layer in self.filters:
            maps = layer(maps)
        return maps

    @property
    def reach(self) -> int:
        return 2 * len(self.filters)


class UNet(GridNetwork):
    """Halves the grid and doubles it back, joining each result to the map of its size on the way down.

    `down` starts with the input's channels. The output has those and the last of `up`.
    """

    down: tuple[Filter, ...]
    up: tuple[Filter, ...]

    def __init__(
        self, axes: int, down: Sequence[int], up: Sequence[int], rng: np.random.Generator, *, quiet: bool
    ) -> None:
        joined = [made + skipped for made, skipped in zip([0, *up[:-1]], down[:0:-1], strict=True)]
        self.down = tuple(Filter("halving", axes, *pair, rng, quiet=quiet) for pair in pairwise(down))
        self.up = tuple(
            Filter("doubling", axes, *pair, rng, quiet=quiet) for pair in zip(joined, up, strict=True)
        )

    def __call__(self, maps: Array) -> Array:
        skipped = []
        for layer in self.down:
            skipped.append(maps)
            maps = layer(maps)
        for layer in self.up:
            maps = jnp.concatenate([layer(maps), skipped.pop()], axis=-1)
        return maps

    @property
    def reach(self) -> int:
        return 4 * (self.stride - 1)

    @property
    def stride(self) -> int:
        return 2 ** len(self.down)


class Separable(GridNetwork):
    """The thesis's network: blocks of a wide filter on each channel and a dense layer across them."""

    first: Dense
    filters: tuple[Parameter, ...]
    biases: tuple[Parameter, ...]
    mixers: tuple[Dense, ...]
    last: Dense

    def __init__(
        self, axes: int, channels: tuple[int, int, int], blocks: int, width: int, rng: np.random.Generator
    ) -> None:
        inputs, hidden, outputs = channels
        self.first, self.last = Dense(inputs, hidden, rng), Dense(hidden, outputs, rng)
        shape = (*[width] * axes, hidden)
        self.filters = tuple(normal(rng, shape, 2 / (width**axes + 1)) for _ in range(blocks))
        self.biases = tuple(filled(hidden, 1e-3) for _ in range(blocks))
        self.mixers = tuple(Dense(hidden, hidden, rng) for _ in range(blocks))

    def __call__(self, maps: Array) -> Array:
        """To stay in its cache, a CPU takes a latent's draws in turn, and redoes each for the gradient."""
        if on_accelerator() or maps.ndim <= self.filters[0].ndim + 1:
            return self._at_once(maps)
        return jax.lax.map(jax.checkpoint(lambda draw: self._at_once(draw)), maps)

    def _at_once(self, maps: Array) -> Array:
        maps = leaky_relu(self.first(maps))
        for weight, bias, mix in zip(self.filters, self.biases, self.mixers, strict=True):
            maps = leaky_relu(mix(convolutions.depthwise(maps, jnp.asarray(weight)) + bias))
        return self.last(maps)

    @property
    def reach(self) -> int:
        return sum(len(weight) // 2 for weight in self.filters)


class Pointwise(GridNetwork):
    dense: Dense
    squash: bool = eqx.field(static=True, default=False)

    def __call__(self, maps: Array) -> Array:
        return jax.nn.sigmoid(self.dense(maps)) if self.squash else self.dense(maps)

    @property
    def reach(self) -> int:
        return 0


class Chain(GridNetwork):
    parts: tuple[GridNetwork, ...]

    def __call__(self, maps: Array) -> Array:
        for part in self.parts:
            maps = part(maps)
        return maps

    @property
    def reach(self) -> int:
        return sum(part.reach for part in self.parts)

    @property
    def stride(self) -> int:
        return max(part.stride for part in self.parts)
