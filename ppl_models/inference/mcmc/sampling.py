"""Drawing from tuned chains until their function values have converged."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from pydantic import Field

from ppl_models.budget import Budget
from ppl_models.diagnostics.convergence import Mixing, divergence_faults, divergence_rates, mixing_by_region
from ppl_models.inference.backend import KeptDraws
from ppl_models.inference.mcmc.chains import join_draws
from ppl_models.settings import Integer

STRETCH = 25

_FIRST_LOOK = 150
# So many divergences often fail the check later, when starting again with shorter steps would cost more.
_OMINOUS_RATE = 0.015
_SHORTER, _MOST_RESTARTS = 0.75, 5
_CHEAP_SHARE = 0.1  # Within this share of the cap, the store is filled even if fewer draws would converge.


class SamplingSettings(KeptDraws):
    chains: Integer = Field(4, ge=2, description="chains, each started from its own draw of the prior")
    draws: Integer = Field(
        1000, ge=2 * STRETCH, description="draws kept from each chain; longer ones are thinned"
    )


class Draws(NamedTuple):
    """Every array is chains × draws × its own shape."""

    sites: dict[str, np.ndarray]
    f: np.ndarray
    stats: dict[str, np.ndarray]


class Chains(Protocol):
    """Markov chains that advance together, `STRETCH` draws at a time and `thinning` transitions apart."""

    evaluations: int
    note: str
    steps: np.ndarray

    def cost(self, thinning: int) -> int: ...

    def draw(self, thinning: int) -> Draws: ...

    def info(self) -> dict[str, Any]: ...


class Sampling:
    """Keeps at most `draws` from each of some chains that have been warmed up."""

    def __init__(self, chains: Chains, thinning: int, region: np.ndarray, draws: int, cap: int) -> None:
        self.chains, self.thinning, self.region, self.most, self.cap = chains, thinning, region, draws, cap
        self.start, self.restarts = chains.evaluations, 0
        self.stretches: list[Draws] = []
        self.mixing = Mixing(np.inf, 0, 0, 1.01)

    @property
    def draws(self) -> Draws:
        return join_draws(self.stretches)

    @property
    def projected(self) -> float:
        """The count of evaluations at which the chains would converge, if they go on mixing as they have."""
        return self.start + (self.chains.evaluations - self.start) * self.mixing.shortfall

    def info(self) -> dict[str, Any]:
        budget = Budget("max_evaluations", self.chains.evaluations, self.start, self.cap)
        return self.chains.info() | budget.as_info()

    def run(self, until: float, give_up_beyond: float = np.inf) -> bool:
        """Go on to convergence or to `until` evaluations, and say whether they converged."""
        chains = self.chains
        stretch = chains.cost(self.thinning)
        filled = min(self.start + stretch * (self.most // STRETCH), _CHEAP_SHARE * self.cap)
        look_at = max(filled, self.start + stretch * min(_FIRST_LOOK, self.most) // STRETCH)
        while True:
            self._extend()
            out_of_budget = chains.evaluations + chains.cost(self.thinning) > until
            if out_of_budget or chains.evaluations >= look_at:
                self._judge()
                if self._needs_shorter_steps():  # Stan's remedy. The draws so far count as warm-up.
                    until = min(until + chains.evaluations - self.start, max(until, self.cap))
                    chains.steps = _SHORTER * chains.steps
                    self.stretches, self.start, self.restarts = [], chains.evaluations, self.restarts + 1
                    return self.run(until, give_up_beyond)
                if out_of_budget or self.mixing.converged or self.projected > give_up_beyond:
                    return self.mixing.converged
                look_at = self.start + (chains.evaluations - self.start) * np.clip(
                    self.mixing.shortfall, 1.2, 1.7
                )

    def extend_warmup(self) -> None:
        """Count the first third of the draws as warm-up, whatever they hold."""
        dropped = len(self.stretches) // 3
        self.start += (self.chains.evaluations - self.start) * dropped // len(self.stretches)
        self.stretches = self.stretches[dropped:]
        self._judge()

    def _needs_shorter_steps(self) -> bool:
        """Whether divergences could fail the check, and the cap leaves room to converge from here."""
        needed = (self.chains.evaluations - self.start) * max(self.mixing.shortfall, 1) / _SHORTER
        if self.restarts == _MOST_RESTARTS or self.chains.evaluations + needed > self.cap:
            return False
        f, stats = join_draws([(stretch.f, stretch.stats) for stretch in self.stretches])
        return bool(np.mean(divergence_rates(stats)) > _OMINOUS_RATE or divergence_faults(f, stats))

    def _judge(self) -> None:
        f = np.concatenate([stretch.f for stretch in self.stretches], axis=1)
        self.mixing = Mixing.worst(list(mixing_by_region(f, self.region).values()))
        self.chains.note = f"R-hat {self.mixing.r_hat:.3f}, ESS {self.mixing.ess_bulk:.0f}"

    def _extend(self) -> None:
        """Add a stretch. When the store is full, keep every other draw and double the gap between draws."""
        if len(self.stretches) * STRETCH >= self.most and len(self.stretches) % 2 == 0:
            pairs = zip(self.stretches[::2], self.stretches[1::2], strict=True)
            self.stretches = [
                jax.tree.map(lambda leaf: leaf[:, ::2].copy(), join_draws(pair)) for pair in pairs
            ]
            self.thinning *= 2
        self.stretches.append(self.chains.draw(self.thinning))
