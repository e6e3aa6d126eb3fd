"""A small convolutional network, in which a convolution is a dense layer applied to patches.

That keeps forward-mode derivatives and Kronecker factors available, and is fast inside a compiled loop.
"""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ppl_models.nn.activations import ACTIVATIONS
from ppl_models.nn.mlp import MLP, Inputs, LayerLike

KERNEL = 3  # the narrowest odd width at which a stride of 2 skips no pixel


def halved(size: int) -> int:
    return (size + 1) // 2


def patches(maps: Float[Array, "channels height width rows"]) -> Float[Array, "patch down across rows"]:
    """The 3 × 3 neighbourhood of every other pixel, with zeros past the edges."""
    _, height, width, _ = maps.shape
    framed = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0)))
    corners = [(i, j) for i in range(KERNEL) for j in range(KERNEL)]
    return jnp.concatenate([framed[:, i : i + height : 2, j : j + width : 2] for i, j in corners])


def as_maps(x: Inputs, image: tuple[int, ...]) -> Float[Array, "channels height width rows"]:
    return jnp.reshape(x, (len(x), *image)).transpose(3, 1, 2, 0)


class CNN(eqx.Module):
    """Convolutions of stride 2, then a dense `head`. Each row is a flattened height × width × channels."""

    convolutions: Sequence[LayerLike]
    head: MLP
    image: tuple[int, ...] = eqx.field(static=True)

    def features(self, x: Inputs) -> Float[Array, "features rows"]:
        """The inputs of the output layer."""
        maps = as_maps(x, self.image)
        for layer in self.convolutions:
            cut = patches(maps)
            units = ACTIVATIONS[self.head.activation](layer(cut.reshape(len(cut), -1)))
            maps = units.reshape(-1, *cut.shape[1:])
        return self.head.features(maps.reshape(-1, len(x)).T)

    def __call__(self, x: Inputs) -> Float[Array, "rows outputs"]:
        return self.head.layers[-1](self.features(x)).T
