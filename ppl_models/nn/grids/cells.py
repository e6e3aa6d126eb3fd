"""A body for sets, given the cells of a grid as its points."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Cells, Task
from ppl_models.nn.bodies import SetBody, WeightedPoints
from ppl_models.nn.grids.layers import flagged
from ppl_models.nn.grids.process import GriddedBody, by_target
from ppl_models.nn.heads import GridHead
from ppl_models.nn.neural_process import Encoded, latent_parameters
from ppl_models.nn.refiners.refiner import FEATURES, Refiner, Targets


class CellBody(GriddedBody):
    """It knows where each cell is, so its context and its targets may be any cells in any layout."""

    sets: SetBody
    refiner: Refiner | None = None

    def encode(self, task: Task[Cells], head: GridHead) -> Encoded:
        context, target = task.context, task.target
        values = jnp.concatenate([head.signal(context.y), _extras(context)], axis=-1)
        x, values, weights = map(in_line, (context.x, values, context.live.astype("float32")))
        memory, latent = self.sets.encode(WeightedPoints(x, values, weights, context.y.shape[-1]), None)
        if self.refiner is None:
            return Encoded(memory, *latent_parameters(latent))
        outputs = self._outputs(memory, None, target)
        guess = _raw(outputs[..., :-FEATURES], target, head)
        return self.refiner.encode(Targets(in_line(target.x), outputs, None, None), guess)

    def decode(self, encoded: Encoded, latent: Array | None, target: Cells, head: GridHead) -> Array:
        if self.refiner is None or latent is None:
            return _raw(self._outputs(encoded.memory, latent, target), target, head)
        return self.refiner.decode(encoded, latent, head)

    def guide(self, prior: Encoded, task: Task, head: GridHead) -> Encoded:
        if self.refiner is None:
            return super().guide(prior, task, head)
        return self.refiner.guide(prior, head, task.target.y, task.target.live, jnp.zeros(()))

    def _outputs(self, memory: Any, latent: Array | None, target: Cells) -> Array:
        return self.sets.decode(memory, latent, in_line(target.x), in_line(_extras(target)), None)


def _raw(outputs: Array, target: Cells, head: GridHead) -> Array:
    outputs = by_target(outputs.reshape(*outputs.shape[:-2], *target.x.shape[1:3], -1), head)
    return head.around(0 * outputs[..., 0], outputs)


def in_line(maps: Array) -> Array:
    """With the rows and columns as one axis."""
    *batch, rows, columns, channels = maps.shape
    return maps.reshape(*batch, rows * columns, channels)


def _extras(cells: Cells) -> Array:
    maps = [cells.side, cells.climatology, cells.others, cells.phases]
    return flagged(jnp.concatenate([one for one in maps if one is not None], axis=-1))
