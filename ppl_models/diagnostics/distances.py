"""How far one posterior is from another at some probes, and the verdict that follows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

_MEASURE_OF = {"overconfident": "overconfidence", "biased": "mean_error", "underconfident": "underconfidence"}
_VERDICTS = (*_MEASURE_OF, "unknown", "faithful")  # from worst to best


class Moments(NamedTuple):
    """The mean and sd of the noise-free function at each probe."""

    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def pooled(cls, f: np.ndarray) -> Self:
        return cls(f.mean(axis=(0, 1)), f.std(axis=(0, 1)))

    @classmethod
    def within_chains(cls, f: np.ndarray) -> Self:
        """With the typical chain's sd, which understates the posterior's when chains have not mixed."""
        return cls(f.mean(axis=(0, 1)), np.median(f.std(axis=1), axis=0))

    def at(self, probes: np.ndarray) -> "Moments":
        return Moments(self.mean[probes], self.sd[probes])


class Distances(NamedTuple):
    """Each is the 95th percentile over probes, and may be infinite."""

    overconfidence: float
    underconfidence: float
    mean_error: float


# A convention: tighter limits would catch smaller errors, but need more draws to rise above the noise floor.
LIMITS = Distances(overconfidence=1.25, underconfidence=1.25, mean_error=0.5)
IDENTICAL = Distances(overconfidence=1.0, underconfidence=1.0, mean_error=0.0)

# Added in quadrature to a probability's sd. One effective draw in 400 that changes class gives as much.
PROBABILITY_RESOLUTION = 0.05
CHAIN_COARSENESS = 2  # Markov chains have few effective draws too, so they are judged so much more coarsely.


def distances(reference: Moments, run: Moments, resolution: float = 0.0) -> Distances:
    reference, run = (Moments(part.mean, np.hypot(part.sd, resolution)) for part in (reference, run))
    with np.errstate(all="ignore"):
        ratios = (
            reference.sd / run.sd,
            run.sd / reference.sd,
            np.abs(run.mean - reference.mean) / reference.sd,
        )
        percentiles = [np.percentile(ratio, 95) for ratio in ratios]
    return Distances(*(float(value) if np.isfinite(value) else np.inf for value in percentiles))


def noise_floor(f: np.ndarray, *, mixed: bool, resolution: float = 0.0) -> Distances:
    """One half of the draws against the other: the distance that Monte Carlo error alone produces.

    `f` is chains × draws × probes, and is halved by chains where there are several. Each half is noisier
    than the whole, so the floor errs on the high side.
    """
    moments = Moments.pooled if mixed else Moments.within_chains
    first, second = map(moments, np.array_split(f, 2, axis=0 if len(f) > 1 else 1))
    return Distances(*map(max, distances(first, second, resolution), distances(second, first, resolution)))


def class_distances(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """How often two rows × classes arrays of probabilities agree on the label, and how far they differ."""
    return {
        "agreement": float(np.mean(first.argmax(axis=1) == second.argmax(axis=1))),
        "total_variation": float(np.abs(first - second).sum(axis=1).mean() / 2),
    }


@dataclass(frozen=True)
class RegionReference:
    """The reference posterior in one region, and the verdicts that it supports.

    An unconverged one cannot show that a run is faithful. But if its chains have `levelled` off, `moments`
    holds their within-chain sd, against which a run can still be shown to be overconfident.
    """

    moments: Moments
    floor: Distances
    converged: bool
    levelled: bool

    @property
    def is_lower_bound(self) -> bool:
        return self.levelled and not self.converged

    def exceeded(self, measure: str, value: float | None) -> bool:
        """Whether a distance, None if infinite, is past both its limit and the noise floor, and counts."""
        counts = self.converged or (self.levelled and measure == "overconfidence")
        limit = max(getattr(LIMITS, measure), getattr(self.floor, measure))
        return counts and (np.inf if value is None else value) > limit

    def verdict(self, measured: Distances, *, run_is_sound: bool) -> str:
        for verdict, measure in _MEASURE_OF.items():
            if self.exceeded(measure, getattr(measured, measure)):
                return verdict
        return "faithful" if self.converged and run_is_sound else "unknown"


def worst_verdict(verdicts: list[str]) -> str:
    return min(verdicts, key=_VERDICTS.index, default="unknown")
