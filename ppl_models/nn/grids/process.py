"""A neural process on the cells of a grid, with a head for its likelihood."""

from abc import abstractmethod

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.grids.offsets import at_offsets
from ppl_models.data.task import Cells, Task
from ppl_models.nn.heads import GridHead
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive
from ppl_models.nn.set_convolution import Grid


class GriddedBody(eqx.Module):
    """The part between the context's maps and the raw outputs. It takes cleaned sets."""

    @abstractmethod
    def encode(self, task: Task[Cells], head: GridHead) -> Encoded:
        """From the context, and where the targets are."""

    @abstractmethod
    def decode(self, encoded: Encoded, latent: Array | None, target: Cells, head: GridHead) -> Array:
        """Raw outputs for each cell and target. Draws of the latent give a first axis."""

    def guide(self, prior: Encoded, task: Task, head: GridHead) -> Encoded:
        return self.encode(task.with_context(task.target), head)

    @property
    def reach(self) -> int | None:
        """How many cells away an input can affect an output; None if there is no limit."""
        return None

    @property
    def stride(self) -> int:
        """A frame's sides must be multiples of this, and so must a shift that changes nothing."""
        return 1

    @property
    def latent_stride(self) -> int | None:
        """The cells to each of the latent's, if it lies on a grid."""
        return None


class GriddedProcess(NeuralProcess):
    body: GriddedBody
    head: GridHead = eqx.field(kw_only=True)

    def encode(self, task: Task, grid: Grid | None = None) -> Encoded:
        return self.body.encode(task.map(Cells.cleaned), self.head)

    def guide(self, prior: Encoded, task: Task) -> Encoded:
        return self.body.guide(prior, task.map(Cells.cleaned), self.head)

    def decode(self, encoded: Encoded, latent: Array | None, target: Cells) -> Predictive:
        parameters = self.head.parameters(self.body.decode(encoded, latent, target, self.head))
        if target.known is not None:
            certain = self.head.certain(jnp.where(target.known, target.y, 0))
            parameters = tuple(
                jnp.where(target.known, *pair) for pair in zip(certain, parameters, strict=True)
            )
        if target.offset is not None:  # Cells that lack a side input, as at sea, have no part in a station.
            is_known = ~jnp.isnan(target.side).any(axis=-1, keepdims=True)
            between = (at_offsets(jnp.where(is_known, one, jnp.nan), target.offset) for one in parameters)
            parameters = tuple(jnp.where(is_known, *pair) for pair in zip(between, parameters, strict=True))
        return Predictive(parameters)


def by_target(outputs: Array, head: GridHead) -> Array:
    return outputs.reshape(*outputs.shape[:-1], outputs.shape[-1] // head.size, head.size)
