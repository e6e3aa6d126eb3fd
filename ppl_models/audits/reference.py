"""Measuring runs against one reference at one set of probes."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.diagnostics.convergence import levelled_off, mixing_by_region
from ppl_models.diagnostics.distances import (
    CHAIN_COARSENESS,
    IDENTICAL,
    PROBABILITY_RESOLUTION,
    Distances,
    Moments,
    RegionReference,
    class_distances,
    distances,
    noise_floor,
    worst_verdict,
)
from ppl_models.diagnostics.probes import PLACES, REGIONS, Probes
from ppl_models.predictors.posterior import row_blocks
from ppl_models.results import Result
from ppl_models.runs.diagnostics import faults
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score

MOST_POINTS = 2000  # to compare at. A reference's draws there are held whole.

ByRegion = dict[str, float | None]


@dataclass(frozen=True)
class Assessment(Result):
    """How far one run is from the reference. Each mapping is by region.

    Attributes:
        run: The run's file, or its label if it has none.
        verdict: The worst of `verdicts`.
        overconfidence: Reference sd ÷ the run's sd, as the 95th percentile over probes.
        underconfidence: The inverse ratio, likewise.
        mean_error: The difference of means in reference sds, likewise.
        at_least: Where `overconfidence` is a lower bound, because the reference has not converged.
        reasons: Why a region's figure is None, or its verdict `unknown`.
        agreement: For classes, the share of points at which its likeliest class is the reference's. The
            points are the test rows, or without those the probes.
        total_variation: For classes, the mean total variation distance from the reference at those points.
    """

    run: str
    inference: str
    backend: str
    verdict: str
    verdicts: dict[str, str | None]
    overconfidence: ByRegion
    underconfidence: ByRegion
    mean_error: ByRegion
    at_least: dict[str, bool]
    reasons: dict[str, str]
    converged: bool
    seconds: float
    score: Score | None
    source: PosteriorRun = field(repr=False)
    agreement: float | None = None
    total_variation: float | None = None


class Reference:
    """What a reference can say at some probes, which are in its own encoding."""

    def __init__(self, reference: PosteriorRun, probes: Probes, test: np.ndarray | None = None) -> None:
        self.run, self.probes = reference, probes
        self.classifies = isinstance(reference.preprocessor.target, Classes)
        self.resolution = PROBABILITY_RESOLUTION if self.classifies else 0.0
        self.class_points = probes.x if test is None or not len(test) else test
        posterior, self.moments = reference.predictor, self.moments_of(reference, probes.x)
        self.members = {name: probes.region == name for name in REGIONS if name in probes.region}
        if (
            len(posterior.marginals_at(probes.x[:1]).location) == 1
        ):  # in closed form, so without Monte Carlo error
            sound = reference.check().converged
            self.regions = {
                name: RegionReference(self.moments.at(here), IDENTICAL, sound, False)
                for name, here in self.members.items()
            }
            return

        f = reference.preprocessor.target.rescaled(posterior.draws_at(probes.x))
        sound = not (posterior.problems or faults(posterior, f))
        mixing = mixing_by_region(f, probes.region) if posterior.is_markov else {}
        levelled = posterior.is_markov and levelled_off(posterior.stats["lp"])
        self.regions = {}
        for name, here in self.members.items():
            converged = sound and (not posterior.is_markov or mixing[name].converged)
            moments = self.moments.at(here) if converged else Moments.within_chains(f[:, :, here])
            floor = noise_floor(f[:, :, here], mixed=converged, resolution=self.resolution)
            self.regions[name] = RegionReference(moments, floor, converged, levelled)

    def moments_of(self, run: PosteriorRun, x: np.ndarray) -> Moments:
        """A run's mean and sd of the function, on the scale of any warp that the reference has."""
        x, target, ours = self.translate(run, x), run.preprocessor.target, self.run.preprocessor.target
        if (
            isinstance(ours, Numbers)
            and isinstance(target, Numbers)
            and (ours.warp or target.warp)
            and ours != target
        ):
            f = np.concatenate(ours.rescaled(ours.to_model(target.to_user(run.predictor.draws_at(x)))))
            return Moments(f.mean(axis=0), f.std(axis=0))
        mixtures = (run.predictor.marginals_at(x[rows]) for rows in row_blocks(len(x)))
        mean, sd = np.concatenate([(mixture.mean, mixture.sd_function) for mixture in mixtures], axis=1)
        return Moments(target.rescaled(mean), sd * target.scale)

    def translate(self, run: PosteriorRun, x: np.ndarray) -> np.ndarray:
        """Points in the reference's encoding, in that of another run."""
        ours, theirs = (
            one.preprocessor.encoding.model_copy(update={"imputed": ()}) for one in (self.run, run)
        )
        return (
            x
            if ours == theirs
            else theirs.model_copy(update={"dates": {}}).encode_inputs(ours.decode_inputs(x))
        )

    def noise_floor(self) -> dict[str, ByRegion]:
        return _by_measure({name: region.floor for name, region in self.regions.items()})

    def class_floor(self) -> dict[str, float] | None:
        """Agreement and total variation between one half of the reference and the other."""
        if not self.classifies or self.run.diagnostics.function[..., 0, 0].size < 2:
            return None
        halves = []
        for rows in row_blocks(len(self.class_points)):
            f = self.run.predictor.draws_at(self.class_points[rows])
            halves.append(
                [half.mean(axis=(0, 1)) for half in np.array_split(f, 2, axis=0 if len(f) > 1 else 1)]
            )
        return class_distances(*np.concatenate(halves, axis=1))

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return self.moments_of(self.run, self.class_points).mean

    def assess(self, run: PosteriorRun, score: Score | None) -> Assessment:
        moments, sound = self.moments_of(run, self.probes.x), run.check().converged
        measured, verdicts = {}, {}
        resolution = self.resolution * (CHAIN_COARSENESS if run.predictor.is_markov else 1)
        reasons = {name: f"No probe lies {PLACES[name]}." for name in REGIONS if name not in self.members}
        for name, region in self.regions.items():
            here = moments.at(self.members[name])
            measured[name] = distances(self.moments.at(self.members[name]), here, resolution)._replace(
                overconfidence=distances(region.moments, here, resolution).overconfidence
            )
            verdicts[name] = region.verdict(measured[name], run_is_sound=sound)
            if not np.isfinite(measured[name]).all():
                reasons[name] = "An sd is zero or not finite here, so a ratio is infinite."
            elif verdicts[name] == "unknown":
                culprit = (
                    "run is unconverged or degenerate"
                    if region.converged
                    else "reference has not converged here"
                )
                reasons[name] = f"The {culprit}."
        others: dict[str, Any] = _by_measure(measured)
        if self.classifies:
            others |= class_distances(self._probabilities, self.moments_of(run, self.class_points).mean)
        return Assessment(
            run=run.path or run.label,
            inference=run.label,
            backend=run.record.backend,
            verdict=worst_verdict(list(verdicts.values())),
            verdicts={name: verdicts.get(name) for name in REGIONS},
            at_least={name: name in measured and self.regions[name].is_lower_bound for name in REGIONS},
            reasons=reasons,
            converged=sound,
            seconds=run.record.seconds,
            score=score,
            source=run,
            **others,
        )


def _by_measure(measured: dict[str, Distances]) -> dict[str, ByRegion]:
    return {
        measure: {
            name: float(measured[name][index])
            if name in measured and np.isfinite(measured[name][index])
            else None
            for name in REGIONS
        }
        for index, measure in enumerate(Distances._fields)
    }
