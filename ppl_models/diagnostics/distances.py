"""How far one posterior is from another at some probes, and the verdict that follows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

MEASURE_OF = {"overconfident": "overconfidence", "biased": "mean_error", "underconfident": "underconfidence"}
_VERDICTS = (*MEASURE_OF, "unknown", "faithful")  # from worst to best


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


def hellinger(reference: Moments, run: Moments, resolution: float = 0.0) -> float:
    """The Hellinger distance between normals with these moments, from 0 for a match to 1 for no overlap.

    It is the mean over the probes, at each of which the worst output counts.
    """
    first, second = (np.hypot(part.sd, resolution) for part in (reference, run))
    total, gap = first**2 + second**2, run.mean - reference.mean
    with np.errstate(all="ignore"):
        overlap = np.sqrt(2 * first * second / total) * np.exp(-(gap**2) / (4 * total))
    overlap = np.nan_to_num(np.where(total == 0, gap == 0, overlap))
    return float(np.sqrt(1 - overlap.clip(max=1)).reshape(len(gap), -1).max(axis=1).mean())


def interval_ratio(reference: np.ndarray, run: np.ndarray) -> float:
    """A run's widths over the reference's: the 5th or the 95th percentile, whichever is further from 1."""
    if not (has_width := reference > 0).any():
        return np.nan
    low, high = np.percentile(run[has_width] / reference[has_width], [5, 95])
    return float(low if low * high < 1 else high)


def halves(f: np.ndarray) -> list[np.ndarray]:
    """Of chains × draws × probes, by chains where there are several.

    One against the other gives a noise floor: the distance that Monte Carlo error alone produces. Each is
    noisier than the whole, so the floor errs on the high side.
    """
    return np.array_split(f, 2, axis=0 if len(f) > 1 else 1)


def noise_floor(f: np.ndarray, *, mixed: bool, resolution: float = 0.0) -> Distances:
    first, second = map(Moments.pooled if mixed else Moments.within_chains, halves(f))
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
        for verdict, measure in MEASURE_OF.items():
            if self.exceeded(measure, getattr(measured, measure)):
                return verdict
        return "faithful" if self.converged and run_is_sound else "unknown"


def worst_verdict(verdicts: list[str]) -> str:
    return min(verdicts, key=_VERDICTS.index, default="unknown")
