"""Climbing a model's log density: to a mode, or just far enough for a sampler to take over."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Data
from ppl_models.inference.batches import Batch, batch_size, minibatch
from ppl_models.inference.density import Density
from ppl_models.inference.descent import LOG_POSTERIOR, Descent, DescentSettings, minimise
from ppl_models.models.flat import Vector
from ppl_models.random_keys import quick_key
from ppl_models.settings import Positive


class ModeSettings(DescentSettings):
    learning_rate: Positive = Field(0.03, description="Adam's first rate; it falls when progress stalls")


@dataclass(frozen=True)
class _NegativeLogDensity:
    density: Density

    def __call__(self, vectors: Array, batch: Batch, _: PRNGKeyArray) -> Array:
        if len(vectors) == 1:
            return -self.density.of_batch(vectors[0], batch)
        return -jax.vmap(self.density.of_batch, (0, None))(vectors, batch).mean()


def find_modes(
    density: Density,
    starts: np.ndarray,
    data: Data,
    key: PRNGKeyArray,
    settings: DescentSettings,
    title: str,
    *,
    is_near: bool = False,
) -> Descent:
    """Climb from every row of `starts` at once. `is_near` is as for `minimise`."""
    loss = _NegativeLogDensity(density.bare)
    return minimise(
        loss,
        starts,
        density.model,
        data,
        key,
        settings,
        title=title,
        objective=LOG_POSTERIOR,
        is_near=is_near,
    )


def find_mode(
    density: Density, data: Data, key: PRNGKeyArray, settings: DescentSettings, title: str
) -> Descent:
    descent = find_modes(density, density.start(data, key)[None], data, key, settings, title)
    return descent._replace(parameters=np.asarray(descent.parameters[0]))


def climb(
    density: Density,
    vector: Vector,
    anchor: Vector,
    free: Array | bool,
    x: Array,
    y: Array,
    seed: Array,
    steps: Array,
    rate: float,
) -> Vector:
    """A set number of Adam steps on the entries that are `free`, at a `rate` that decays to zero.

    The prior is centred on `anchor`. If that is a draw of the prior, then directions that the data leave
    open keep the prior's spread, and the result is near a draw of the posterior and not at its mode.
    """
    size, optimiser = batch_size(density.model, len(y)), optax.scale_by_adam(b2=0.99)

    def objective(vector: Vector, x: Array, y: Array) -> Array:
        return density.log_prior(vector - anchor) + density.rows / len(y) * density.parts(vector, x, y)[2]

    def step(index: Array, state: tuple[Vector, optax.OptState]) -> tuple[Vector, optax.OptState]:
        batch = minibatch(jax.random.fold_in(quick_key(seed), index), x, y, size)
        gradient = jnp.nan_to_num(jax.grad(objective)(state[0], *batch), posinf=0, neginf=0)
        direction, moments = optimiser.update(gradient * free, state[1])
        return state[0] + rate * jnp.cos(jnp.pi / 2 * index / steps) ** 2 * direction, moments

    return jax.lax.fori_loop(0, steps, step, (vector, optimiser.init(vector)))[0]
