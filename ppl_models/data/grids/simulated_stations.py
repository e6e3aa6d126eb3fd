"""Stations for a training task on a grid: readings of the field between its cells, with noise."""

import math

import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array

from ppl_models.data.grids.offsets import at_offsets
from ppl_models.data.task import Cells

_ALONE, _BESIDE_CELLS = 0.3, 0.1  # the shares of tasks that have stations in place of their cells, and too
_DENSITIES = (0.002, 0.9)  # of stations to a cell. Between the two it is log-uniform, as is the noise.
_NOISES = (0.002, 0.15)  # sds, in those of the target. For temperatures that is from 0.01 to about 1 K.
_CHOICES = 4


def station_numbers(shape: tuple[int, ...]) -> int:
    """How many uniforms `with_stations` takes."""
    return _CHOICES + math.prod(shape[:2]) * (3 + shape[2])


def with_stations(context: Cells, uniforms: Array, *, is_rain: bool) -> Cells:
    """The noise of a whole network is drawn at random, so a process learns to judge it from the readings."""
    (kind, density, noise, spread), y = uniforms[:_CHOICES], context.y
    chance, place, errors = jnp.split(uniforms[_CHOICES:].reshape(*y.shape[:2], -1), [1, 3], axis=-1)
    density, noise = (low * (high / low) ** u for (low, high), u in ((_DENSITIES, density), (_NOISES, noise)))
    cells = context.live & (kind > _ALONE)
    stations = (kind < _ALONE + _BESIDE_CELLS) & (chance < density) & ~cells & ~jnp.isnan(y)
    offset = jnp.repeat(
        (place - 0.5) * (spread > 0.25), y.shape[-1], axis=-1
    )  # Some lie at the very centres.
    readings, errors = at_offsets(y, offset), noise * ndtri(errors.clip(1e-6))
    if is_rain:  # A mean of cells is wet far more often than a gauge is.
        readings = jnp.where(y > 0, readings * jnp.exp(3 * errors), 0)
    readings = jnp.where(stations, readings if is_rain else readings + errors, y)
    offset = jnp.where(jnp.tile(stations, 2), offset, jnp.nan)
    return context._replace(y=readings, live=cells | stations, offset=offset)
