"""Transitions along BlackJAX's isokinetic integrator (Robnik et al. 2023, 2025)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ppl_models.inference.mcmc.sampling import DIVERGENCE
from ppl_models.models.flat import Vector


class Tuning(NamedTuple):
    """The mass matrix is diagonal. The Metropolis test divides the change in energy by `softening`."""

    inverse_mass_sqrt: ArrayLike
    step_size: ArrayLike
    leapfrogs: ArrayLike
    softening: ArrayLike


class Info(NamedTuple):
    """`energy_error` is the mean square of a step's change in energy, for each dimension."""

    logdensity: Array
    logdensity_grad: Vector
    acceptance_rate: Array
    diverging: Array
    energy_error: Array


LogDensity = Callable[[Vector], Array]
Transition = tuple[Vector, Info]


def adjusted(logdensity: LogDensity, vector: Vector, tuning: Tuning, key: PRNGKeyArray) -> Transition:
    """A trajectory in a fresh direction, and a Metropolis test on its change in energy."""
    from blackjax import mclmc
    from blackjax.mcmc.integrators import isokinetic_mclachlan

    direction_key, uniform_key = jax.random.split(key)
    jitter, threshold = jax.random.uniform(uniform_key, (2,))
    # Mostly 0.45 to 1.3 times the tuned step, with some short ones that free a chain from a stiff spot.
    step = tuning.step_size * jnp.exp(jnp.interp(jitter, jnp.array([0, 0.2, 1]), jnp.array([-2, -0.8, 0.25])))
    integrate = isokinetic_mclachlan(logdensity, tuning.inverse_mass_sqrt**2)

    def advance(_: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, kinetic = integrate(carry[0], step)
        return state, carry[1] + kinetic

    first = mclmc.init(vector, logdensity, direction_key)
    last, kinetic = jax.lax.fori_loop(0, tuning.leapfrogs, advance, (first, jnp.zeros_like(first.logdensity)))
    log_ratio = (last.logdensity - first.logdensity - kinetic) / tuning.softening
    log_ratio = jnp.where(jnp.isfinite(log_ratio), log_ratio, -jnp.inf)
    state = jax.tree.map(lambda new, old: jnp.where(jnp.log(threshold) < log_ratio, new, old), last, first)
    acceptance, diverging = jnp.exp(jnp.minimum(log_ratio, 0)), log_ratio < -DIVERGENCE
    return state.position, Info(state.logdensity, state.logdensity_grad, acceptance, diverging, 0 * kinetic)


def unadjusted(logdensity: LogDensity, vector: Vector, tuning: Tuning, key: PRNGKeyArray) -> Transition:
    """Langevin steps, whose momentum decoheres over two trajectories. With no test, they are biased."""
    from blackjax import mclmc

    kernel = mclmc.build_kernel(
        desired_energy_var_max_ratio=DIVERGENCE**2 / len(vector), desired_energy_var=1
    )
    parameters = tuning.inverse_mass_sqrt**2, 2 * tuning.leapfrogs * tuning.step_size, tuning.step_size

    def advance(index: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state, info = kernel(jax.random.fold_in(key, index + 1), carry[0], logdensity, *parameters)
        stuck = jnp.all(state.position == carry[0].position)
        return state, carry[1] + jnp.where(stuck, len(vector), info.energy_change**2), carry[2] | stuck

    first = mclmc.init(vector, logdensity, jax.random.fold_in(key, 0))
    start = (first, jnp.zeros_like(first.logdensity), jnp.zeros((), bool))
    state, squares, diverging = jax.lax.fori_loop(0, tuning.leapfrogs, advance, start)
    error = squares / (tuning.leapfrogs * len(vector))
    return state.position, Info(state.logdensity, state.logdensity_grad, 1 + 0 * error, diverging, error)
