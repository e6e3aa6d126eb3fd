"""Choosing several candidates that are each worth measuring and that tell different things."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import erfcx, ndtr

Strategy = Literal["variance", "log-ei", "ucb", "thompson"]

_LEAST_NEWS = 0.25  # A candidate waits if those already chosen leave it less than this share of its variance.


class Belief(NamedTuple):
    """`mean` and `sd` are candidates × outputs, and `draws` are joint, with a first axis of their own."""

    mean: np.ndarray
    sd: np.ndarray
    draws: np.ndarray


@dataclass(frozen=True)
class Acquisition:
    """The score of a candidate. `best` is the value to improve on; without one, that is the highest mean."""

    strategy: Strategy
    exploration: float = 2.0
    best: float | None = None

    def __call__(self, mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
        """For Thompson sampling, only an upper bound of where draws go."""
        if self.strategy == "variance":
            return np.linalg.norm(sd, axis=1)
        if self.strategy == "log-ei":
            best = np.nanmax(mean) if self.best is None else self.best
            return log_expected_improvement(mean[:, 0] - best, sd[:, 0])
        return mean[:, 0] + (self.exploration if self.strategy == "ucb" else 3) * sd[:, 0]


def log_expected_improvement(lead: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Of a normal variable over zero. It is finite where the improvement underflows (Ament et al. 2023)."""
    z = np.clip(lead / (sd := np.maximum(sd, 1e-100)), -1e6, 1e100)
    near, far = np.maximum(z, -1), np.minimum(z, -1)
    direct = np.log(np.exp(-(near**2) / 2) / np.sqrt(2 * np.pi) + near * ndtr(near))
    tail = np.log1p(far * np.sqrt(np.pi / 2) * erfcx(-far / np.sqrt(2))) - (far**2 + np.log(2 * np.pi)) / 2
    return np.log(sd) + np.where(z > -1, direct, tail)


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
            if acquisition.strategy == "thompson":
                score = belief.draws[turn % len(belief.draws), :, 0]
            else:
                score = acquisition(belief.mean, belief.sd * np.sqrt(left))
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
