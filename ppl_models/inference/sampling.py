"""Drawing from tuned chains until their function values have converged."""

from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from pydantic import Field

from ppl_models.diagnostics.convergence import MOST_DIVERGENCES, Mixing, divergence_rates, mixing_by_region
from ppl_models.inference.backend import KeptDraws
from ppl_models.inference.chains import join_draws
from ppl_models.settings import Integer

STRETCH = 25

_FIRST_LOOK = 150
_TRIAL, _MOST_TRIALS, _SHORTER = 4, 3, 0.75  # stretches that show whether the steps must be shorter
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

    def facts(self) -> dict[str, Any]: ...


class Sampling:
    """Keeps at most `draws` from each of some chains that have been warmed up."""

    def __init__(self, chains: Chains, thinning: int, region: np.ndarray, draws: int, cap: int) -> None:
        self.chains, self.thinning, self.region, self.most, self.cap = chains, thinning, region, draws, cap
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

    def facts(self) -> dict[str, Any]:
        budget = {"setting": "max_evaluations", "used": self.chains.evaluations, "warmup": self.start}
        return self.chains.facts() | {"budget": budget | {"cap": self.cap}}

    def run(self, until: float, give_up_beyond: float = np.inf) -> bool:
        """Go on to convergence or to `until` evaluations, and say whether they converged."""
        chains = self.chains
        if not self.stretches:
            self._shorten_steps(until)
        stretch = chains.cost(self.thinning)
        filled = min(self.start + stretch * (self.most // STRETCH), _CHEAP_SHARE * self.cap)
        look_at = max(filled, self.start + stretch * min(_FIRST_LOOK, self.most) // STRETCH)
        while True:
            self._extend()
            out_of_budget = chains.evaluations + chains.cost(self.thinning) > until
            if out_of_budget or chains.evaluations >= look_at:
                self._judge()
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

    def _shorten_steps(self, until: float) -> None:
        """Stan's remedy for divergences. The first draws count as warm-up if they show that it is needed."""
        for _ in range(_MOST_TRIALS):
            if (
                self.chains.evaluations + self.chains.cost(self.thinning) * (_TRIAL + 1) > until
                or self.most < 2 * _TRIAL * STRETCH
            ):
                return
            for _ in range(_TRIAL):
                self._extend()
            room = until - self.chains.evaluations > 4 * (self.chains.evaluations - self.start)
            if np.mean(divergence_rates(self.draws.stats)) < MOST_DIVERGENCES / 2 or not room:
                return
            self.chains.steps = _SHORTER * self.chains.steps
            self.stretches, self.start = [], self.chains.evaluations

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
