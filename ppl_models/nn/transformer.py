"""A transformer whose attention is biased by distance, so that shifting all the points changes nothing.

It follows the translation-equivariant process of Ashman et al. (2024) and the biased attention of Jenson et
al. (2026). Targets attend to the context and never to each other, so memory grows linearly with them.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.dense import Dense, LayerNorm, Parameter, Perceptron, filled, normal

_NOTHING = -3.0  # the first logit of attending to no point, which a point has at 2.4 widths away


class Attended(NamedTuple):
    """A context as one block sees it: heads × points × channels."""

    keys: Array
    values: Array


class Memory(NamedTuple):
    """Coordinates count from the `centre` of the context, where single precision is finest."""

    centre: Array
    present: Array
    blocks: tuple[Attended, ...]


class Block(eqx.Module):
    """Attention and a perceptron, each added to its input.

    A head's bias is minus half the squared distance from a place `shift` widths away, in its own width
    along each axis. That is a dot product too, so it is appended to the queries and the keys. Each head also
    reports where the points that it attended to lie, and how much it found.
    """

    norms: tuple[LayerNorm, LayerNorm]
    query: Dense
    key_and_value: Dense
    merge: Dense
    refine: Perceptron
    log_width: Parameter
    shift: Parameter
    nothing: Parameter

    def __init__(self, size: int, widths: np.ndarray, rng: np.random.Generator) -> None:
        heads, axes = widths.shape
        self.norms = LayerNorm(size), LayerNorm(size)
        self.query, self.key_and_value = Dense(size, size, rng, gain=0.3), Dense(size, 2 * size, rng)
        self.merge = Dense(size + heads * (axes + 1), size, rng, gain=0.5)
        self.refine = Perceptron([size, 2 * size, size], rng, last_gain=0.3)
        self.log_width, self.shift = np.log(widths, dtype="f4").ravel(), normal(rng, [widths.size], 0.5)
        self.nothing = filled(heads, _NOTHING)

    def remember(self, tokens: Array, x: Array) -> Attended:
        keys, values = map(self._by_head, jnp.split(self.key_and_value(self.norms[0](tokens)), 2, axis=-1))
        place = self._in_widths(x)
        square = jnp.sum(place**2, axis=-1, keepdims=True)
        return Attended(
            jnp.concatenate([keys / keys.shape[-1] ** 0.5, place, -square / 2], axis=-1),
            jnp.concatenate([values, place, jnp.ones_like(square)], axis=-1),
        )

    def __call__(self, tokens: Array, x: Array, context: Attended, present: Array) -> Array:
        queries, own = self._by_head(self.query(self.norms[0](tokens))), self._in_widths(x)
        place = own + self.shift.reshape(len(self.nothing), 1, -1)
        queries = jnp.concatenate([queries, place, jnp.ones_like(place[..., :1])], axis=-1)
        # The queries' own squares are the same along a row, so they go to the logit of attending to nothing.
        nothing = self.nothing[:, None, None] + jnp.sum(place**2, axis=-1, keepdims=True) / 2
        logits = jnp.matmul(queries, context.keys.mT, precision="highest")
        logits = jnp.where(present[..., None, None, :], logits, -1e30)
        peak = jax.lax.stop_gradient(jnp.maximum(logits.max(axis=-1, keepdims=True), nothing))
        sums = jnp.matmul(jnp.exp(logits - peak), context.values, precision="highest")
        sums = sums / (sums[..., -1:] + jnp.exp(nothing - peak))
        values, where, found = sums[..., : -x.shape[-1] - 1], sums[..., -x.shape[-1] - 1 : -1], sums[..., -1:]
        report = jnp.concatenate([values, where - found * own, found], axis=-1).swapaxes(-2, -3)
        tokens += self.merge(report.reshape(*report.shape[:-2], -1))
        return tokens + self.refine(self.norms[1](tokens))

    def _by_head(self, values: Array) -> Array:
        return values.reshape(*values.shape[:-1], len(self.nothing), -1).swapaxes(-2, -3)

    def _in_widths(self, x: Array) -> Array:
        return x[..., None, :, :] * jnp.exp(-self.log_width).reshape(len(self.nothing), 1, -1)


class Transformer(eqx.Module):
    """If it `mixes_context`, the context's points attend to each other, by the same blocks as the targets."""

    of_context: Perceptron
    of_target: Dense
    blocks: tuple[Block, ...]
    norm: LayerNorm
    mixes_context: bool = eqx.field(static=True)

    def __init__(
        self,
        inputs: tuple[int, int],
        size: int,
        widths: np.ndarray,
        rng: np.random.Generator,
        *,
        mixes_context: bool,
    ) -> None:
        """`inputs` are a context point's and a target's, and the first `widths` are blocks × heads × axes."""
        self.of_context = Perceptron([inputs[0], size, size], rng)
        self.of_target = Dense(inputs[1] + 1, size, rng)
        self.blocks = tuple(Block(size, each, rng) for each in widths)
        self.norm, self.mixes_context = LayerNorm(size), mixes_context

    def remember(self, x: Array, inputs: Array, present: Array) -> Memory:
        count = jnp.maximum(present.sum(axis=-1), 1)[..., None, None]
        centre = jnp.sum(x, axis=-2, where=present[..., None], keepdims=True) / count
        x, tokens, attended = jnp.where(present[..., None], x - centre, 0), self.of_context(inputs), []
        for block in self.blocks:
            attended.append(block.remember(tokens, x))
            if self.mixes_context and block is not self.blocks[-1]:
                tokens = block(tokens, x, attended[-1], present)
        return Memory(centre, present, tuple(attended))

    def __call__(self, memory: Memory, x: Array, inputs: Array) -> Array:
        tokens = self.of_target(jnp.concatenate([inputs, jnp.ones_like(x[..., :1])], axis=-1))
        for block, context in zip(self.blocks, memory.blocks, strict=True):
            tokens = block(tokens, x - memory.centre, context, memory.present)
        return self.norm(tokens)
