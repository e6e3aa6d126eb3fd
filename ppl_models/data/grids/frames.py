"""What a neural process on a grid sees."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


class Frames(NamedTuple):
    """Each array is frames × rows × columns × its own last axis, in NumPy or in JAX.

    Attributes:
        x: Where each cell is, from -1 to 1 over the training grid.
        side: The side inputs, NaN where missing.
        usual: Each target's mean there in training, NaN if unknown. It has no channels if it is not used.
        y: The targets. A value that is neither `seen` nor `wanted` may hold anything.
        seen: Which values are the context.
        wanted: Which are predicted or scored.
    """

    x: Any
    side: Any
    usual: Any
    y: Any
    seen: Any
    wanted: Any

    def at(self, index: Any) -> "Frames":
        return Frames(*(values[index] for values in self))

    def values(self, where: Array) -> Array:
        return jnp.where(where, self.y, 0)

    def gathered(self, priority: Array, count: int) -> "Frames":
        """The cells of highest priority in each frame, as a single column."""
        if count >= priority[0].size:
            return self
        cells = jax.lax.top_k(priority.reshape(len(priority), -1), count)[1][..., None]
        return Frames(*(jnp.take_along_axis(in_line(own), cells, axis=1)[:, :, None] for own in self))


def in_line(maps: Array) -> Array:
    """With the rows and columns as one axis."""
    *batch, rows, columns, channels = maps.shape
    return maps.reshape(*batch, rows * columns, channels)
