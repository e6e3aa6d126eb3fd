"""Several microcanonical chains on one model, each tuned by itself."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, PRNGKeyArray

from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import ChainPool, Rows, stack_chains
from ppl_models.inference.mcmc.microcanonical import kernels
from ppl_models.inference.mcmc.microcanonical.kernels import Info, Tuning
from ppl_models.inference.mcmc.rescaling import rescale
from ppl_models.inference.mcmc.sampling import STRETCH, Chains, Draws
from ppl_models.inference.mcmc.starts import fitted_starts
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.flat import Vector
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key

_ACCEPTANCE = 0.75  # that warm-up aims for; a higher one takes shorter steps, and diverges less
_MOST_LEAPFROGS = 40  # Longer trajectories decorrelate more, but leave fewer transitions in the budget.


def evaluation_cost(model: Model, rows: int) -> float:
    """The work of one gradient: a fixed overhead, the integrator's on each weight, and the model's."""
    return 5e5 + 300 * model.weight_count + rows * model.work


class Ensemble(Chains):
    """Chains that start where Adam leaves them."""

    state_names = (*Chains.state_names, "inverse_mass_sqrt", "leapfrogs")

    def __init__(self, model: Model, data: Data, key: PRNGKeyArray, pool: ChainPool) -> None:
        super().__init__(data, key, pool)
        self.density, self.rows = Density(model, len(data.y)), jax.device_put((data.x, data.y))
        self.positions = fitted_starts(self.density, data, key, pool)
        self.inverse_mass_sqrt = np.full((pool.chains, self.density.size), 0.1)
        self.step_sizes, self.leapfrogs, self.is_adjusted = np.full(pool.chains, 0.1), 4, True

    def switch_to(self, model: Model) -> None:
        density = Density(model, self.density.rows)
        kept = slice(self.density.size - density.size, None)
        self.density, self.inverse_mass_sqrt = density, self.inverse_mass_sqrt[:, kept]
        self.positions, self.note = [vector[kept] for vector in self.positions], "warm-up"

    def cost(self, thinning: int) -> int:
        return STRETCH * thinning * (2 * self.leapfrogs + 1)

    def warm_up(self, allowance: int) -> int:
        """Tune for about `allowance` gradients. Returns the transitions between draws.

        A softened Metropolis test lets the first trajectories take steps that no exact chain could, and so
        reach the posterior sooner. It is tightened to the exact one well before any draw is kept.
        """
        longest = int(np.clip(allowance // (16 * STRETCH), 2, _MOST_LEAPFROGS))
        stretches = max(allowance // (STRETCH * (2 * longest + 1)), 6)
        for index in self.remaining("warm-up", stretches):
            left = 1 - (index + 1) / (stretches - 2)
            softening = (1 + np.sqrt(self.density.size)) ** np.clip(2 * left, 0, 1)
            _, info = self._advance(1, 0.4 if left >= 0 else 0.15, softening)
            if left >= 0:
                self._adapt_mass(np.asarray(info.logdensity_grad))
            self.leapfrogs = min(self._leapfrogs_to_cross_prior(), longest)
            if index == stretches - 1 and not np.isfinite(info.logdensity).all():
                raise FitError(
                    "The log density is not finite where the chains are. Check the model and the data."
                )
        return 1

    def drop_metropolis_test(self, energy_error: float) -> None:
        """After warm-up, go on unadjusted, with step sizes that give this `energy_error`."""
        self.is_adjusted = False
        for _ in self.remaining("tuning the energy error", 5):
            error = np.maximum(self._advance(1)[1].energy_error.mean(axis=1), 1e-12)
            self.step_sizes *= np.clip((energy_error / error) ** (1 / 8), 0.3, 1.5)

    def draw(self, thinning: int) -> Draws:
        vectors, info = self._advance(thinning)
        sites = self.density.as_draws(vectors)
        stats: dict[str, Any] = {
            "lp": info.logdensity,
            "diverging": info.diverging,
            "step_size": np.repeat(self.step_sizes[:, None], STRETCH, axis=1),
        }
        name = "acceptance_rate" if self.is_adjusted else "energy_error"
        f = WeightDraws(model=self.density.model, sites=sites).draws_at(self.data.probes.x)
        return Draws(sites, f, stats | {name: getattr(info, name)})

    def info(self) -> dict[str, Any]:
        name = "adjusted MCLMC" if self.is_adjusted else "unadjusted MCLMC"
        return {"sampler": name, "step_size": float(np.median(self.step_sizes)), "leapfrogs": self.leapfrogs}

    def _leapfrogs_to_cross_prior(self) -> int:
        """For a typical weight. Only under prior scales is each weight's prior sd known to be 1."""
        is_standard = isinstance(self.density.model, HasPriorScales)
        speed = self.step_sizes[:, None] * (self.inverse_mass_sqrt if is_standard else 1)
        return max(math.ceil(1.5 * np.sqrt(self.density.size) / np.exp(np.log(speed).mean())), 2)

    def _adapt_mass(self, gradients: np.ndarray) -> None:
        """Move halfway to whitening the gradients, whose mean square is the posterior's mean curvature."""
        squares = np.nan_to_num(np.mean(gradients[:, 5:].astype(float) ** 2, axis=1), posinf=1e20)
        floor = 1.0 if isinstance(self.density.model, HasPriorScales) else 1e-8
        old = self.inverse_mass_sqrt
        self.inverse_mass_sqrt = new = np.sqrt(np.maximum(squares, floor) ** -0.5 * old)
        self.step_sizes *= np.sqrt(np.sum(squares * old**2, 1) / np.sum(squares * new**2, 1))

    def _advance(self, thinning: int, gain: float = 0.0, softening: float = 1.0) -> tuple[np.ndarray, Info]:
        """Take a stretch. With a `gain`, the step sizes drift towards `_ACCEPTANCE`."""
        kernel = Partial(kernels.adjusted if self.is_adjusted else kernels.unadjusted)
        shared, arguments = (kernel, self.density, self.rows, np.asarray(thinning), np.asarray(gain)), []
        common = np.asarray(self.leapfrogs), np.asarray(softening)
        for vector, root, step in zip(self.positions, self.inverse_mass_sqrt, self.step_sizes, strict=True):
            arguments.append((*shared, vector, Tuning(root, step, *common), self.rng.integers(2**31)))
        vectors, info, step_sizes = stack_chains(self.pool.map(_stretch, arguments))
        self.positions = list(vectors[:, -1])
        if gain:
            self.step_sizes = np.exp(np.log(step_sizes[:, -15:], dtype=float).mean(axis=1))
        self.evaluations += self.cost(thinning)
        self.pool.update(self.evaluations, self.note)
        return vectors, info


def _stretch(
    kernel: Callable[..., tuple[Vector, Info]],
    density: Density,
    rows: Rows,
    thinning: Array,
    gain: Array,
    vector: Vector,
    tuning: Tuning,
    seed: Array,
) -> tuple[Array, Info, Array]:
    def draw(carry: tuple[Vector, Any], key: PRNGKeyArray) -> Any:
        def transition(index: Array, carry: tuple[Vector, Array, Info]) -> tuple[Vector, Array, Info]:
            keys = jax.random.split(jax.random.fold_in(key, index))
            start, current = rescale(density, carry[0], keys[0]), tuning._replace(step_size=carry[1])
            vector, info = kernel(lambda vector: density(vector, *rows), start, current, keys[1])
            step_size = carry[1] * jnp.exp(gain * (info.acceptance_rate - _ACCEPTANCE))
            return vector, jnp.minimum(step_size, np.sqrt(density.size)), info

        zero = jnp.zeros(())
        blank = Info(zero, jnp.zeros_like(vector), zero, jnp.zeros((), bool), zero)
        last, step_size, info = jax.lax.fori_loop(0, thinning, transition, (*carry, blank))
        return (last, step_size), (last, info, step_size)

    return jax.lax.scan(draw, (vector, tuning.step_size), jax.random.split(quick_key(seed), STRETCH))[1]
