"""Stochastic-gradient chains with cosine cycles of the step size (Zhang et al. 2020)."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models import checkpoints
from ppl_models.budget import Budget
from ppl_models.checkpoints import GrowingList
from ppl_models.errors import FitError
from ppl_models.inference.backend import Data, KeptDraws, numpy_generator
from ppl_models.inference.batches import BatchSettings, batch_size, minibatch
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import ChainPool, chain_pool, join_draws, stack_chains, thread_count
from ppl_models.inference.mcmc.rescaling import rescale
from ppl_models.inference.mcmc.starts import fitted_starts
from ppl_models.inference.preconditioning import precondition
from ppl_models.models.flat import Vector
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count, Integer, Positive

_BIASED = "With no Metropolis test the draws are biased, by more the larger the step_size."
_CLIP = 30  # Gradients are clipped at this many times their typical size, which only a blow-up reaches.
_RETRIES = 3  # of an unstable cycle, each with a quarter of the step size; after that it would barely move


class CyclicalSettings(BatchSettings, KeptDraws):
    chains: Integer = Field(4, ge=2, description="chains, each started from its own draw of the prior")
    steps: Count = Field(40_000, ge=100, description="steps in each chain")
    cycles: Count = Field(8, ge=2, description="equal parts of a chain; the first quarter of them is warm-up")
    cyclical: bool = Field(True, description="whether the step size falls to zero over each, or is constant")
    step_size: Positive = Field(
        0.2, description="the largest step, relative to the curvature and the gradients' noise"
    )
    preconditioned: bool = Field(True, description="scale each weight's step by its Fisher information")
    draws: Integer = Field(500, ge=8, description="about how many draws are kept from each chain")


class StepScale(NamedTuple):
    size: Array  # the setting `step_size`
    share: Array  # of that, at this point of the cycle
    curvature: Array  # the largest eigenvalue of the preconditioned Hessian
    noise: float  # the variance of a minibatch's gradient, as a multiple of the curvature


Gradient = Callable[[Vector], Vector]
State = tuple[Vector, Vector]  # the position and the momentum
Dynamics = Callable[[Gradient, State, StepScale, PRNGKeyArray], State]


def run_cycles(
    dynamics: Dynamics, model: Model, data: Data, key: PRNGKeyArray, settings: CyclicalSettings, title: str
) -> WeightDraws:
    """Draws come from the second half of each cycle. The preconditioner changes only between cycles."""
    density, rng = Density(model, len(data.y)), numpy_generator(key)
    size, warmup = batch_size(model, density.rows, settings.batch_size), math.ceil(settings.cycles / 4)
    noise = 0.0 if size == density.rows else density.rows / size / model.temperature
    half = max(min(settings.draws // (settings.cycles - warmup), settings.steps // settings.cycles // 2), 4)
    gap = max(settings.steps // (2 * half * settings.cycles), 1)

    def cycle(vector: Vector, x: Array, y: Array, seed: Array, step_size: Array) -> tuple[Array, ...]:
        scale_key, momentum_key, step_key, rescale_key = jax.random.split(quick_key(seed), 4)
        scale, curvature = precondition(density, vector, x, y, scale_key, diagonal=settings.preconditioned)
        limit = _CLIP * jnp.sqrt((1 + noise) * (density.size + curvature))

        def step(index: Array, state: State) -> State:
            batch_key, noise_key = jax.random.split(jax.random.fold_in(step_key, index))

            def gradient(position: Vector) -> Vector:
                value = scale * jax.grad(density)(scale * position, *minibatch(batch_key, x, y, size))
                return value * jnp.minimum(1, limit / jnp.linalg.norm(value))

            share = jnp.cos(jnp.pi * index / (4 * half * gap)) ** 2 if settings.cyclical else jnp.ones(())
            return dynamics(gradient, state, StepScale(step_size, share, curvature, noise), noise_key)

        def draw(state: State, index: Array) -> Any:
            position, momentum = jax.lax.fori_loop(index * gap, (index + 1) * gap, step, state)
            vector = rescale(density, scale * position, jax.random.fold_in(rescale_key, index))
            return (vector / scale, momentum), (vector, momentum @ momentum)

        start = (vector / scale, jax.random.normal(momentum_key, vector.shape))
        vectors, squares = jax.lax.scan(draw, start, jnp.arange(2 * half))[1]
        batch = minibatch(scale_key, x, y, 4 * size)
        logdensity = jax.lax.map(lambda vector: density(vector, *batch), vectors[half:])
        return vectors[half:], logdensity, squares.max() < 3 * density.size + 50  # It should be χ².

    with chain_pool(settings.chains, title, settings.cycles, double=model.needs_double_precision) as pool:
        positions = fitted_starts(density, data, key, pool)
        rows = jax.device_put((data.x, data.y))
        done, positions, rng, kept = checkpoints.restore("cycles", (0, positions, rng, GrowingList()))
        for number in range(done, settings.cycles):
            arguments = [(vector, *rows, np.int32(rng.integers(2**31))) for vector in positions]
            vectors, logdensity = _stably(pool, cycle, arguments, settings.step_size, title)
            positions = list(vectors[:, -1])
            kept += [[vectors, logdensity]] if number >= warmup else []
            checkpoints.save("cycles", (number + 1, positions, rng, kept))
            pool.update(number + 1)
        vectors, logdensity = join_draws(kept)
        sites = density.as_draws(vectors)
    info = {"biased": True, "batch_size": size, "threads": thread_count(settings.chains)}
    info |= Budget("steps", settings.steps).as_info()
    return WeightDraws(model=model, sites=sites, stats={"lp": logdensity}, info=info, notes=(_BIASED,))


def _stably(
    pool: ChainPool, cycle: Callable[..., Any], arguments: list[tuple[Any, ...]], step_size: float, title: str
) -> tuple[np.ndarray, np.ndarray]:
    """Run a cycle, and again with smaller steps if the momentum grows too large, as when the curvature rises.

    That also happens to a chain that falls from a poor start, so the last try need only be finite.
    """
    results: dict[int, tuple[Array, Array]] = {}
    for retry in range(_RETRIES + 1):
        left = [chain for chain in range(len(arguments)) if chain not in results]
        tried = pool.map(cycle, [(*arguments[chain], np.float32(step_size / 4**retry)) for chain in left])
        for chain, (vectors, logdensity, is_stable) in zip(left, tried, strict=True):
            if np.isfinite(logdensity).all() and (is_stable or retry == _RETRIES):
                results[chain] = vectors, logdensity
        if len(results) == len(arguments):
            return stack_chains([results[chain] for chain in sorted(results)])
    raise FitError(f"{title}: a chain blew up. Lower this backend's step_size.")
