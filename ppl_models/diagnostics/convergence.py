"""Whether chains agree about the function. Weights are never judged: hidden units permute."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import scipy
from scipy.special import chdtri, ndtri

R_HAT_AIM, ESS_AIM = 1.01, 400  # as Vehtari et al. (2021) advise
_MOST_DIVERGENCES = 0.05  # of transitions; more may hide part of the posterior, even if they leave f unmoved

# Divergences lie apart if their mean normal score is this large, and this many standard errors. Chance passes
# the second in one run of 400, on 180 probes.
_APART, _STANDARD_ERRORS = 0.5, 4.5


def r_hat_limit(probes: int, chains: int) -> float:
    """The limit that the worst of `probes` R-hats passes as often as a single one passes 1.01.

    For mixed chains, R-hat − 1 is about proportional to a χ² variable with one degree of freedom fewer
    than there are half-chains. The limit moves from its 95% point to the Bonferroni point: about 1.02.
    """
    freedom = 2 * max(chains, 2) - 1
    return float(1 + (R_HAT_AIM - 1) * chdtri(freedom, 0.05 / max(probes, 1)) / chdtri(freedom, 0.05))


@dataclass(frozen=True)
class Mixing:
    """The worst rank-normalised R-hat and the smallest effective sample sizes over some probes."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    r_hat_limit: float

    @classmethod
    def of(cls, found: np.ndarray, r_hat_limit: float) -> Self:
        """From what `probe_mixing` gives."""
        return cls(float(found[0].max()), float(found[1].min()), float(found[2].min()), r_hat_limit)

    @classmethod
    def worst(cls, parts: list[Self]) -> Self:
        return cls(
            max(part.r_hat for part in parts),
            min(part.ess_bulk for part in parts),
            min(part.ess_tail for part in parts),
            parts[0].r_hat_limit,
        )

    @property
    def converged(self) -> bool:
        return self.r_hat <= self.r_hat_limit and min(self.ess_bulk, self.ess_tail) >= ESS_AIM

    @property
    def shortfall(self) -> float:
        """About how many times longer the chains must be, if they go on mixing as they have."""
        by_ess = ESS_AIM / max(min(self.ess_bulk, self.ess_tail), 1.0)
        return max(by_ess, (min(self.r_hat, 5.0) ** 2 - 1) / (self.r_hat_limit**2 - 1))


def probe_r_hat(f: np.ndarray) -> np.ndarray:
    """R-hat for each probe of chains × draws × probes. Where it is undefined it is infinite."""
    from arviz_stats.base import array_stats

    with np.errstate(all="ignore"):
        r_hat = array_stats.rhat(_unsaturated(f), chain_axis=0, draw_axis=1, method="rank")
    return np.where(np.isfinite(r_hat), r_hat, np.inf).reshape(f.shape[2], -1).max(axis=1)


def probe_mixing(f: np.ndarray) -> np.ndarray:
    """R-hat, the bulk ESS and the tail ESS, as 3 × probes. Each is the worst over any outputs."""
    return _probe_mixing(np.asarray(f, float).tobytes(), f.shape)


@lru_cache(maxsize=3)
def _probe_mixing(content: bytes, shape: tuple[int, ...]) -> np.ndarray:
    """It is slow, and the sampler, the run's check and an audit all ask it of the same draws."""
    from arviz_stats.base import array_stats

    f = np.frombuffer(content).reshape(shape)
    r_hat, f = probe_r_hat(f), _unsaturated(f)
    with np.errstate(all="ignore"):
        bulk = array_stats.ess(f, chain_axis=0, draw_axis=1, method="bulk")
        tail = array_stats.ess(f, chain_axis=0, draw_axis=1, method="tail", prob=(0.05, 0.95))
    return np.stack([r_hat, *np.nan_to_num([bulk, tail]).reshape(2, shape[2], -1).min(axis=2)])


def mixing_by_region(f: np.ndarray, region: np.ndarray) -> dict[str, Mixing]:
    """Judge chains × draws × probes, and any further axis of outputs, in each region that has probes."""
    found, limit = probe_mixing(f), r_hat_limit(f[0, 0].size, f.shape[0])
    return {str(name): Mixing.of(found[:, region == name], limit) for name in np.unique(region)}


def _unsaturated(f: np.ndarray) -> np.ndarray:
    """Class probabilities as log odds, which have the same ranks but do not round to a constant near one."""
    if f.ndim < 4 or f.min() < 0 or not np.allclose(f.sum(axis=3), 1):
        return f
    return np.log(f + 1e-300) - np.log(f @ (1 - np.eye(f.shape[3])) + 1e-300)


def frozen_chains(moving: np.ndarray) -> list[int]:
    """The chains whose state, given as chains × draws × values, changed in under 5% of their draws."""
    moving = moving.reshape(*moving.shape[:2], -1)
    changed = (np.diff(moving, axis=1) != 0).any(axis=2) & np.isfinite(moving[:, 1:]).all(axis=2)
    return np.flatnonzero(changed.mean(axis=1) < 0.05).tolist()


def chain_faults(f: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
    """What spoils chains whatever their R-hat."""
    found = []
    if frozen := frozen_chains(f):
        found.append(
            f"Chain(s) {', '.join(map(str, frozen))} froze, so their narrow spread is not a posterior's."
        )
    return found + divergence_faults(f, stats)


def divergence_faults(f: np.ndarray, stats: dict[str, np.ndarray]) -> list[str]:
    diverged, found = divergence_rates(stats), []
    if (rate := np.mean(diverged)) > _MOST_DIVERGENCES:
        found.append(f"{rate:.0%} of transitions diverged, so parts of the posterior may have been missed.")
    elif rate and np.isfinite(f).all() and _lie_apart(f, diverged):
        found.append(
            f"{rate:.1%} of transitions diverged, and at functions unlike the others, so the chains may have "
            "been kept from part of the posterior."
        )
    return found


def divergence_rates(stats: dict[str, np.ndarray]) -> np.ndarray:
    """For each draw, the share of the transitions since the last one that diverged."""
    flags = np.asarray(stats.get("diverging", 0), float)
    return np.where(stats.get("divergence_rate", 0) > 0, stats.get("divergence_rate", 0), flags)


def _lie_apart(f: np.ndarray, diverged: np.ndarray) -> bool:
    """Whether at some probe the divergent draws differ from the rest in level or in spread.

    If not, they are scattered over the posterior, and whatever they hide does not move f.
    """
    f = f[:, : diverged.shape[1]].reshape(diverged.size, -1)
    weights = diverged.ravel() / diverged.sum()
    scores = ndtri(
        (scipy.stats.rankdata(np.hstack([f, np.abs(f - np.median(f, axis=0))]), axis=0) - 0.5) / len(f)
    )
    return bool(np.abs(weights @ scores).max() > max(_APART, _STANDARD_ERRORS * np.linalg.norm(weights)))


def levelled_off(log_density: np.ndarray) -> bool:
    """Whether no chain's log density, given as chains × draws, is still climbing.

    A chain that is still falling into the posterior sweeps through functions that the posterior does not
    hold, so its spread proves nothing. The test: the last third's mean may exceed the first third's by at
    most two of the last third's sds.
    """
    if log_density.shape[1] < 12 or not np.isfinite(log_density).all():
        return False
    first, _, last = np.array_split(log_density, 3, axis=1)
    return bool((last.mean(axis=1) - first.mean(axis=1) <= 2 * last.std(axis=1)).all())
