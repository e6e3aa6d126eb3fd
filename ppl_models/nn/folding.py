"""Trading the resolution of a map for channels, and back."""

import jax.numpy as jnp
from jaxtyping import Array


def folded(maps: Array, size: int = 2, axes: int = 2) -> Array:
    """Each block of cells, `size` along every axis, becomes the channels of one."""
    batch, sides = maps.shape[: -axes - 1], [side // size for side in maps.shape[-axes - 1 : -1]]
    blocks = maps.reshape(*batch, *(length for side in sides for length in (side, size)), maps.shape[-1])
    within = range(len(batch) + 1, blocks.ndim - 1, 2)
    return jnp.moveaxis(blocks, within, range(-axes - 1, -1)).reshape(*batch, *sides, -1)


def unfolded(maps: Array, size: int = 2, axes: int = 2) -> Array:
    batch, sides = maps.shape[: -axes - 1], maps.shape[-axes - 1 : -1]
    blocks = maps.reshape(*batch, *sides, *[size] * axes, maps.shape[-1] // size**axes)
    spread = jnp.moveaxis(blocks, range(-axes - 1, -1), range(len(batch) + 1, blocks.ndim - 1, 2))
    return spread.reshape(*batch, *(size * side for side in sides), blocks.shape[-1])
