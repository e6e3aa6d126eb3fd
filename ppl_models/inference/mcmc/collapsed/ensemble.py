"""Several chains on one collapsed posterior, advanced together a short stretch at a time."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc.chains import ChainPool, stack_chains
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian, normal_like
from ppl_models.inference.mcmc.collapsed.target import Position, Target
from ppl_models.inference.mcmc.sampling import STRETCH, Chains, Draws
from ppl_models.models.capabilities import HasLayers, has_gaussian_last_layer
from ppl_models.models.model import Model

Kernel = CrankNicolson | Hamiltonian


def evaluation_cost(model: HasLayers, rows: int) -> float:
    """The work of one evaluation: an overhead, the layers and Gram matrix, its factor, and the weights."""
    sizes = [fan_in + 1 for _, fan_in in model.layer_shapes]
    products = sum(a * b for a, b in pairwise(sizes)) + sizes[-1] ** 2
    return 3e5 + rows * (products + 60 * sum(sizes)) + 3 * sizes[-1] ** 3 + 100 * model.weight_count


class Ensemble(Chains):
    """Chains that start from the prior. Their one kernel is not checkpointed, because warm-up rebuilds it."""

    def __init__(self, model: HasLayers, data: Data, key: PRNGKeyArray, pool: ChainPool) -> None:
        super().__init__(data, key, pool)
        self.target, self.step_sizes = Target.of(model, data), np.ones(1)
        self.positions = [self.target.start(self.rng) for _ in range(pool.chains)]
        self.kernel: Kernel = CrankNicolson()

    def switch_to(self, model: Model) -> None:
        assert has_gaussian_last_layer(model)
        self.target, self.note = Target.of(model, self.data), "warm-up"
        self.positions = [position.with_scales(model.inferred) for position in self.positions]

    def cost(self, thinning: int) -> int:
        each = self.kernel.cost(self.target) if isinstance(self.kernel, Hamiltonian) else 1
        return STRETCH * (thinning * each + 1)

    def draw(self, thinning: int) -> Draws:
        draws = self.advance(thinning)[0]
        return draws._replace(f=draws.f[..., : len(self.data.probes.x)])  # The target pads the probes.

    def info(self) -> dict[str, Any]:
        leapfrogs = int(self.kernel.leapfrogs) if isinstance(self.kernel, Hamiltonian) else None
        name = "collapsed HMC" if leapfrogs else "collapsed pCN"
        return {"sampler": name, "step_size": float(self.step_sizes[0]), "leapfrogs": leapfrogs}

    def advance(self, thinning: int, gain: float = 0.0, aim: float = 0.0) -> tuple[Draws, Position]:
        """Take a stretch of draws, `thinning` transitions apart. HMC also gives a gradient for each draw.

        With a `gain`, each chain's step size drifts towards the acceptance rate `aim`.
        """
        step_sizes = np.broadcast_to(self.step_sizes, len(self.positions))
        seeds = self.rng.integers(2**62, size=len(self.positions))
        shared = (self.target, self.kernel, np.int64(thinning), np.float64(gain), np.float64(aim))
        arguments = [(*shared, *chain) for chain in zip(self.positions, step_sizes, seeds, strict=True)]
        positions, next_sizes, records = zip(*self.pool.map(_stretch, arguments), strict=True)
        self.positions, self.step_sizes = list(positions), np.array(next_sizes)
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
    step_size: Array,
    seed: Array,
) -> tuple[Position, Array, tuple[Draws, Position | None]]:
    def draw(carry: tuple[Position, Array], keys: PRNGKeyArray) -> Any:
        position, step_size = carry
        regression = target.regress(position)
        sites = target.complete(position, regression, normal_like(keys[0], regression.whitened_mean))

        def transition(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state, step_size, accepted, diverged, _ = carry
            state, info = kernel(target, state, step_size, jax.random.fold_in(keys[1], index))
            step_size = jnp.minimum(step_size * jnp.exp(gain * (info.acceptance - aim)), 1.2)
            return state, step_size, accepted + info.acceptance, diverged + info.diverging, info.gradient

        state = kernel.start(position, regression.log_likelihood, keys[2])
        first = (state, step_size, 0.0, 0.0, position if isinstance(kernel, Hamiltonian) else None)
        state, step_size, accepted, diverged, gradient = jax.lax.fori_loop(0, thinning, transition, first)
        stats = {
            "lp": regression.log_likelihood + target.log_prior(position),
            "acceptance_rate": accepted / thinning,
            "divergence_rate": diverged / thinning,
            "diverging": diverged > 0,
            "step_size": step_size,
        }
        kept = {name: value.astype(jnp.float32) for name, value in sites.items() if name not in target.fixed}
        f = target.architecture.outputs(sites, target.probes)[:, 0]
        return (state.position, step_size), (Draws(kept, f, stats), gradient)  # type: ignore[arg-type]

    keys = jax.random.split(jax.random.key(seed), (STRETCH, 3))
    (position, step_size), records = jax.lax.scan(draw, (position, step_size), keys)
    return position, step_size, records
