"""How far some runs are from a reference."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ppl_models.audits.assessment import Assessment
from ppl_models.audits.reference import Reference
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.query import Probed
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.probes import REGIONS
from ppl_models.inference.registry import BACKENDS
from ppl_models.results import Result, plain
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score


class LatentTasks(NamedTuple):
    """The series or frames on which the latents of a neural process, called `model`, were compared."""

    model: str
    target: Numbers | Classes
    tasks: list[Probed]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Measurements(Result):
    """The figures of a comparison.

    Attributes:
        reference: The reference's diagnostics; `reference_score` holds its scores, on the runs' basis.
        reference_leave_one_out: Without test rows, its scores by leave-one-out, where that is valid.
        runs: Each run's rank, distances and verdicts, in the order in which they were given.
        noise_floor: The same distances, for one half of the reference against the other.
        class_floor: For classes, their `agreement` and `total_variation`.
        skipped: The methods that an audit could not run, each with the reason.
        notes: Where the runs are not quite of one model.
        subsample: If an audit took only some of the rows, how many `rows` it took, `of` how many.
    """

    reference: Check
    reference_score: Score | None
    reference_leave_one_out: Score | None
    runs: tuple[Assessment, ...]
    noise_floor: dict[str, Any]
    class_floor: dict[str, float] | None
    notes: tuple[str, ...]
    against: Reference = field(repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    subsample: dict[str, int] | None = None
    latent_tasks: LatentTasks | None = field(default=None, repr=False)

    @property
    def reference_run(self) -> PosteriorRun:
        return self.against.run

    @property
    def reference_is_exact(self) -> bool:
        """Whether the reference is an exact sampler, without which no verdict is a ground for trust."""
        backend = BACKENDS.get(self.reference_run.record.backend)
        return backend is not None and backend.exact and not self.reference.facts.get("biased")

    @property
    def names(self) -> list[str]:
        """A different short name for each run: its label, or where labels repeat, its file or number."""
        for names in ([run.inference for run in self.runs], [run.run for run in self.runs]):
            if len(set(names)) == len(names):
                return names
        return [f"{run.inference} ({index + 1})" for index, run in enumerate(self.runs)]

    def ranked(self) -> list[tuple[str, Assessment]]:
        return sorted(zip(self.names, self.runs, strict=True), key=lambda pair: pair[1].rank)

    def has_lent_scales_to(self, run: PosteriorRun) -> bool:
        posterior = self.reference_run.predictor
        return posterior.model != run.predictor.model == posterior.model.fixed_at(posterior.median_scales())

    def to_dict(self) -> dict[str, Any]:
        extra = {
            "reference_is_exact": self.reference_is_exact,
            "reference_seconds": self.reference_run.record.seconds,
            "scales": self.scales(),
        }
        return super().to_dict() | plain(extra)

    def to_frame(self) -> pd.DataFrame:
        """The distances as a table.

        Returns:
            One row for each run and region. The last three columns are those of the whole run.
        """
        measures = ("overconfidence", "underconfidence", "mean_error", "at_least", "interval_ratio")
        return pd.DataFrame(
            {"run": name, "region": region, "verdict": run.verdicts[region]}
            | {measure: getattr(run, measure)[region] for measure in measures}
            | {key: getattr(run, key) for key in ("rank", "distance", "joint_distance")}
            for name, run in zip(self.names, self.runs, strict=True)
            for region in REGIONS
        )

    def scales(self) -> dict[str, Any]:
        """The reference's scales and noise, or their posterior medians if it inferred them.

        Returns:
            Their values by name. For a plain network, they are `model.*` settings.
        """
        if self.latent_tasks:
            return {}
        posterior = self.reference_run.predictor
        values = posterior.model.fixed_at(posterior.median_scales()).fixed_scales()
        if "noise" in values:
            values["noise"] = np.multiply(
                values["noise"], self.reference_run.preprocessor.target.typical_unit
            ).tolist()
        return values
