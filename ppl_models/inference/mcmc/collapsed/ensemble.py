"""Several chains on one collapsed posterior, advanced together a short stretch at a time."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc.chains import ChainPool, stack_chains
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.mcmc.collapsed.tails import redraw
from ppl_models.inference.mcmc.collapsed.target import Position, Tails, Target
from ppl_models.inference.mcmc.sampling import STRETCH, Chains, Draws
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key

Kernel = CrankNicolson | Hamiltonian


class Record(NamedTuple):
    """Of each draw. Only HMC gives a `gradient`."""

    sites: dict[str, Any]
    stats: dict[str, Any]
    gradient: Any


class Ensemble(Chains):
    """Chains that start from the prior. Their one kernel is not checkpointed, because warm-up rebuilds it."""

    state_names = (*Chains.state_names, "tails")

    def __init__(self, model: HasLayers, data: Data, key: PRNGKeyArray, pool: ChainPool) -> None:
        super().__init__(data, key, pool)
        self.model, self.target, self.step_sizes = model, Target.of(model, data), np.ones(1)
        self.positions = [self.target.start(self.rng) for _ in range(pool.chains)]
        self.tails = [self.target.tails] * pool.chains
        self.kernel: Kernel = CrankNicolson()

    def switch_to(self, model: Model) -> None:
        assert isinstance(model, HasLayers)
        self.model, self.target, self.note = model, Target.of(model, self.data), "warm-up"
        self.positions = [position.with_scales(self.target.moved) for position in self.positions]
        self.tails = [self.target.tails] * self.pool.chains

    def cost(self, thinning: int) -> int:
        if isinstance(self.kernel, Hamiltonian):
            return STRETCH * thinning * self.kernel.cost(self.target)
        return STRETCH * (thinning + 1)

    def draw(self, thinning: int) -> Draws:
        sites, stats, _ = self.advance(thinning)
        return Draws(sites, WeightDraws(model=self.model, sites=sites).draws_at(self.data.probes.x), stats)

    def info(self) -> dict[str, Any]:
        leapfrogs = int(self.kernel.leapfrogs) if isinstance(self.kernel, Hamiltonian) else None
        return {"sampler": self.kernel.name, "step_size": float(self.step_sizes[0]), "leapfrogs": leapfrogs}

    def advance(self, thinning: int, gain: float = 0.0, aim: float = 0.0) -> Record:
        """Take a stretch of draws, `thinning` transitions apart.

        With a `gain`, each chain's step size drifts towards the acceptance rate `aim`.
        """
        step_sizes = np.broadcast_to(self.step_sizes, len(self.positions))
        seeds = self.rng.integers(2**62, size=len(self.positions))
        shared = (self.target, self.kernel, np.int64(thinning), np.float64(gain), np.float64(aim))
        chains = zip(self.positions, self.tails, step_sizes, seeds, strict=True)
        results = self.pool.map(_stretch, [(*shared, *chain) for chain in chains])
        positions, tails, next_sizes, records = zip(*results, strict=True)
        self.positions, self.tails, self.step_sizes = list(positions), list(tails), np.array(next_sizes)
        self.evaluations += self.cost(thinning)
        self.pool.update(self.evaluations, self.note)
        return stack_chains(records)


def _stretch(
    target: Target,
    kernel: Kernel,
    thinning: Array,
    gain: Array,
    aim: Array,
    position: Position,
    tails: Tails | None,
    step_size: Array,
    seed: Array,
) -> tuple[Position, Tails | None, Array, Record]:
    def draw(carry: tuple[Position, Tails | None, Array], keys: PRNGKeyArray) -> Any:
        position, tails, step_size = carry
        given = target.given(tails)

        def transition(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state, step_size, accepted, diverged, _ = carry
            state, info = kernel(given, state, step_size, jax.random.fold_in(keys[1], index))
            step_size = jnp.minimum(step_size * jnp.exp(gain * (info.acceptance - aim)), 1.2)
            return state, step_size, accepted + info.acceptance, diverged + info.diverging, info

        first = (kernel.start(given, position, keys[2]), step_size, 0.0, 0.0, kernel.blank_info(position))
        state, step_size, accepted, diverged, last = jax.lax.fori_loop(0, thinning, transition, first)
        sites = given.complete(state.position, state.evaluation, keys[0])
        stats = {
            "lp": state.evaluation.log_likelihood + target.log_prior(state.position),
            "acceptance_rate": accepted / thinning,
            "divergence_rate": diverged / thinning,
            "diverging": diverged > 0,
            "step_size": step_size,
        }
        kept = {name: value.astype(jnp.float32) for name, value in sites.items() if name not in target.fixed}
        tails = tails and redraw(given, sites, keys[3])
        return (state.position, tails, step_size), Record(kept, stats | last.stats, last.gradient)

    keys = jax.random.split(quick_key(seed), (STRETCH, 4))
    last, records = jax.lax.scan(draw, (position, tails, step_size), keys)
    return *last, records
