"""Several chains on one collapsed posterior, advanced together a short stretch at a time."""

from itertools import pairwise
from typing import Any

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
from ppl_models.models.capabilities import HasLayers, regressed_outputs, whitened_outputs
from ppl_models.models.model import Model

Kernel = CrankNicolson | Hamiltonian


def evaluation_cost(model: HasLayers, rows: int) -> float:
    """The work of one evaluation: an overhead, the layers, the regressions, and the weights."""
    sizes, regressions = [fan_in + 1 for _, fan_in in model.layer_shapes], regressed_outputs(model)
    products = sum(a * b for a, b in pairwise([*sizes, 2 * (model.output_count - regressions)]))
    of_each_regression = rows * sizes[-1] ** 2 + 3 * sizes[-1] ** 3
    return (
        3e5
        + rows * (products + 60 * sum(sizes))
        + (regressions + 2 * whitened_outputs(model)) * of_each_regression
        + 100 * model.weight_count
    )


class Ensemble(Chains):
    """Chains that start from the prior. Their one kernel is not checkpointed, because warm-up rebuilds it."""

    state_names = (*Chains.state_names, "tails")

    def __init__(self, model: HasLayers, data: Data, key: PRNGKeyArray, pool: ChainPool) -> None:
        super().__init__(data, key, pool)
        self.target, self.step_sizes = Target.of(model, data), np.ones(1)
        self.positions = [self.target.start(self.rng) for _ in range(pool.chains)]
        self.tails = [self.target.tails] * pool.chains
        self.kernel: Kernel = CrankNicolson()

    def switch_to(self, model: Model) -> None:
        assert isinstance(model, HasLayers)
        self.target, self.note = Target.of(model, self.data), "warm-up"
        self.positions = [position.with_scales(self.target.moved) for position in self.positions]
        self.tails = [self.target.tails] * self.pool.chains

    def cost(self, thinning: int) -> int:
        each = self.kernel.cost(self.target) if isinstance(self.kernel, Hamiltonian) else 1
        return STRETCH * (thinning * each + 1)

    def draw(self, thinning: int) -> Draws:
        draws: Any = self.advance(thinning)[0]
        probes = {
            name: np.concatenate(values)[:, : len(self.data.probes.x)] for name, values in draws.f.items()
        }
        f = self.target.architecture.family.mixture(np.zeros(1), probes).location
        return draws._replace(f=f.reshape(-1, STRETCH, *f.shape[1:]))

    def info(self) -> dict[str, Any]:
        leapfrogs = int(self.kernel.leapfrogs) if isinstance(self.kernel, Hamiltonian) else None
        name = "collapsed HMC" if leapfrogs else "collapsed pCN"
        return {"sampler": name, "step_size": float(self.step_sizes[0]), "leapfrogs": leapfrogs}

    def advance(self, thinning: int, gain: float = 0.0, aim: float = 0.0) -> tuple[Draws, Position]:
        """Take a stretch of draws, `thinning` transitions apart. HMC also gives a gradient for each draw.

        In place of `f`, the draws hold the likelihood's parameters at the padded probes. With a `gain`, each
        chain's step size drifts towards the acceptance rate `aim`.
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
) -> tuple[Position, Tails | None, Array, tuple[Draws, Position | None]]:
    model, rows = target.architecture, len(target.x)

    def draw(carry: tuple[Position, Tails | None, Array], keys: PRNGKeyArray) -> Any:
        position, tails, step_size = carry
        evaluation = target.given(tails).evaluate(position)
        sites = target.given(tails).complete(position, evaluation, keys[0])
        x = jnp.concatenate([target.x, target.probes]) if tails else target.probes
        parameters = model.parameters(model.outputs(sites, x), sites, x)
        lp = evaluation.log_likelihood + target.log_prior(position)
        if tails:
            residuals = (target.y - parameters["location"][:rows]) / parameters["scale"][:rows]
            tails = redraw(target.given(tails), residuals.reshape(rows, -1).T, keys[3])
            evaluation = target.given(tails).evaluate(position)

        def transition(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state, step_size, accepted, diverged, _ = carry
            state, info = kernel(target.given(tails), state, step_size, jax.random.fold_in(keys[1], index))
            step_size = jnp.minimum(step_size * jnp.exp(gain * (info.acceptance - aim)), 1.2)
            return state, step_size, accepted + info.acceptance, diverged + info.diverging, info.gradient

        state = kernel.start(position, evaluation.log_likelihood, keys[2])
        first = (state, step_size, 0.0, 0.0, position if isinstance(kernel, Hamiltonian) else None)
        state, step_size, accepted, diverged, gradient = jax.lax.fori_loop(0, thinning, transition, first)
        stats = {
            "lp": lp,
            "acceptance_rate": accepted / thinning,
            "divergence_rate": diverged / thinning,
            "diverging": diverged > 0,
            "step_size": step_size,
        }
        kept = {name: value.astype(jnp.float32) for name, value in sites.items() if name not in target.fixed}
        f = {name: values[-len(target.probes) :] for name, values in parameters.items()}
        return (state.position, tails, step_size), (Draws(kept, f, stats), gradient)  # type: ignore[arg-type]

    keys = jax.random.split(jax.random.key(seed), (STRETCH, 4))
    last, records = jax.lax.scan(draw, (position, tails, step_size), keys)
    return *last, records
