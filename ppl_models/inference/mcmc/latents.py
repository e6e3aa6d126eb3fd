"""Markov chains on the latents of many tasks, by code that is compiled once for all of them.

The mass matrix stays the identity. That is the prior's covariance, and so the posterior's in all but the few
directions that the data constrain, which a short warm-up could not improve on.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import HMC, NUTS

from ppl_models.budget import Budget
from ppl_models.inference.latent import Inferred, Latent
from ppl_models.inference.mcmc.chains import chain_pool, join_draws, stack_chains
from ppl_models.inference.mcmc.hamiltonian import ChainSettings, jittered, statistics
from ppl_models.inference.mcmc.microcanonical import kernels
from ppl_models.inference.mcmc.sampling import SamplingSettings

_STRETCH = 25  # transitions in one compiled call, between which the progress bar moves
_ISOKINETIC_STEPS = 16  # in a trajectory, of two gradients each
_ACCEPTANCE = 0.8


@dataclass(frozen=True)
class Sampler(ABC):
    """Each of so many `chains` takes `warmup` transitions and then `draws`."""

    chains: int
    warmup: int
    draws: int

    @abstractmethod
    def start(self, latent: Latent, position: Array, key: PRNGKeyArray) -> Any: ...

    @abstractmethod
    def step(self, latent: Latent, state: Any) -> tuple[Any, Array, dict[str, Array]]:
        """The next state, its position and its statistics."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class Hamiltonian(Sampler):
    """NumPyro's NUTS or, given a number of `leapfrogs`, its HMC."""

    step_size: float
    target_accept: float
    max_tree_depth: int = 10
    leapfrogs: int | None = None

    def start(self, latent: Latent, position: Array, key: PRNGKeyArray) -> Any:
        return self._kernel(latent).init(key, self.warmup, position, (), {})

    def step(self, latent: Latent, state: Any) -> tuple[Any, Array, dict[str, Array]]:
        kernel = self._kernel(latent)
        kernel.init(state.rng_key, self.warmup, state.z, (), {})  # A kernel sets itself up there.
        state = jittered(kernel, state, (), self.warmup) if self.leapfrogs else kernel.sample(state, (), {})
        return state, state.z, statistics(state)

    def _kernel(self, latent: Latent) -> HMC:
        common: dict[str, Any] = {"step_size": self.step_size, "target_accept_prob": self.target_accept}
        common |= {"potential_fn": lambda z: -latent.log_density(z), "adapt_mass_matrix": False}
        if self.leapfrogs:
            return HMC(num_steps=self.leapfrogs, trajectory_length=None, **common)
        return NUTS(max_tree_depth=self.max_tree_depth, **common)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Microcanonical(Sampler):
    """Its step is tuned to an acceptance rate or, with no Metropolis test, to an `energy_error`."""

    energy_error: float | None

    def start(self, latent: Latent, position: Array, key: PRNGKeyArray) -> Any:
        return position, jnp.float32(0.02 * position.size**0.5), jnp.int32(0), key

    def step(self, latent: Latent, state: Any) -> tuple[Any, Array, dict[str, Array]]:
        position, step_size, count, key = state
        tuning = kernels.Tuning(jnp.ones_like(position), step_size, _ISOKINETIC_STEPS, 1.0)
        kernel = kernels.unadjusted if self.energy_error else kernels.adjusted
        position, info = kernel(latent.log_density, position, tuning, jax.random.fold_in(key, count))
        if self.energy_error:  # The error grows as the sixth power of the step.
            excess = jnp.clip(jnp.log(self.energy_error / info.energy_error) / 6, -1, 1)
        else:
            excess = info.acceptance_rate - _ACCEPTANCE
        tuned = step_size * jnp.exp((count < self.warmup) * excess / jnp.sqrt(1 + count / 10))
        longest = np.pi * position.size**0.5 / _ISOKINETIC_STEPS  # Further on, a trajectory turns back.
        stats = {"lp": info.logdensity, "diverging": info.diverging, "acceptance_rate": info.acceptance_rate}
        return (position, jnp.minimum(tuned, longest), count + 1, key), position, stats


def by_hamiltonian(
    latents: Sequence[Latent], seeds: Sequence[int], settings: ChainSettings
) -> list[Inferred]:
    sampler = Hamiltonian(**settings.model_dump(exclude={"collapse"}))
    return _sample(sampler, latents, seeds, Budget("draws", settings.draws).as_info())


def by_microcanonical(
    latents: Sequence[Latent], seeds: Sequence[int], settings: SamplingSettings
) -> list[Inferred]:
    """A quarter of the evaluations go to warm-up, and the rest to at most `draws`."""
    given = settings.model_dump()
    transitions = max(given["max_evaluations"] // (2 * _ISOKINETIC_STEPS), 8)
    warmup, error = transitions // 4, None if given.get("adjusted", True) else given["energy_error"]
    sampler = Microcanonical(settings.chains, warmup, transitions - warmup, error)
    info = Budget("max_evaluations", given["max_evaluations"]).as_info() | {"biased": bool(error)}
    return _sample(sampler, latents, seeds, info, -(-sampler.draws // settings.draws))


def _sample(
    sampler: Sampler, latents: Sequence[Latent], seeds: Sequence[int], info: dict[str, Any], thinning: int = 1
) -> list[Inferred]:
    total, chains, stretches = sampler.warmup + sampler.draws, range(sampler.chains), []
    each = [(latent, seed, chain) for latent, seed in zip(latents, seeds, strict=True) for chain in chains]
    with chain_pool(len(each), f"Sampling {len(latents):,} latent(s)", total, double=False) as pool:
        states = pool.map(_start, [(sampler, *arguments) for arguments in each])
        for done in range(0, total, _STRETCH):
            calls = [(sampler, latent, state) for (latent, *_), state in zip(each, states, strict=True)]
            states, records = map(list, zip(*pool.map(_advance, calls), strict=True))
            numbers = done - sampler.warmup + np.arange(_STRETCH)
            kept = (numbers >= 0) & (numbers < sampler.draws) & (numbers % thinning == 0)
            stretches.append(jax.tree.map(lambda leaf, kept=kept: leaf[:, kept], stack_chains(records)))
            pool.update(done + _STRETCH, "warm-up" if done < sampler.warmup else "sampling")
    positions, stats = join_draws(stretches)
    positions = positions.reshape(*positions.shape[:2], *latents[0].location.shape[1:])
    return [
        Inferred(positions[rows], {name: values[rows] for name, values in stats.items()}, (), info)
        for rows in (slice(start, start + sampler.chains) for start in range(0, len(each), sampler.chains))
    ]


def _start(sampler: Sampler, latent: Latent, seed: Array, chain: Array) -> Any:
    """From a draw of the first guess."""
    position_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), chain))
    position = latent.location + latent.scale * jax.random.normal(position_key, latent.location.shape)
    return sampler.start(latent, position.ravel(), key)


def _advance(sampler: Sampler, latent: Latent, state: Any) -> Any:
    def step(state: Any, _: None) -> Any:
        state, position, stats = sampler.step(latent, state)
        return state, [position, stats]

    return jax.lax.scan(step, state, length=_STRETCH)
