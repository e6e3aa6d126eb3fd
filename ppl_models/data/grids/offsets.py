"""Between the cells of maps and places within them. Maps are any batch axes × rows × columns × targets.

An offset is as `Cells` has it. Both directions are bilinear.
"""

from collections.abc import Iterator
from itertools import product

import jax.numpy as jnp
from jaxtyping import Array


def at_offsets(maps: Array, offset: Array) -> Array:
    """The maps at each cell's place, from the cells around it that are not NaN. If all are, it is zero."""
    terms = [(weight, _moved(maps, -up, -right, jnp.nan)) for up, right, weight in _weights(offset)]
    total = sum(weight * jnp.nan_to_num(values) for weight, values in terms)
    mass = jnp.asarray(sum(weight * ~jnp.isnan(values) for weight, values in terms))
    return total / jnp.maximum(mass, 1e-6)


def from_offsets(values: Array, offset: Array) -> Array:
    """Each value shared out among the cells around its place."""
    return jnp.asarray(sum(_moved(weight * values, up, right, 0) for up, right, weight in _weights(offset)))


def _weights(offset: Array) -> Iterator[tuple[int, int, Array]]:
    rows, columns = jnp.split(jnp.nan_to_num(offset), 2, axis=-1)
    for up, right in product((-1, 0, 1), repeat=2):
        yield up, right, jnp.maximum(1 - jnp.abs(rows - up), 0) * jnp.maximum(1 - jnp.abs(columns - right), 0)


def _moved(maps: Array, up: int, right: int, fill: float) -> Array:
    padded = jnp.pad(maps, [*[(0, 0)] * (maps.ndim - 3), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    rows, columns = maps.shape[-3:-1]
    return padded[..., 1 - up : 1 - up + rows, 1 - right : 1 - right + columns, :]
