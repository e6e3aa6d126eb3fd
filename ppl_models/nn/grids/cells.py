"""A body for sets, given the cells of a grid as its points."""

import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Cells
from ppl_models.nn.bodies import SetBody, WeightedPoints
from ppl_models.nn.grids.heads import Head
from ppl_models.nn.grids.layers import flagged
from ppl_models.nn.grids.process import GriddedBody, by_target
from ppl_models.nn.neural_process import Encoded, latent_parameters


class CellBody(GriddedBody):
    """It knows where each cell is, so its context and its targets may be any cells in any layout."""

    sets: SetBody

    def encode(self, context: Cells, head: Head) -> Encoded:
        values = jnp.concatenate([head.signal(context.y), _extras(context)], axis=-1)
        x, values, weights = map(in_line, (context.x, values, context.live.astype("float32")))
        memory, latent = self.sets.encode(WeightedPoints(x, values, weights, context.y.shape[-1]), None)
        return Encoded(memory, *latent_parameters(latent))

    def decode(self, encoded: Encoded, latent: Array | None, target: Cells, head: Head) -> Array:
        outputs = self.sets.decode(encoded.memory, latent, in_line(target.x), in_line(_extras(target)), None)
        outputs = by_target(outputs.reshape(*outputs.shape[:-2], *target.x.shape[1:3], -1), head)
        return head.around(0 * outputs[..., 0], outputs)


def in_line(maps: Array) -> Array:
    """With the rows and columns as one axis."""
    *batch, rows, columns, channels = maps.shape
    return maps.reshape(*batch, rows * columns, channels)


def _extras(cells: Cells) -> Array:
    return flagged(jnp.concatenate([cells.side, cells.climatology], axis=-1))
