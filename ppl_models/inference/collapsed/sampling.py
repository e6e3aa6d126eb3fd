"""Drawing from tuned chains until their function values have converged."""

import jax
import numpy as np

from ppl_models.diagnostics.convergence import Mixing, mixing_by_region
from ppl_models.inference.chains import join_draws
from ppl_models.inference.collapsed.ensemble import STRETCH, Draws, Ensemble
from ppl_models.inference.collapsed.warmup import warm_up

_FIRST_LOOK = 150


class Sampling:
    """Warms the chains up on their present target, then collects between `draws` and twice that from each."""

    def __init__(self, chains: Ensemble, region: np.ndarray, draws: int, warmup_allowance: int) -> None:
        self.chains, self.region, self.fewest = chains, region, draws
        self.thinning = warm_up(chains, warmup_allowance)
        self.start = chains.evaluations
        self.stretches: list[Draws] = []
        self.mixing = Mixing(np.inf, 0, 0, 1.01)

    @property
    def draws(self) -> Draws:
        return join_draws(self.stretches)

    @property
    def projected(self) -> float:
        """The count of evaluations at which the chains would converge, if they go on mixing as they have."""
        return self.start + (self.chains.evaluations - self.start) * self.mixing.shortfall

    def run(self, until: float, give_up_beyond: float = np.inf) -> bool:
        """Go on to convergence or to `until` evaluations, and say whether they converged."""
        chains, look_at = self.chains, 0.0
        first_look = self.fewest if np.isinf(give_up_beyond) else min(_FIRST_LOOK, self.fewest)
        while True:
            self._extend()
            kept, out_of_budget = (
                len(self.stretches) * STRETCH,
                chains.evaluations + chains.cost(self.thinning) > until,
            )
            if out_of_budget or (kept >= first_look and chains.evaluations >= look_at):
                f = np.concatenate([stretch.f for stretch in self.stretches], axis=1)
                self.mixing = Mixing.worst(list(mixing_by_region(f, self.region).values()))
                chains.note = f"R-hat {self.mixing.r_hat:.3f}, ESS {self.mixing.ess_bulk:.0f}"
                finished = self.mixing.converged and kept >= self.fewest
                if out_of_budget or finished or self.projected > give_up_beyond:
                    return self.mixing.converged
                growth = max(np.clip(self.mixing.shortfall, 1.2, 2.0), self.fewest / kept)
                look_at = self.start + (chains.evaluations - self.start) * growth - 1

    def _extend(self) -> None:
        """Add a stretch. When the store is full, keep every other draw and double the gap between draws."""
        if len(self.stretches) * STRETCH >= 2 * self.fewest and len(self.stretches) % 2 == 0:
            pairs = zip(self.stretches[::2], self.stretches[1::2], strict=True)
            self.stretches = [
                jax.tree.map(lambda leaf: leaf[:, ::2].copy(), join_draws(pair)) for pair in pairs
            ]
            self.thinning *= 2
        self.stretches.append(self.chains.advance(self.thinning)[0])
