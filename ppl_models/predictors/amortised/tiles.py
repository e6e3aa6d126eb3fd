"""Frames of any size, cut into tiles that overlap by the network's reach."""

from collections.abc import Iterator
from itertools import product

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ppl_models.data.grids.lattice import Box
from ppl_models.data.task import Cells, Values
from ppl_models.nn.neural_process import Encoded
from ppl_models.predictors.amortised.batches import TaskBatch

TILE = 192  # cells on a side, less the overlap. Smaller tiles waste more on that, and larger take memory.


class Tile(TaskBatch):
    """The same part of some frames. `corner` is its first cell, and it answers for the cells in its `core`.

    If the latent lies on a grid, each of its cells covers `latent_stride` cells along each side.
    """

    at_once = 1

    corner: Values = eqx.field(kw_only=True)
    core: Values = eqx.field(kw_only=True)
    latent_stride: int | None = eqx.field(static=True, kw_only=True)

    def _fresh_normals(self, encoded: Encoded, step: ArrayLike, count: int) -> Array:
        """Each cell has a key of its own, so tiles agree where they overlap."""
        shape, stride = encoded.scale.shape[1:], self.latent_stride

        def one(key: PRNGKeyArray) -> Array:
            key = jax.random.fold_in(key, step)
            if stride is None:
                return jax.random.normal(key, shape, "float32")
            rows, columns = (self.corner[axis] // stride + jnp.arange(shape[axis]) for axis in (0, 1))
            cells = (rows[:, None] * 2**16 + columns).ravel().astype("uint32")
            noise = jax.vmap(
                lambda cell: jax.random.normal(jax.random.fold_in(key, cell), shape[2:], "float32")
            )
            return noise(cells).reshape(shape)

        return jax.vmap(one)(self.keys)[None]

    def mixture_normals(self, encoded: Encoded, step: ArrayLike) -> Array:
        """In opposite pairs, which cancels most of the noise in their mean."""
        if self.given is not None:
            return super().mixture_normals(encoded, step)
        pair, is_second = jnp.divmod(step, 2)
        return self.latent_normals(encoded, pair, 1) * (1 - 2 * is_second)

    @property
    def scored(self) -> Cells:
        return self.task.target._replace(live=self.task.target.live & self.core)

    def latent_share(self) -> ArrayLike:
        return self.core[:, :: self.latent_stride, :: self.latent_stride] if self.latent_stride else 1


def tiles(box: Box, reach: int, stride: int) -> list[tuple[Box, Box]]:
    """Each with its core. All have one shape, and any that touches an edge ends at it, as the whole would."""
    overlap = -(-reach // stride) * stride

    def along(side: range) -> Iterator[tuple[range, range]]:
        length = min(TILE + 2 * overlap, len(side))
        step = TILE if length < len(side) else length
        for start in range(side.start, side.stop, step):
            first = min(max(start - overlap, side.start), side.stop - length)
            yield range(first, first + length), range(start, min(start + step, side.stop))

    return [
        (Box(rows[0], columns[0]), Box(rows[1], columns[1])) for rows, columns in product(*map(along, box))
    ]
