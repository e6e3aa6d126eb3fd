"""Cycles in a context along one coordinate, found in its periodogram and continued across a grid.

A stack of narrow filters takes very long to learn that a few scattered points share a period. Here each
channel weighs the frequencies by their power, which no shift changes, and gives back the waves that it chose.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.dense import Dense, Parameter, Perceptron, leaky_relu, normal

MAPS = 16  # that it gives: a cosine and a sine for each channel

_SIZE = 32  # of the hidden layers


class Spectral(eqx.Module):
    """`span` is that of a training task, in cells.

    The frequencies are half a cycle over it apart, up to one cycle in four cells. The waves therefore repeat
    after two spans. They fade out before that, away from the context's middle.
    """

    of_point: Perceptron
    of_power: Dense
    of_frequency: Parameter
    logits: Perceptron
    span: float = eqx.field(static=True)

    def __init__(self, inputs: int, span: float, rng: np.random.Generator) -> None:
        self.of_point, self.span = Perceptron([inputs, _SIZE, _SIZE, MAPS], rng), span
        self.of_power = Dense(MAPS + 1, _SIZE, rng)
        self.of_frequency = normal(
            rng, [max(int(span / 2), 1) * _SIZE], 0.01
        )  # It is flat, to be spared decay.
        self.logits = Perceptron([_SIZE, _SIZE, MAPS // 2], rng)

    def __call__(self, position: Array, values: Array, present: Array, cells: int) -> Array:
        """Cells × `MAPS`, from points whose `position` is counted in cells."""
        middle = jnp.sum(position * present, axis=-1, keepdims=True)
        middle /= jnp.maximum(present.sum(axis=-1, keepdims=True), 1e-6)
        weights, line = present * self._fade(position - middle), jnp.arange(cells, dtype=position.dtype)
        count = 1 + weights.sum(axis=-1)[..., None, None]
        products = self._waves(position).mT @ (self.of_point(2 * values) * weights[..., None])
        (cos_re, cos_im), (sin_re, sin_im) = (
            jnp.split(part, 2, axis=-1) for part in jnp.split(products, 2, axis=-2)
        )
        real, imaginary = cos_re + sin_im, cos_im - sin_re
        size = jnp.sqrt(real**2 + imaginary**2 + 1e-6)
        features = jnp.concatenate(
            [size / count, size / count**0.5, jnp.log(count) / 2 + 0 * size[..., :1]], axis=-1
        )
        hidden = leaky_relu(self.of_power(features) + 5 * self.of_frequency.reshape(-1, _SIZE))
        chosen = 3 * jax.nn.softmax(3 * self.logits(hidden), axis=-2) / count
        real, imaginary = chosen * real, chosen * imaginary
        maps = self._waves(line) @ jnp.block([[real, imaginary], [-imaginary, real]])
        return maps * self._fade(line - middle)[..., None]

    def _waves(self, position: Array) -> Array:
        """The cosine at each frequency, and then the sine."""
        angle = (
            position[..., None]
            * np.arange(len(self.of_frequency) // _SIZE, dtype="f4")
            * np.float32(np.pi / self.span)
        )
        return jnp.concatenate([jnp.cos(angle), jnp.sin(angle)], axis=-1)

    def _fade(self, offset: Array) -> Array:
        return jnp.clip(3.5 - 2.5 * jnp.abs(offset) / self.span, 0, 1)
