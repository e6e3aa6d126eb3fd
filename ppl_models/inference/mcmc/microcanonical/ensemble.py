"""Several microcanonical chains on one model, each with a tuning of its own."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.errors import FitError
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.density import Density, Vector
from ppl_models.inference.mcmc.chains import EachChain, stack_chains
from ppl_models.inference.mcmc.microcanonical import kernels
from ppl_models.inference.mcmc.microcanonical.kernels import Outcome, Tuning
from ppl_models.inference.mcmc.rescaling import rescale
from ppl_models.inference.mcmc.sampling import STRETCH, Draws
from ppl_models.inference.mcmc.starts import fitted_starts
from ppl_models.models.model import Model
from ppl_models.models.network import Network
from ppl_models.predictors.weight_draws import WeightDraws

_ACCEPTANCE = 0.75
_LONGEST = 40


def evaluation_cost(model: Model, rows: int) -> float:
    """The work of one gradient: a fixed overhead, the integrator's on each weight, and the model's."""
    return 5e5 + 300 * model.weight_count + rows * model.work


@dataclass
class Ensemble:
    """The chains' positions and tunings, and a count of the gradients that each has taken."""

    density: Density
    data: Data
    positions: list[Any]
    mobility: np.ndarray
    steps: np.ndarray
    rng: np.random.Generator
    each_chain: EachChain
    on_progress: Callable[[int, str], None]
    energy_error: float | None = None
    length: int = 4
    evaluations: int = 0
    note: str = "warm-up"
    is_warm: bool = field(default=False, init=False)

    @classmethod
    def start(
        cls,
        model: Model,
        data: Data,
        key: PRNGKeyArray,
        chains: int,
        each_chain: EachChain,
        positions: list[Any] | None = None,
        **others: Any,
    ) -> Self:
        """With an `energy_error` to aim for, the chains are unadjusted once they are warm."""
        density = Density(model, len(data.y))
        data = replace(data, x=jax.device_put(data.x), y=jax.device_put(data.y))
        positions = positions or fitted_starts(density, data, key, chains, each_chain)
        tuning = (np.full((chains, density.size), 0.1), np.full(chains, 0.1))
        return cls(density, data, positions, *tuning, numpy_generator(key), each_chain, **others)

    def aim_at(self, model: Model) -> None:
        """Carry on from the same weights with a model that fixes the scales."""
        kept = slice(self.density.size - Density(model, 1).size, None)
        self.density, self.note = Density(model, self.density.rows), "warm-up"
        self.positions, self.mobility = [vector[kept] for vector in self.positions], self.mobility[:, kept]

    def cost(self, thinning: int) -> int:
        """Gradients in one stretch of one chain."""
        return STRETCH * thinning * (2 * self.length + 1)

    def warm_up(self, allowance: int) -> int:
        """Tune for about `allowance` gradients. Returns the transitions between draws.

        A softened Metropolis test lets the first trajectories take steps that no exact chain could, and so
        reach the posterior sooner. It is tightened to the exact one well before any draw is kept.
        """
        self.is_warm, longest = False, int(np.clip(allowance // (16 * STRETCH), 2, _LONGEST))
        stretches = max(allowance // (STRETCH * (2 * longest + 1)), 6)
        for index in range(stretches):
            left = 1 - (index + 1) / (stretches - 2)
            tolerance = (1 + np.sqrt(self.density.size)) ** np.clip(2 * left, 0, 1)
            outcome = self._run(1, 0.4 if left >= 0 else 0.15, tolerance)[1]
            if left >= 0:
                self._precondition(outcome.gradient)
            self.length = min(self._crossing_steps(), longest)
        if not np.isfinite(outcome.log_density).all():
            raise FitError(
                "The log density is not finite where the chains are. Check the model and the data."
            )
        self.is_warm = True
        for _ in range(0 if self.energy_error is None else 5):
            error = np.maximum(self._run(1)[1].energy_error.mean(axis=1), 1e-12)
            self.steps *= np.clip((self.energy_error / error) ** (1 / 8), 0.3, 1.5)
        return 1

    def draw(self, thinning: int) -> Draws:
        vectors, outcome = self._run(thinning)
        sites = self.density.as_draws(vectors)
        stats = {
            "lp": outcome.log_density,
            "diverging": outcome.diverging,
            "step_size": np.repeat(self.steps[:, None], STRETCH, axis=1),
        }
        unadjusted = self.energy_error is not None
        stats |= (
            {"energy_error": outcome.energy_error} if unadjusted else {"acceptance_rate": outcome.acceptance}
        )
        return Draws(
            sites, WeightDraws(model=self.density.model, sites=sites).draws_at(self.data.probes.x), stats
        )

    def info(self) -> dict[str, Any]:
        name = "adjusted MCLMC" if self.energy_error is None else "unadjusted MCLMC"
        return {"sampler": name, "step_size": float(np.median(self.steps)), "leapfrogs": self.length}

    def _crossing_steps(self) -> int:
        """Enough for a typical weight to cross its prior. Only a network's prior is known to have sd 1."""
        speed = self.steps[:, None] * (self.mobility if isinstance(self.density.model, Network) else 1)
        return max(math.ceil(1.5 * np.sqrt(self.density.size) / np.exp(np.log(speed).mean())), 2)

    def _precondition(self, gradients: np.ndarray) -> None:
        """Whiten the gradients, whose mean square is the posterior's mean curvature."""
        squares = np.nan_to_num(np.mean(gradients[:, 5:].astype(float) ** 2, axis=1), posinf=1e20)
        floor = 1.0 if isinstance(self.density.model, Network) else 1e-8
        mobility = np.maximum(squares, floor) ** -0.5
        mobility = np.sqrt(mobility * self.mobility)
        self.steps *= np.sqrt(np.sum(squares * self.mobility**2, 1) / np.sum(squares * mobility**2, 1))
        self.mobility = mobility

    def _run(self, thinning: int, gain: float = 0.0, tolerance: float = 1.0) -> tuple[np.ndarray, Any]:
        function = (
            _unadjusted_stretch if self.is_warm and self.energy_error is not None else _adjusted_stretch
        )
        tunings = [
            Tuning(*own, self.length, tolerance) for own in zip(self.mobility, self.steps, strict=True)
        ]
        arguments = [
            (self.density, vector, tuning, self.data.x, self.data.y, self.rng.integers(2**31), thinning, gain)
            for vector, tuning in zip(self.positions, tunings, strict=True)
        ]
        arguments = jax.tree.map(
            lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(np.asarray(leaf)), arguments
        )
        vectors, outcome, steps = stack_chains(self.each_chain(function, arguments))
        self.positions = list(vectors[:, -1])
        if gain:
            self.steps = np.exp(np.log(steps[:, -15:], dtype=float).mean(axis=1))
        self.evaluations += self.cost(thinning)
        self.on_progress(self.evaluations, self.note)
        return vectors, outcome


def _stretch(
    kernel: Any,
    density: Density,
    vector: Vector,
    tuning: Tuning,
    x: Array,
    y: Array,
    seed: Array,
    thinning: Array,
    gain: Array,
) -> tuple[Array, Outcome, Array]:
    def draw(carry: tuple[Vector, Array], key: PRNGKeyArray) -> Any:
        def transition(index: Array, carry: Any) -> Any:
            keys = jax.random.split(jax.random.fold_in(key, index))
            start, own = rescale(density, carry[0], keys[0]), tuning._replace(step=carry[1])
            vector, outcome = kernel(lambda vector: density(vector, x, y), start, own, keys[1])
            step = carry[1] * jnp.exp(gain * (outcome.acceptance - _ACCEPTANCE))
            return vector, jnp.minimum(step, np.sqrt(density.size)), outcome

        zero = jnp.zeros(())
        blank = Outcome(zero, jnp.zeros_like(vector), zero, jnp.zeros((), bool), zero)
        last, step, outcome = jax.lax.fori_loop(0, thinning, transition, (*carry, blank))
        return (last, step), (last, outcome, step)

    return jax.lax.scan(draw, (vector, tuning.step), jax.random.split(jax.random.key(seed), STRETCH))[1]


def _adjusted_stretch(*arguments: Any) -> Any:
    return _stretch(kernels.adjusted, *arguments)


def _unadjusted_stretch(*arguments: Any) -> Any:
    return _stretch(kernels.unadjusted, *arguments)
