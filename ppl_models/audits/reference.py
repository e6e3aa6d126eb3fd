"""Measuring runs against one reference at one set of probes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ppl_models.audits.answers import EXTERNAL, MOMENTS
from ppl_models.audits.assessment import Assessment, ByRegion
from ppl_models.audits.intervals import Intervals
from ppl_models.data.columns.targets import Classes
from ppl_models.diagnostics.convergence import levelled_off, mixing_by_region
from ppl_models.diagnostics.correlations import JOINT_LIMIT, joint_distance, some_probes
from ppl_models.diagnostics.distances import (
    CHAIN_COARSENESS,
    IDENTICAL,
    PROBABILITY_RESOLUTION,
    Distances,
    Moments,
    RegionReference,
    class_distances,
    distances,
    halves,
    hellinger,
    noise_floor,
    worst_verdict,
)
from ppl_models.diagnostics.probes import PLACES, REGIONS, Probes
from ppl_models.predictors.posterior import row_blocks
from ppl_models.runs.diagnostics import faults
from ppl_models.runs.predict import function_draws, unwarped
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score

MOST_POINTS = 2000  # to compare at. A reference's draws there are held whole.

Scale = Literal["output", "warped mean", "mean"]


def common_scale(reference: PosteriorRun, runs: Sequence[PosteriorRun]) -> Scale:
    """The one on which the function is nearest to normal, so that its sd has the least Monte Carlo error.

    That is the network's own output, if the runs share the reference's warp. Otherwise they have only the
    mean of the target in common. Draws of that can be warped again, but its moments cannot.
    """
    target = reference.preprocessor.target
    if all(run.preprocessor.target == target for run in runs):
        return "output"
    return (
        "warped mean" if target.warp and not any(run.predictor.info.get(MOMENTS) for run in runs) else "mean"
    )


class Reference:
    """What a reference can say at some probes, which are in its own encoding.

    The function is on a `scale` that all the runs can give.
    """

    def __init__(
        self, reference: PosteriorRun, probes: Probes, scale: Scale, test: np.ndarray | None = None
    ) -> None:
        target, posterior = reference.preprocessor.target, reference.predictor
        self.run, self.probes, self.scale = reference, probes, scale
        self.classifies = isinstance(target, Classes)
        self.resolution = PROBABILITY_RESOLUTION if self.classifies else 0.0
        self.class_points = probes.x if test is None or not len(test) else test
        self.members = {name: probes.region == name for name in REGIONS if name in probes.region}
        self.moments, f = self.moments_of(reference, probes.x), self.draws_of(reference, probes.x)
        self.paired = some_probes(len(probes.x), f[0, 0, 0].size)
        self.draws, self.joint_floor = f[:, :, self.paired], self._joint_floor(f[:, :, self.paired])
        if (
            len(posterior.marginals_at(probes.x[:1]).location) == 1
        ):  # in closed form, with no Monte Carlo error
            self.distance_floor, sound = 0.0, reference.check().converged
            self.regions = {
                name: RegionReference(self.moments.at(here), IDENTICAL, sound, False)
                for name, here in self.members.items()
            }
            return

        first, second = map(Moments.pooled, halves(f))
        self.distance_floor = hellinger(first, second, self.resolution)
        chains = f if scale == "output" else posterior.draws_at(probes.x)  # as its own check judged them
        sound = not (posterior.problems or faults(posterior, chains))
        mixing = mixing_by_region(chains, probes.region) if posterior.is_markov else {}
        levelled = posterior.is_markov and levelled_off(posterior.stats["lp"])
        self.regions = {}
        for name, here in self.members.items():
            converged = sound and (not posterior.is_markov or mixing[name].converged)
            moments = self.moments.at(here) if converged else Moments.within_chains(f[:, :, here])
            floor = noise_floor(f[:, :, here], mixed=converged, resolution=self.resolution)
            self.regions[name] = RegionReference(moments, floor, converged, levelled)

    def moments_of(self, run: PosteriorRun, x: np.ndarray) -> Moments:
        """A run's mean and sd of the function."""
        if self.scale == "warped mean":
            return Moments.pooled(self.draws_of(run, x))
        x, target = self.translate(run, x), run.preprocessor.target
        warp = target.warp if self.scale == "mean" else None
        mixtures = (unwarped(run.predictor.marginals_at(x[rows]), warp) for rows in row_blocks(len(x)))
        mean, sd = np.concatenate([(mixture.mean, mixture.sd_function) for mixture in mixtures], axis=1)
        return Moments(target.rescaled(mean), sd * target.scale)

    def draws_of(self, run: PosteriorRun, x: np.ndarray) -> np.ndarray:
        x, target = self.translate(run, x), run.preprocessor.target
        if self.scale == "output":
            return target.rescaled(run.predictor.draws_at(x))
        f, ours = function_draws(run.predictor, target, x), self.run.preprocessor.target
        return f if self.scale == "mean" else ours.rescaled(ours.to_model(f))

    def translate(self, run: PosteriorRun, x: np.ndarray) -> np.ndarray:
        """Points in the reference's encoding, in that of another run."""
        ours, theirs = self.run.preprocessor.encoding, run.preprocessor.encoding
        if (ours.inputs, ours.error_bars) == (theirs.inputs, theirs.error_bars):
            return x
        return theirs.model_copy(update={"dates": {}}).encode_inputs(ours.decode_inputs(x))

    def noise_floor(self) -> dict[str, Any]:
        """Each of a run's figures, for one half of the reference against the other."""
        return _by_measure({name: region.floor for name, region in self.regions.items()}) | {
            "distance": self.distance_floor,
            "joint_distance": _finite(self.joint_floor),
            "interval_ratio": _by_region(self._intervals.noise_floor() if self._intervals else {}),
        }

    def class_floor(self) -> dict[str, float] | None:
        """Agreement and total variation between one half of the reference and the other."""
        if not self.classifies or self.draws[..., 0, 0].size < 2:
            return None
        means = [
            [half.mean(axis=(0, 1)) for half in halves(self.run.predictor.draws_at(self.class_points[rows]))]
            for rows in row_blocks(len(self.class_points))
        ]
        return class_distances(*np.concatenate(means, axis=1))

    def assess(self, run: PosteriorRun, score: Score | None) -> Assessment:
        figures = self._marginal_figures(run) | self._joint_figures(run)
        if self.classifies:
            figures |= class_distances(self._probabilities, self.moments_of(run, self.class_points).mean)
        verdict = worst_verdict(list(filter(None, figures["verdicts"].values())))
        if figures["has_wrong_correlations"] and verdict in ("faithful", "unknown"):
            verdict = (
                "overconfident"  # Some sum or difference of the function's values then varies too little.
            )
        return Assessment(
            run=run.path or run.label,
            inference=run.label,
            backend=run.record.backend,
            interval_ratio=_by_region(self._interval_ratios(run)),
            verdict=verdict,
            converged=run.check().converged,
            seconds=_finite(run.record.seconds),
            score=score,
            source=run,
            **figures,
        )

    def _marginal_figures(self, run: PosteriorRun) -> dict[str, Any]:
        moments, measured, verdicts = self.moments_of(run, self.probes.x), {}, {}
        may_be_chains = run.predictor.is_markov or run.record.backend == EXTERNAL
        resolution = self.resolution * (CHAIN_COARSENESS if may_be_chains else 1)
        reasons = {name: f"No probe lies {PLACES[name]}." for name in REGIONS if name not in self.members}
        for name, region in self.regions.items():
            here = moments.at(self.members[name])
            measured[name] = distances(self.moments.at(self.members[name]), here, resolution)._replace(
                overconfidence=distances(region.moments, here, resolution).overconfidence
            )
            verdicts[name] = region.verdict(measured[name], run_is_sound=run.check().converged)
            if not np.isfinite(measured[name]).all():
                reasons[name] = "An sd is zero or not finite here, so a ratio is infinite."
            elif verdicts[name] == "unknown":
                culprit = (
                    "run is unconverged or degenerate"
                    if region.converged
                    else "reference has not converged here"
                )
                reasons[name] = f"The {culprit}."
        return _by_measure(measured) | {
            "distance": hellinger(self.moments, moments, self.resolution),
            "verdicts": {name: verdicts.get(name) for name in REGIONS},
            "at_least": {name: name in measured and self.regions[name].is_lower_bound for name in REGIONS},
            "reasons": reasons,
            "past_limit": {
                measure: [
                    name
                    for name, found in measured.items()
                    if self.regions[name].exceeded(measure, found[index])
                ]
                for index, measure in enumerate(Distances._fields)
            },
        }

    def _joint_figures(self, run: PosteriorRun) -> dict[str, Any]:
        """Correlations need more draws than moments do, so the run's own noise floor counts too."""
        f = self.draws_of(run, self.probes.x[self.paired])
        distance = joint_distance(self.draws, f, self.resolution)
        limit = np.nanmax([JOINT_LIMIT, self.joint_floor, self._joint_floor(f)])
        counts = all(region.converged for region in self.regions.values())
        return {
            "joint_distance": _finite(distance),
            "has_wrong_correlations": counts and bool(distance > limit),
        }

    def _interval_ratios(self, run: PosteriorRun) -> dict[str, float]:
        if self._intervals is None:
            return {}
        if run.predictor.predicts_anywhere:
            return self._intervals.ratios(run, self.translate(run, self.probes.x))
        moments = self.moments, self.moments_of(run, self.probes.x)
        return self._intervals.normal_ratios(run, *moments, is_warped=self.scale == "warped mean")

    def _joint_floor(self, f: np.ndarray) -> float:
        first, second = halves(f)
        return joint_distance(first, second, self.resolution)

    @cached_property
    def _intervals(self) -> Intervals | None:
        return None if self.classifies else Intervals(self.run, self.probes.x, self.members)

    @cached_property
    def _probabilities(self) -> np.ndarray:
        return self.moments_of(self.run, self.class_points).mean


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _by_region(values: dict[str, float]) -> ByRegion:
    return {name: _finite(values.get(name, np.nan)) for name in REGIONS}


def _by_measure(measured: dict[str, Distances]) -> dict[str, Any]:
    return {
        measure: _by_region({name: found[index] for name, found in measured.items()})
        for index, measure in enumerate(Distances._fields)
    }
