"""Summaries of a set that do not depend on its order: a deep set, and attention."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.dense import Dense, LayerNorm, Perceptron

HEADS = 8  # Stored runs depend on it, and a model's width must be a multiple of it.


class DeepSet(eqx.Module):
    """`each` acts on every point, and `pooled` on their mean, which is zero for an empty set."""

    each: Perceptron
    pooled: Perceptron

    def __call__(self, tokens: Array, present: Array) -> Array:
        weights = present.astype(tokens.dtype)[..., None]
        total = jnp.sum(self.each(tokens) * weights, axis=-2)
        return self.pooled(total / jnp.maximum(weights.sum(axis=-2), 1))


class Attention(eqx.Module):
    """Each query attends to the points, by several heads, and is then refined as in a transformer."""

    place: Perceptron
    value: Perceptron
    merge: Dense
    bypass: Dense
    refine: Perceptron
    norms: tuple[LayerNorm, LayerNorm]

    def __init__(self, places: int, tokens: int, width: int, depth: int, rng: np.random.Generator) -> None:
        self.place = Perceptron([places, *[width] * depth], rng)
        self.value = Perceptron([tokens, *[width] * depth], rng)
        self.merge, self.bypass = Dense(width, width, rng), Dense(width, width, rng)
        self.refine, self.norms = Perceptron([width] * 3, rng), (LayerNorm(width), LayerNorm(width))

    def remember(self, places: Array, tokens: Array, present: Array) -> tuple[Array, Array, Array]:
        """The keys, the values and the mask of a context, which any number of queries can then use."""
        return _by_head(self.place(places)), _by_head(self.value(tokens)), present[..., None, None, :]

    def __call__(self, memory: tuple[Array, Array, Array], places: Array) -> Array:
        (keys, values, present), queries = memory, self.place(places)
        logits = _by_head(queries) @ keys.mT / keys.shape[-1] ** 0.5
        attended = (jax.nn.softmax(jnp.where(present, logits, -1e30)) * present) @ values
        merged = self.merge(attended.swapaxes(-2, -3).reshape(queries.shape))
        hidden = self.norms[0](merged + self.bypass(queries))
        return self.norms[1](hidden + self.refine(hidden))


def _by_head(values: Array) -> Array:
    return values.reshape(*values.shape[:-1], HEADS, values.shape[-1] // HEADS).swapaxes(-2, -3)
