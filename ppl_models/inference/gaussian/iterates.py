"""The path of constant-rate SGD around a mode, which SWAG summarises and subspace inference spans."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.batches import minibatch
from ppl_models.inference.density import Density
from ppl_models.inference.descent import Descent
from ppl_models.inference.point.modes import ModeSettings, find_mode
from ppl_models.inference.preconditioning import precondition
from ppl_models.models.flat import Vector
from ppl_models.settings import Count, Positive

_STABLE = 0.5  # rate × largest curvature; SGD diverges at 2, and the curvature varies as it moves.


class IterateSettings(ModeSettings):
    rank: Count = Field(20, ge=2, description="directions kept from SGD's path")
    snapshots: Count = Field(100, ge=4, description="iterates recorded along it")
    interval: Count = Field(200, description="SGD steps between them")
    sgd_batch_size: Count = Field(32, description="rows in each of those steps; at most half of the table")
    sgd_rate: Positive | None = Field(
        None,
        description="the preconditioned rate. Unset, the one at which SGD has the posterior's spread "
        "(Mandt et al. 2017), or the largest stable one if that is less",
    )


class Path(NamedTuple):
    iterates: np.ndarray
    rate: float
    descent: Descent


def sgd_path(density: Density, data: Data, key: PRNGKeyArray, settings: IterateSettings, title: str) -> Path:
    descent = find_mode(density, data, key, settings, title)
    return Path(*sgd_iterates(density, descent.parameters, data, key, settings, title), descent)


def sgd_iterates(
    density: Density, mode: np.ndarray, data: Data, key: PRNGKeyArray, settings: IterateSettings, title: str
) -> tuple[np.ndarray, float]:
    """The snapshots, and the rate that was taken."""
    size = min(settings.sgd_batch_size, density.rows // 2)
    matching = 2 * size / density.rows * density.model.temperature**2

    @jit
    def walk(mode: Vector, x: Array, y: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
        scale, curvature = precondition(density, mode, x, y, jax.random.fold_in(key, 0))
        rate = settings.sgd_rate or jnp.minimum(matching, _STABLE / curvature)
        limit = 10 * jnp.sqrt(density.size * density.rows / size)

        def step(vector: Vector, key: PRNGKeyArray) -> tuple[Vector, None]:
            gradient = scale * jax.grad(density)(vector, *minibatch(key, x, y, size))
            return vector + rate * scale * gradient * jnp.minimum(1, limit / jnp.linalg.norm(gradient)), None

        def snapshot(vector: Vector, key: PRNGKeyArray) -> tuple[Vector, Vector]:
            vector = jax.lax.scan(step, vector, jax.random.split(key, settings.interval))[0]
            return vector, vector

        keys = jax.random.split(jax.random.fold_in(key, 1), settings.snapshots)
        return jax.lax.scan(snapshot, mode, keys)[1], jnp.asarray(rate)

    iterates, rate = jax.device_get(walk(mode, data.x, data.y, key))
    if not np.isfinite(iterates).all():
        raise FitError(f"{title}: SGD blew up. Lower this backend's sgd_rate.")
    return iterates.astype(float), float(rate)
