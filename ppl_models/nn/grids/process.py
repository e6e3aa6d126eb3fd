"""A neural process on a grid as a network: from frames, through any latent, to a likelihood's parameters."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.grids.frames import Frames
from ppl_models.nn.grids.heads import Head


class Encoded(NamedTuple):
    """What was made of a context: any latent's `location` and `scale`, and any first `guess` without it."""

    memory: Any
    location: Any = None
    scale: Any = None
    guess: Any = None


class FieldBody(eqx.Module):
    @abstractmethod
    def encode(self, frames: Frames, head: Head) -> Encoded: ...

    @abstractmethod
    def decode(self, encoded: Encoded, latent: Array | None, frames: Frames, head: Head) -> Array:
        """Raw outputs for each cell and target. Draws of the latent give a first axis."""

    def guide(self, encoded: Encoded, frames: Frames, head: Head) -> Encoded:
        """The latent, given the wanted values too."""
        return self.encode(frames._replace(seen=frames.seen | frames.wanted), head)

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


class FieldProcess(eqx.Module):
    """If it `trusts_context`, a value that was seen is its own prediction."""

    body: FieldBody
    head: Head
    trusts_context: bool = eqx.field(static=True)

    def encode(self, frames: Frames) -> Encoded:
        """It reads only the values that are seen."""
        return self.body.encode(frames, self.head)

    def guide(self, encoded: Encoded, frames: Frames) -> Encoded:
        return self.body.guide(encoded, frames, self.head)

    def decode(self, encoded: Encoded, latent: Array | None, frames: Frames) -> Array:
        """Frames × rows × columns × targets × parameters."""
        parameters = self.head.parameters(self.body.decode(encoded, latent, frames, self.head))
        if not self.trusts_context:
            return parameters
        return jnp.where(frames.seen[..., None], self.head.certain(frames.values(frames.seen)), parameters)


def by_target(outputs: Array, head: Head) -> Array:
    return outputs.reshape(*outputs.shape[:-1], outputs.shape[-1] // head.size, head.size)
