"""Starts for chains on a network whose posterior has too many modes for them to mix.

Long unadjusted trajectories with very large steps, as in sklearn-contrib-bde, cannot stay in a narrow mode,
and so end in broad ones, which predict better. They are far from exact, and no draw of theirs is kept.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models import checkpoints
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import ChainPool, Rows
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.flat import Vector

_ENERGY_ERRORS = np.geomspace(220, 45, 12)  # the variance of a step's change in energy, falling by stages
_BLOCK = 40  # steps between refreshments of the momentum; fewer would spend more on random numbers
_MEMORY = 0.98  # The step size follows about the last 50 steps; fewer would adapt sooner, and more noisily.

# BlackJAX's state, and two running sums, `stiffness` and `weight`, as in its tuning of MCLMC's step size.
_Carry = tuple[Any, Array, Array]
_Explorer = tuple[Vector, Vector, Array, Array]  # the same with only a position and a momentum for the state


def explored_starts(
    model: HasLayers, data: Data, key: PRNGKeyArray, pool: ChainPool, gradients: int
) -> list[Vector]:
    """Inferred scales are held where each weight has a prior sd of one: such steps would shrink them."""
    roots = np.sqrt([fan_in for _, fan_in in model.layer_shapes])
    units = np.append(np.ones(len(roots) - 1), model.target_sd)
    held = {
        "weight_scale": np.repeat(roots * units, [model.input_groups, *[1] * (len(roots) - 1)]),
        "bias_scale": units,
    }
    fixed, rng = model.fixed_at(held), numpy_generator(key)
    density, blocks = Density(fixed, len(data.y)), max(gradients // (2 * _BLOCK * len(_ENERGY_ERRORS)), 1)
    explorers = [
        jax.device_put((0.3 * vector, momentum / np.linalg.norm(momentum), np.array(1e12), np.array(1.0)))
        for vector, momentum in rng.normal(size=(pool.chains, 2, density.size))
    ]
    rows = jax.device_put((data.x, data.y))
    done, explorers, rng = checkpoints.restore("exploration", (0, explorers, rng))
    for stage, aim in enumerate(_ENERGY_ERRORS[done:], done + 1):
        shared = (density, rows, np.float32(aim), np.int32(blocks))
        explorers = pool.map(_explore, [(*shared, each, np.int32(rng.integers(2**31))) for each in explorers])
        checkpoints.save("exploration", (stage, explorers, rng))
        pool.update(stage * gradients // len(_ENERGY_ERRORS), "exploring")
    scales = [np.log(fixed.fixed_scales()[name]) for name in model.inferred]
    return [np.hstack([*scales, vector]) for vector, *_ in explorers]  # type: ignore[misc]


def _explore(
    density: Density, rows: Rows, aim: Array, blocks: Array, explorer: _Explorer, seed: Array
) -> _Explorer:
    from blackjax.mcmc.integrators import IntegratorState, isokinetic_mclachlan

    logdensity = partial(density, x=rows[0], y=rows[1])
    integrate, size = isokinetic_mclachlan(logdensity), density.size

    def step(index: Array, carry: _Carry) -> _Carry:
        state, stiffness, weight = carry
        step_size = jnp.minimum((weight / stiffness) ** (1 / 6), size**0.5 / 4)
        moved, kinetic = integrate(state, step_size)
        excess = (kinetic - moved.logdensity + state.logdensity) ** 2 / aim + 1e-8
        is_sound = excess < 1e5
        bounced = state._replace(momentum=-state.momentum)
        state = jax.tree.map(lambda new, old: jnp.where(is_sound, new, old), moved, bounced)
        excess = jnp.where(is_sound, excess, 100)
        trust = jnp.exp(-0.5 * (jnp.log(excess) / 9) ** 2)
        stiffness = jnp.minimum(_MEMORY * stiffness + trust * jnp.minimum(excess, 300) / step_size**6, 1e36)
        return state, stiffness, _MEMORY * weight + trust

    def block(index: Array, carry: _Carry) -> _Carry:
        """Steps, then a partial refreshment, by which the momentum decoheres on the way across the prior."""
        state, stiffness, weight = jax.lax.fori_loop(0, _BLOCK, step, carry)
        travelled = jnp.minimum(_BLOCK * (weight / stiffness) ** (1 / 6) / size**0.5, 10)
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(seed), index), (size,))
        momentum = state.momentum + jnp.sqrt(jnp.expm1(2 * travelled) / size) * noise
        return state._replace(momentum=momentum / jnp.linalg.norm(momentum)), stiffness, weight

    vector, momentum, *sums = explorer
    first = IntegratorState(vector, momentum, *jax.value_and_grad(logdensity)(vector))
    last, stiffness, weight = jax.lax.fori_loop(0, blocks, block, (first, *sums))
    return last.position, last.momentum, stiffness, weight
