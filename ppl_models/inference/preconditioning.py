"""A diagonal preconditioner and the largest stable step, so that SGD and its samplers need no tuning."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.batches import minibatch
from ppl_models.inference.density import Density
from ppl_models.models.flat import Vector

# Rough estimates suffice to set a step size, so these counts trade precision for a short set-up.
_BATCHES, _BATCH, _CURVATURE_ROWS, _POWER_STEPS = 200, 8, 1024, 15


def precondition(
    density: Density, vector: Vector, x: Array, y: Array, key: PRNGKeyArray, *, diagonal: bool = True
) -> tuple[Vector, Array]:
    """The scale of each entry, and the largest curvature at `vector` of the entries divided by it.

    A scale is the inverse root of the empirical Fisher information, plus the prior's precision of one.
    Half of that information is its site's mean, or an idle unit would take huge steps just as it woke.
    """
    keys = jax.random.split(key, _BATCHES + 2)
    scale = jnp.ones_like(vector)
    if diagonal:
        size = min(_BATCH, len(y) - 1)
        gradients = jax.lax.map(lambda key: jax.grad(density)(vector, *minibatch(key, x, y, size)), keys[2:])
        fisher = gradients.var(axis=0) * size / len(y) * density.model.temperature
        pooled = [(fisher[part] + fisher[part].mean()) / 2 for part in density.slices.values()]
        scale = (1 + jnp.concatenate(pooled)) ** -0.5

    rows = minibatch(keys[0], x, y, _CURVATURE_ROWS)
    _, times_hessian = jax.linearize(lambda vector: jax.grad(density)(vector, *rows), vector)

    def power_step(_: Array, direction: Vector) -> Vector:
        return scale * times_hessian(scale * direction / jnp.linalg.norm(direction))

    top = jax.lax.fori_loop(0, _POWER_STEPS, power_step, jax.random.normal(keys[1], vector.shape))
    return scale, jnp.linalg.norm(top)
