"""Transitions along BlackJAX's isokinetic integrator (Robnik et al. 2023, 2025)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.density import Vector

_DIVERGENCE = 1000.0


class Tuning(NamedTuple):
    """`mobility` is the root of a diagonal inverse mass; a `tolerance` over 1 softens the Metropolis test."""

    mobility: Any
    step: Any
    length: Any
    tolerance: Any


class Outcome(NamedTuple):
    """`energy_error` is the mean square of a step's change in energy, for each dimension."""

    log_density: Array
    gradient: Vector
    acceptance: Array
    diverging: Array
    energy_error: Array


def adjusted(log_density: Any, vector: Vector, tuning: Tuning, key: PRNGKeyArray) -> tuple[Vector, Outcome]:
    """A trajectory in a fresh direction, and a Metropolis test on its change in energy."""
    from blackjax import mclmc
    from blackjax.mcmc.integrators import isokinetic_mclachlan

    direction_key, uniform_key = jax.random.split(key)
    jitter, threshold = jax.random.uniform(uniform_key, (2,))
    # Mostly 0.45 to 1.3 times the tuned step, with some short ones that free a chain from a stiff spot.
    step = tuning.step * jnp.exp(jnp.interp(jitter, jnp.array([0, 0.2, 1]), jnp.array([-2.0, -0.8, 0.25])))
    integrate = isokinetic_mclachlan(log_density, tuning.mobility**2)

    def advance(_: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, kinetic = integrate(carry[0], step)
        return state, carry[1] + kinetic

    first = mclmc.init(vector, log_density, direction_key)
    last, kinetic = jax.lax.fori_loop(0, tuning.length, advance, (first, jnp.zeros_like(first.logdensity)))
    log_ratio = (last.logdensity - first.logdensity - kinetic) / tuning.tolerance
    log_ratio = jnp.where(jnp.isfinite(log_ratio), log_ratio, -jnp.inf)
    state = jax.tree.map(lambda new, old: jnp.where(jnp.log(threshold) < log_ratio, new, old), last, first)
    acceptance, diverging = jnp.exp(jnp.minimum(log_ratio, 0)), log_ratio < -_DIVERGENCE
    return state.position, Outcome(
        state.logdensity, state.logdensity_grad, acceptance, diverging, 0 * kinetic
    )


def unadjusted(log_density: Any, vector: Vector, tuning: Tuning, key: PRNGKeyArray) -> tuple[Vector, Outcome]:
    """Langevin steps with no test, so with a bias that grows with their energy error."""
    from blackjax import mclmc

    kernel = mclmc.build_kernel(
        desired_energy_var_max_ratio=_DIVERGENCE**2 / len(vector), desired_energy_var=1
    )
    coherence = 2 * tuning.length * tuning.step

    def advance(index: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        step_key = jax.random.fold_in(key, index + 1)
        state, info = kernel(step_key, carry[0], log_density, tuning.mobility**2, coherence, tuning.step)
        stuck = jnp.all(state.position == carry[0].position)
        return state, carry[1] + jnp.where(stuck, len(vector), info.energy_change**2), carry[2] | stuck

    first = mclmc.init(vector, log_density, jax.random.fold_in(key, 0))
    start = (first, jnp.zeros_like(first.logdensity), jnp.zeros((), bool))
    state, squares, diverging = jax.lax.fori_loop(0, tuning.length, advance, start)
    error = squares / (tuning.length * len(vector))
    return state.position, Outcome(state.logdensity, state.logdensity_grad, 1 + 0 * error, diverging, error)
