"""Several chains on one collapsed posterior, advanced together a short stretch at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.mcmc.chains import EachChain, stack_chains
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian, normal_like
from ppl_models.inference.mcmc.collapsed.target import Position, Target
from ppl_models.inference.mcmc.sampling import STRETCH, Draws

Kernel = CrankNicolson | Hamiltonian


@dataclass
class Ensemble:
    """The chains' positions and step sizes, and a count of the evaluations that each has made.

    `probes` is how many of the target's are real.
    """

    target: Target
    positions: list[Position]
    rng: np.random.Generator
    each_chain: EachChain
    on_progress: Callable[[int, str], None]
    kernel: Kernel = field(default_factory=CrankNicolson)
    steps: np.ndarray = field(default_factory=lambda: np.ones(1))
    evaluations: int = 0
    note: str = ""
    probes: int | None = None

    def aim_at(self, target: Target) -> None:
        """Carry on from the same weights with a target that fixes more of the scales."""
        self.target, self.note = target, "warm-up"
        self.positions = [
            position._replace(scales={name: position.scales[name] for name in target.inferred})
            for position in self.positions
        ]

    def cost(self, thinning: int) -> int:
        """Evaluations of the likelihood or its gradient in one stretch of one chain."""
        each = self.kernel.cost(self.target) if isinstance(self.kernel, Hamiltonian) else 1
        return STRETCH * (thinning * each + 1)

    def draw(self, thinning: int) -> Draws:
        draws = self.advance(thinning)[0]
        return draws._replace(f=draws.f[..., : self.probes])

    def info(self) -> dict[str, Any]:
        leapfrogs = int(self.kernel.leapfrogs) if isinstance(self.kernel, Hamiltonian) else None
        name = "collapsed HMC" if leapfrogs else "collapsed pCN"
        return {"sampler": name, "step_size": float(self.steps[0]), "leapfrogs": leapfrogs}

    def advance(self, thinning: int, gain: float = 0.0, aim: float = 0.0) -> tuple[Draws, Any]:
        """Take a stretch of draws, `thinning` transitions apart; also return a force for each draw.

        With a `gain`, each chain's step size drifts towards the acceptance rate `aim`.
        """
        steps = np.broadcast_to(self.steps, len(self.positions))
        seeds = self.rng.integers(2**62, size=len(self.positions))
        arguments = [
            (
                self.target,
                self.kernel,
                position,
                step,
                seed,
                np.int64(thinning),
                np.float64(gain),
                np.float64(aim),
            )
            for position, step, seed in zip(self.positions, steps, seeds, strict=True)
        ]
        positions, next_steps, records = zip(*self.each_chain(_stretch, arguments), strict=True)
        self.positions, self.steps = list(positions), np.array(next_steps)
        self.evaluations += self.cost(thinning)
        self.on_progress(self.evaluations, self.note)
        return stack_chains(records)


def _stretch(
    target: Target,
    kernel: Kernel,
    position: Position,
    step: Array,
    seed: Array,
    thinning: Array,
    gain: Array,
    aim: Array,
) -> Any:
    def draw(carry: tuple[Position, Array], keys: PRNGKeyArray) -> Any:
        position, step = carry
        regression = target.regress(position)
        sites = target.complete(position, regression, normal_like(keys[0], regression.whitened_mean))

        def transition(index: Array, carry: Any) -> Any:
            state, step, acceptance, divergences, _ = carry
            state, outcome = kernel(target, state, step, jax.random.fold_in(keys[1], index))
            step = jnp.minimum(step * jnp.exp(gain * (outcome.acceptance - aim)), 1.2)
            return (
                state,
                step,
                acceptance + outcome.acceptance,
                divergences + outcome.diverging,
                outcome.force,
            )

        no_force = position if isinstance(kernel, Hamiltonian) else None
        state = kernel.start(position, regression.log_likelihood, keys[2])
        state, step, acceptance, divergences, force = jax.lax.fori_loop(
            0, thinning, transition, (state, step, 0.0, 0.0, no_force)
        )
        stats = {
            "lp": regression.log_likelihood + target.log_prior(position),
            "acceptance_rate": acceptance / thinning,
            "divergence_rate": divergences / thinning,
            "diverging": divergences > 0,
            "step_size": step,
        }
        kept = {name: value.astype(jnp.float32) for name, value in sites.items() if name not in target.fixed}
        f = target.architecture.outputs(sites, target.probes)[:, 0]
        return (state.position, step), (Draws(kept, f, stats), force)  # type: ignore[arg-type]

    keys = jax.random.split(jax.random.key(seed), (STRETCH, 3))
    (position, step), records = jax.lax.scan(draw, (position, step), keys)
    return position, step, records
