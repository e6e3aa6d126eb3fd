"""Learned layers that act on the last axis of an array of any shape."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ppl_models.nn.activations import LEAK

Parameter = Array | np.ndarray


def normal(rng: np.random.Generator, shape: Sequence[int], variance: float) -> np.ndarray:
    """Initial weights come from NumPy, since JAX would compile its generator anew for each shape."""
    return rng.normal(0, variance**0.5, shape).astype("float32")


def filled(size: int, value: float = 0.0) -> np.ndarray:
    return np.full(size, value, "float32")


def leaky_relu(values: Parameter) -> Array:
    return jax.nn.leaky_relu(values, LEAK)


class Dense(eqx.Module):
    weight: Parameter
    bias: Parameter

    def __init__(self, inputs: int, outputs: int, rng: np.random.Generator, *, gain: float = 1.0) -> None:
        self.weight, self.bias = normal(rng, (inputs, outputs), gain / inputs), filled(outputs)

    def __call__(self, values: Array) -> Array:
        """On a CPU, the weights' gradient is three times as fast from a matrix as from more axes."""
        rows = values.reshape(prod(values.shape[:-1]), values.shape[-1])
        return (rows @ self.weight).reshape(*values.shape[:-1], len(self.bias)) + self.bias


class Perceptron(eqx.Module):
    """Dense layers of the given sizes, with leaky ReLUs between them. With one size it is the identity."""

    layers: tuple[Dense, ...]

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, *, last_gain: float = 1.0) -> None:
        gains = [*[2.0] * (len(sizes) - 2), last_gain]
        self.layers = tuple(
            Dense(*pair, rng, gain=gain) for pair, gain in zip(pairwise(sizes), gains, strict=False)
        )

    def __call__(self, values: Array) -> Array:
        for index, layer in enumerate(self.layers):
            values = layer(leaky_relu(values) if index else values)
        return values


class LayerNorm(eqx.Module):
    gain: Parameter
    bias: Parameter

    def __init__(self, size: int) -> None:
        self.gain, self.bias = filled(size, 1.0), filled(size)

    def __call__(self, values: Array) -> Array:
        return jax.nn.standardize(values, variance=values.var(axis=-1, keepdims=True)) * self.gain + self.bias
