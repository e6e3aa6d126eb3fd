"""Running a compiled function over frames of any size, by tiles that overlap by the network's reach."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.compilation import jit
from ppl_models.data.grids.frames import Frames
from ppl_models.data.grids.lattice import Box
from ppl_models.devices import on_accelerator
from ppl_models.errors import InputError
from ppl_models.models.fields.architecture import FieldArchitecture
from ppl_models.nn.grids.process import Encoded, FieldProcess

TILE = 192  # cells along each side of a tile, without its overlap

_CELLS_AT_ONCE = 2**13  # on a CPU
_MOST_WHOLE_CELLS = 2**20
_MOST_ATTENDED_CELLS = 2**13


class Canvas(NamedTuple):
    """Frames that cover `box`, each with a seed of its own."""

    frames: Frames
    box: Box
    seeds: np.ndarray


class Tile(NamedTuple):
    """Part of a batch of frames. `corner` is its first cell, and it answers for the cells in its `core`."""

    frames: Frames
    keys: PRNGKeyArray
    corner: Any
    core: Any


class TrainedField(NamedTuple):
    plan: FieldArchitecture
    network: FieldProcess

    def each(
        self, function: Callable[..., Any], canvas: Canvas, *options: Any, whole: bool = False
    ) -> Iterator[tuple[slice, Box, Box, np.ndarray]]:
        """Some frames, a tile's box and its core, and `function(network, tile, *options)` for them."""
        compiled, network = jit(function, static_argnums=tuple(range(2, 2 + len(options)))), self.network
        for box, core in self._tiles(canvas.box, whole):
            if not canvas.frames.wanted[core.within(canvas.box)].any():
                continue
            size = max(_CELLS_AT_ONCE * (32 if on_accelerator() else 1) // box.size, 1)
            size = min(size if self.plan.is_convolutional else 1, 4 ** int(np.log2(len(canvas.seeds)) / 2))
            inside = np.zeros((1, *box.shape, 1), bool)
            inside[core.within(box)] = True
            corner = np.array([side.start for side in box], "int32")
            for start in range(0, len(canvas.seeds), size):
                rows = np.minimum(np.arange(start, start + size), len(canvas.seeds) - 1)
                frames = canvas.frames.at((rows, *box.within(canvas.box)[1:]))
                with jax.default_matmul_precision("highest"):
                    result = compiled(
                        network, Tile(frames, _keys(canvas.seeds[rows]), corner, inside), *options
                    )
                yield slice(start, rows[-1] + 1), box, core, np.asarray(result)[: rows[-1] + 1 - start]

    def _tiles(self, box: Box, whole: bool) -> list[tuple[Box, Box]]:
        """All have one shape, and any that touches an edge ends at it, just as the whole would."""
        body = self.network.body
        if body.reach is None or whole:
            attends = self.plan.name in ("acnp", "anp")
            if box.size > (most := _MOST_ATTENDED_CELLS if attends else _MOST_WHOLE_CELLS):
                raise InputError(
                    f"This {self.plan.name} takes each frame whole, up to {most:,} cells, and these have "
                    f"{box.size:,}. Crop them, or fit a plain convcnp or convlnp, which works by tiles."
                )
            return [(box, box)]
        halo = -(-body.reach // body.stride) * body.stride

        def along(side: range) -> Iterator[tuple[range, range]]:
            length = min(TILE + 2 * halo, len(side))
            step = TILE if length < len(side) else length
            for start in range(side.start, side.stop, step):
                first = min(max(start - halo, side.start), side.stop - length)
                yield range(first, first + length), range(start, min(start + step, side.stop))

        pairs = product(*map(along, box))
        return [(Box(rows[0], columns[0]), Box(rows[1], columns[1])) for rows, columns in pairs]


def standard_latent(network: FieldProcess, encoded: Encoded, tile: Tile, draw: Array) -> Array:
    """Standard normals for one draw. Each cell has its own key, so tiles agree where they overlap."""
    shape, stride = encoded.scale.shape[1:], network.body.latent_stride

    def one(key: PRNGKeyArray) -> Array:
        key = jax.random.fold_in(key, draw)
        if stride is None:
            return jax.random.normal(key, shape, "float32")
        rows, columns = (tile.corner[axis] // stride + jnp.arange(shape[axis]) for axis in (0, 1))
        cells = (rows[:, None] * 2**16 + columns).ravel().astype("uint32")
        noise = jax.vmap(lambda cell: jax.random.normal(jax.random.fold_in(key, cell), shape[2:], "float32"))
        return noise(cells).reshape(shape)

    return jax.vmap(one)(tile.keys)


_keys = jax.jit(jax.vmap(jax.random.key))
