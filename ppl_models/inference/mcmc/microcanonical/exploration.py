"""Starts for chains on a network whose posterior has too many modes for them to mix.

Long unadjusted trajectories with very large steps, as in sklearn-contrib-bde, cannot stay in a narrow mode,
and so end in broad ones, which predict better. They are far from exact, and no draw of theirs is kept.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.density import Density, Vector
from ppl_models.inference.mcmc.chains import EachChain
from ppl_models.models.bnn import BNN

_ENERGY_ERRORS = np.geomspace(220, 45, 12)  # the variance of a step's change in energy, stage by stage
_BLOCK = 40  # steps between refreshments of the direction
_MEMORY = 0.98


class Walker(NamedTuple):
    """`stiffness` ÷ `weight` is a running mean of energy error ÷ its aim ÷ the step to the sixth."""

    vector: Vector
    direction: Vector
    stiffness: Any
    weight: Any


def explored_starts(
    model: BNN,
    data: Data,
    key: PRNGKeyArray,
    chains: int,
    each_chain: EachChain,
    gradients: int,
    on_progress: Callable[[int, str], None],
) -> list[np.ndarray]:
    """Inferred scales are held where each weight has a prior sd of one: such steps would shrink them."""
    roots = np.sqrt([fan_in for _, fan_in in model.layer_shapes])
    units = np.append(np.ones(len(roots) - 1), model.target_sd)
    held = {
        "weight_scale": np.repeat(roots * units, [model.input_groups, *[1] * (len(roots) - 1)]),
        "bias_scale": units,
    }
    fixed, rng = model.fixed_at(held), numpy_generator(key)
    density, blocks = Density(fixed, len(data.y)), max(gradients // (2 * _BLOCK * len(_ENERGY_ERRORS)), 1)
    walkers = [
        jax.device_put(Walker(0.3 * own[0], own[1] / np.linalg.norm(own[1]), np.array(1e12), np.array(1.0)))
        for own in rng.normal(size=(chains, 2, density.size))
    ]
    x, y = jax.device_put((data.x, data.y))
    for stage, aim in enumerate(_ENERGY_ERRORS, 1):
        options = [(np.int32(rng.integers(2**31)), np.float32(aim), np.int32(blocks)) for _ in walkers]
        walkers = each_chain(
            _walk, [(density, own, x, y, *rest) for own, rest in zip(walkers, options, strict=True)]
        )
        on_progress(stage * gradients // len(_ENERGY_ERRORS), "exploring")
    scales = [np.log(fixed.fixed_scales()[name]) for name in model.inferred]
    return [np.hstack([*scales, walker.vector]) for walker in walkers]


def _walk(
    density: Density, walker: Walker, x: Array, y: Array, seed: Array, aim: Array, blocks: Array
) -> Walker:
    from blackjax.mcmc.integrators import IntegratorState, isokinetic_mclachlan

    def log_density(vector: Vector) -> Array:
        return density(vector, x, y)

    integrate, size = isokinetic_mclachlan(log_density), density.size

    def step(
        index: Array, carry: tuple[IntegratorState, Array, Array]
    ) -> tuple[IntegratorState, Array, Array]:
        state, stiffness, weight = carry
        length = jnp.minimum((weight / stiffness) ** (1 / 6), size**0.5 / 4)
        moved, kinetic = integrate(state, length)
        excess = (kinetic - moved.logdensity + state.logdensity) ** 2 / aim + 1e-8
        is_sound = excess < 1e5
        bounced = state._replace(momentum=-state.momentum)
        state = jax.tree.map(lambda new, old: jnp.where(is_sound, new, old), moved, bounced)
        excess = jnp.where(is_sound, excess, 100)
        trust = jnp.exp(-0.5 * (jnp.log(excess) / 9) ** 2)
        stiffness = jnp.minimum(_MEMORY * stiffness + trust * jnp.minimum(excess, 300) / length**6, 1e36)
        return state, stiffness, _MEMORY * weight + trust

    def block(
        index: Array, carry: tuple[IntegratorState, Array, Array]
    ) -> tuple[IntegratorState, Array, Array]:
        """The direction is forgotten over the distance across the prior."""
        state, stiffness, weight = jax.lax.fori_loop(0, _BLOCK, step, carry)
        travelled = jnp.minimum(_BLOCK * (weight / stiffness) ** (1 / 6) / size**0.5, 10)
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(seed), index), (size,))
        direction = state.momentum + jnp.sqrt(jnp.expm1(2 * travelled) / size) * noise
        return state._replace(momentum=direction / jnp.linalg.norm(direction)), stiffness, weight

    first = IntegratorState(walker.vector, walker.direction, *jax.value_and_grad(log_density)(walker.vector))
    last, stiffness, weight = jax.lax.fori_loop(0, blocks, block, (first, walker.stiffness, walker.weight))
    return Walker(last.position, last.momentum, stiffness, weight)
