"""A body for sets, given the cells of a grid as its points."""

import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.grids.frames import Frames, in_line
from ppl_models.nn.bodies import Evidence, SetBody
from ppl_models.nn.grids.heads import Head
from ppl_models.nn.grids.layers import flagged
from ppl_models.nn.grids.process import Encoded, FieldBody, by_target
from ppl_models.nn.neural_process import LEAST_LATENT_SD


class CellBody(FieldBody):
    """It knows where each cell is, so its context and its targets may be any cells in any layout."""

    sets: SetBody

    def encode(self, frames: Frames, head: Head) -> Encoded:
        values = jnp.concatenate([head.signal(frames.values(frames.seen)), _extras(frames)], axis=-1)
        x, values, weights = map(in_line, (frames.x, values, frames.seen.astype("float32")))
        memory, latent = self.sets.encode(Evidence(x, values, weights, frames.y.shape[-1]), None)
        if latent is None:
            return Encoded(memory)
        location, spread = jnp.split(latent, 2, axis=-1)
        return Encoded(memory, location, LEAST_LATENT_SD + jnp.logaddexp(spread, 0))

    def decode(self, encoded: Encoded, latent: Array | None, frames: Frames, head: Head) -> Array:
        outputs = self.sets.decode(encoded.memory, latent, in_line(frames.x), in_line(_extras(frames)), None)
        outputs = by_target(outputs.reshape(*outputs.shape[:-2], *frames.x.shape[1:3], -1), head)
        return head.around(0 * outputs[..., 0], outputs)


def _extras(frames: Frames) -> Array:
    return flagged(jnp.concatenate([frames.side, frames.usual], axis=-1))
