"""Layers on maps of any batch axes × rows × columns × channels."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn import convolutions
from ppl_models.nn.dense import Parameter, filled, leaky_relu, normal


def convolved(
    convolve: Callable[[Array, Array], Array], maps: Array, weight: Parameter, circular: bool
) -> Array:
    """Beyond its edges a map is zero or, if `circular`, goes on from the opposite edge."""
    if not circular:
        return convolve(maps, jnp.asarray(weight))
    half = len(weight) // 2
    wrapped = jnp.pad(maps, [*[(0, 0)] * (maps.ndim - 3), (half, half), (half, half), (0, 0)], mode="wrap")
    return convolve(wrapped, jnp.asarray(weight))[..., half:-half, half:-half, :]


class Block(eqx.Module):
    """A residual convolution of 3 × 3 cells."""

    weight: Parameter
    bias: Parameter
    circular: bool = eqx.field(static=True)

    def __init__(self, channels: int, circular: bool, rng: np.random.Generator) -> None:
        self.weight = normal(rng, (3, 3, channels, channels), 0.5 / (9 * channels))
        self.bias, self.circular = filled(channels), circular

    def __call__(self, maps: Array) -> Array:
        return maps + convolved(convolutions.plain, leaky_relu(maps), self.weight, self.circular) + self.bias


def through(blocks: tuple[Callable[[Array], Array], ...], maps: Array) -> Array:
    for block in blocks:
        maps = block(maps)
    return maps


def blurred(maps: Array, width: float, reach: int, circular: bool) -> Array:
    """Sums under a Gaussian of peak one, lowered to end at zero just beyond `reach` cells."""

    def matrix(size: int) -> np.ndarray:
        distance = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
        distance = np.minimum(distance, size - distance) if circular else distance
        bell, end = (np.exp(-0.5 * (cells / width) ** 2) for cells in (distance, reach + 1))
        return (np.maximum(bell - end, 0) / (1 - end)).astype("float32")

    planes = jnp.moveaxis(maps, -1, -3)
    return jnp.moveaxis(matrix(maps.shape[-3]) @ planes @ matrix(maps.shape[-2]), -3, -1)


def flagged(values: Array) -> Array:
    """With zeros for NaN, and then a channel for each that marks where it is known."""
    return jnp.concatenate([jnp.nan_to_num(values), ~jnp.isnan(values)], axis=-1)
