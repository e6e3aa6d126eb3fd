"""Drawing from tuned chains until their function values have converged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models import checkpoints
from ppl_models.budget import Budget
from ppl_models.checkpoints import GrowingList, State
from ppl_models.diagnostics.convergence import (
    ESS_AIM,
    Mixing,
    divergence_faults,
    divergence_rates,
    probe_mixing,
    r_hat_limit,
)
from ppl_models.inference.backend import Data, KeptDraws, numpy_generator
from ppl_models.inference.mcmc.chains import ChainPool, join_draws, thread_count
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count, Integer

STRETCH = 25  # draws in one compiled call; chains are tuned, checked and checkpointed only between calls
DIVERGENCE = 1000.0  # the error in energy at which a trajectory has diverged, as in Stan and NumPyro
FEWEST_EVALUATIONS = 3000  # in a default cap, so that even a large model gets a warm-up and some draws

_FIRST_CHECK = 150  # draws in each chain; with fewer, four chains can hardly reach the aim for the ESS
_WATCHED = 6  # probes by each of the three measures
# Within this share of the cap, `enough_draws` are taken even if fewer would converge; or within the second,
# if the user asked for them. The first is about three seconds.
_CHEAP_SHARE, _ASKED_SHARE = 0.015, 0.1
# So many divergences often fail the check later, when starting again with shorter steps would cost more.
_RESTART_RATE = 0.015
_SHORTER, _MOST_RESTARTS = 0.75, 5  # Each restart costs evaluations; five leave a quarter of the step size.

_Progress = tuple[int, int, int, tuple[float, ...], np.ndarray, GrowingList]


class SamplingSettings(KeptDraws):
    chains: Integer = Field(4, ge=2, description="chains, each started from its own draw of the prior")
    draws: Integer = Field(
        1000, ge=2 * STRETCH, description="draws kept from each chain; longer ones are thinned"
    )
    enough_draws: Count | None = Field(
        None,
        description="draws to take from each chain even if fewer would converge, where they are cheap. "
        "Unset, all of draws if that takes a few seconds; or in an audit, 400",
    )
    ess: Integer = Field(
        ESS_AIM, ge=ESS_AIM, description="the effective sample size to go on to, as far as the cap allows"
    )


class Draws(NamedTuple):
    """Every array is chains × draws × its own shape."""

    sites: dict[str, np.ndarray]
    f: np.ndarray
    stats: dict[str, np.ndarray]


class Chains(ABC):
    """Markov chains that advance together, `STRETCH` draws at a time and `thinning` transitions apart.

    `evaluations` counts those of the likelihood or its gradient that each chain has made.
    """

    state_names: ClassVar[tuple[str, ...]] = ("positions", "step_sizes", "rng", "evaluations", "note")
    step_sizes: np.ndarray

    def __init__(self, data: Data, key: PRNGKeyArray, pool: ChainPool) -> None:
        self.data, self.pool, self.rng = data, pool, numpy_generator(key)
        self.evaluations, self.note = 0, "warm-up"

    @abstractmethod
    def switch_to(self, model: Model) -> None:
        """Carry on from the same weights with a model that may fix more of the scales."""

    @abstractmethod
    def cost(self, thinning: int) -> int:
        """The evaluations in one stretch of one chain."""

    @abstractmethod
    def draw(self, thinning: int) -> Draws: ...

    @abstractmethod
    def info(self) -> dict[str, Any]: ...

    def resume(self, stage: str, progress: State) -> State:
        """Begin a stage; if it is in the checkpoint, restore the chains and return the saved `progress`."""
        self._stage = f"{stage} from evaluation {self.evaluations}"
        state, progress = checkpoints.restore(self._stage, (self._state(), progress))
        vars(self).update(state)
        return progress

    def save(self, progress: object) -> None:
        """Checkpoint the chains, with the `progress` of the stage that `resume` began."""
        checkpoints.save(self._stage, (self._state(), progress))

    def remaining(self, stage: str, stretches: int) -> Iterator[int]:
        """Count through a stage of fixed length from where it was cut off, and save after each stretch."""
        for index in range(self.resume(stage, 0), stretches):
            yield index
            self.save(index + 1)

    def _state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.state_names}


class Sampling:
    """Draws from some chains that have been warmed up, for at most `cap` evaluations."""

    def __init__(self, chains: Chains, thinning: int, settings: SamplingSettings, cap: int) -> None:
        self.chains, self.thinning, self.settings, self.cap = chains, thinning, settings, cap
        self.warmup, self.restarts = chains.evaluations, 0
        self.stretches: list[Draws] = []
        self.mixing, self.watched = Mixing(np.inf, 0, 0, 1.01), np.zeros(0, int)

    @property
    def draws(self) -> Draws:
        return join_draws(self.stretches)

    @property
    def shortfall(self) -> float:
        """About how many times longer the chains must be. It is at most 1 once they are long enough."""
        return max(self.mixing.shortfall, self.settings.ess / max(self.mixing.ess_bulk, 1.0))

    @property
    def projected(self) -> float:
        """The count of evaluations at which the chains would converge, if they go on mixing as they have."""
        return self.warmup + self._sampled * self.shortfall

    def info(self) -> dict[str, Any]:
        budget = Budget("max_evaluations", self.chains.evaluations, self.warmup, self.cap)
        return self.chains.info() | budget.as_info()

    def posterior(self, model: Model, notes: Sequence[str], **info: Any) -> WeightDraws:
        sites, _, stats = self.draws
        info = self.info() | {"threads": thread_count(self.chains.pool.chains)} | info
        return WeightDraws(model=model, sites=sites, stats=stats, info=info, notes=tuple(notes))

    def run(self, until: float, give_up_beyond: float = np.inf) -> bool:
        """Go on to convergence or to `until` evaluations, and say whether they converged."""
        chains, progress = self.chains, (self._state, until, self._first_check(), False)
        self._state, until, check_at, is_over = chains.resume("sampling", progress)
        while not is_over:
            self._extend()
            out_of_budget = chains.evaluations + chains.cost(self.thinning) > until
            if out_of_budget or chains.evaluations >= check_at:
                self._measure_mixing(in_full=out_of_budget)
                if self._needs_shorter_steps():  # Stan's remedy. The draws so far count as warm-up.
                    until = min(until + self._sampled, max(until, self.cap))
                    chains.step_sizes = _SHORTER * chains.step_sizes
                    self.stretches, self.warmup, self.restarts = [], chains.evaluations, self.restarts + 1
                    check_at = self._first_check()
                else:
                    is_over = out_of_budget or self.shortfall <= 1 or self.projected > give_up_beyond
                    check_at = self.warmup + self._sampled * np.clip(self.shortfall, 1.1, 1.5)
            chains.save((self._state, until, check_at, is_over))
        return self.mixing.converged

    def extend_warmup(self) -> None:
        """Count the first third of the draws as warm-up, whatever they hold."""
        dropped = len(self.stretches) // 3
        self.warmup += self._sampled * dropped // len(self.stretches)
        self.stretches = self.stretches[dropped:]
        self._measure_mixing()

    @property
    def _sampled(self) -> int:
        return self.chains.evaluations - self.warmup

    @property
    def _state(self) -> _Progress:
        counts = self.thinning, self.warmup, self.restarts
        return *counts, astuple(self.mixing), self.watched, GrowingList(self.stretches)

    @_state.setter
    def _state(self, state: _Progress) -> None:
        self.thinning, self.warmup, self.restarts, mixing, self.watched, stretches = state
        self.mixing, self.stretches = Mixing(*mixing), [Draws(*stretch) for stretch in stretches]

    def _first_check(self) -> float:
        """The count of evaluations at which convergence is first checked."""
        stretch, most = self.chains.cost(self.thinning), self.settings.draws
        enough = min(self.settings.enough_draws or most, most)
        share = (
            _ASKED_SHARE if self.settings.enough_draws or most != SamplingSettings().draws else _CHEAP_SHARE
        )
        filled = min(self.warmup + stretch * (enough // STRETCH), share * self.cap)
        return max(filled, self.warmup + stretch * min(_FIRST_CHECK, most) // STRETCH)

    def _needs_shorter_steps(self) -> bool:
        """Whether divergences could fail the check, and the cap leaves room to converge from here."""
        needed = self._sampled * max(self.mixing.shortfall, 1) / _SHORTER
        if self.restarts == _MOST_RESTARTS or self.chains.evaluations + needed > self.cap:
            return False
        f, stats = join_draws([(stretch.f, stretch.stats) for stretch in self.stretches])
        return bool(np.mean(divergence_rates(stats)) > _RESTART_RATE or divergence_faults(f, stats))

    def _measure_mixing(self, *, in_full: bool = True) -> None:
        """Unless `in_full`, the probes that mixed worst last time come first. If they fail, so would all."""
        f = join_draws([stretch.f for stretch in self.stretches])
        limit = r_hat_limit(f[0, 0].size, len(f))
        if is_quick := not in_full and len(self.watched):
            self.mixing = Mixing.of(probe_mixing(f[:, :, self.watched]), limit)
        if not is_quick or self.shortfall <= 1:
            self.mixing = Mixing.of(found := probe_mixing(f), limit)
            self.watched = np.unique(np.argsort(found * [[-1], [1], [1]])[:, :_WATCHED])
        self.chains.note = f"R-hat {self.mixing.r_hat:.3f}, ESS {self.mixing.ess_bulk:.0f}"

    def _extend(self) -> None:
        """Add a stretch. With all its `draws` in hand, keep every other one and double the thinning."""
        if len(self.stretches) * STRETCH >= self.settings.draws and len(self.stretches) % 2 == 0:
            joined = map(join_draws, zip(self.stretches[::2], self.stretches[1::2], strict=True))
            self.stretches = [jax.tree.map(lambda leaf: leaf[:, ::2].copy(), pair) for pair in joined]
            self.thinning *= 2
        self.stretches.append(self.chains.draw(self.thinning))
