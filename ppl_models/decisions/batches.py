"""Choosing several candidates that are each worth measuring and that tell different things."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import scipy

Strategy = Literal["variance", "log-ei", "ucb", "thompson"]

_LEAST_NEWS = 0.25  # A candidate waits if those already chosen leave it less than this share of its variance.


class Belief(NamedTuple):
    """`mean` and `sd` are candidates × outputs, and `draws` are joint, with a first axis of their own."""

    mean: np.ndarray
    sd: np.ndarray
    draws: np.ndarray

    def narrowed(self, share: np.ndarray) -> Self:
        """With that share of each sd left."""
        return self._replace(sd=self.sd * share, draws=self.mean + (self.draws - self.mean) * share)


@dataclass(frozen=True)
class Acquisition:
    """The score of a candidate. `best` is the value to improve on; without one, that is the highest mean."""

    strategy: Strategy
    exploration: float = 2.0
    best: float | None = None

    @property
    def fewest_draws(self) -> int:
        """Those that one score needs."""
        return {"log-ei": 256, "thompson": 1}.get(self.strategy, 0)

    def __call__(self, belief: Belief, turn: int = 0) -> np.ndarray:
        if self.strategy == "variance":
            return np.linalg.norm(belief.sd, axis=1)
        if self.strategy == "ucb":
            return (belief.mean + self.exploration * belief.sd)[:, 0]
        if self.strategy == "thompson":
            return belief.draws[turn % len(belief.draws), :, 0]
        best = np.nanmax(belief.mean) if self.best is None else self.best
        return log_expected_improvement(belief.draws[..., 0] - best, belief.sd[:, 0])

    def promise(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """An order for the candidates that needs no draws. A high mean or a high bound comes first."""
        if not self.fewest_draws:
            return self(Belief(mean, sd, mean[None]))
        return scipy.stats.rankdata([mean[:, 0], (mean + 3 * sd)[:, 0]], axis=1, nan_policy="omit").max(
            axis=0
        )


def log_expected_improvement(leads: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """From draws × candidates of the lead over the best, since under a skew the sd may all be on one side.

    A thin and long tail orders the candidates that no draw improves on (Ament et al. 2023).
    """
    width = np.maximum(1e-6 * sd, 1e-30)
    return np.log(np.mean(np.maximum(leads, 0) + width**3 / (width**2 + leads**2), axis=0))


def choose(
    belief: Belief, acquisition: Acquisition, count: int, pending: Sequence[int] = ()
) -> tuple[list[int], list[float]]:
    """Positions and scores, best first. After each choice, the sd is what would remain once it is known.

    That is the batch UCB of Desautels, Krause and Burdick (2014), with covariances from the draws. Thompson
    sampling takes the best of another draw each time. The `pending` candidates count as chosen already.
    """
    residual = belief.draws - belief.draws.mean(axis=0, dtype=float)
    residual /= np.maximum(np.linalg.norm(residual, axis=0), 1e-300)
    left, is_free = np.ones(belief.sd.shape), np.ones(len(belief.mean), bool)
    chosen, scores = [], []
    for turn in range(len(pending) + count):
        if turn < len(pending):
            best = pending[turn]
        else:
            is_narrowed = turn and acquisition.strategy != "thompson"
            score = acquisition(belief.narrowed(np.sqrt(left)) if is_narrowed else belief, turn)
            news = left.max(axis=1)
            is_open = is_free & (news >= min(_LEAST_NEWS, news[is_free].max() / 2))
            chosen.append(best := int(np.where(is_open, score, -np.inf).argmax()))
            scores.append(float(score[best]))
        if acquisition.best is not None:
            acquisition = replace(acquisition, best=max(acquisition.best, belief.mean[best, 0]))
        is_free[best] = False
        directions, sizes, _ = np.linalg.svd(residual[:, best], full_matrices=False)
        directions = directions[:, sizes > 1e-6]
        residual -= np.tensordot(directions, np.tensordot(directions.T, residual, 1), 1)
        left = np.sum(residual**2, axis=0)
    return chosen, scores
