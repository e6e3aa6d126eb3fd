"""How far some runs are from a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ppl_models.audits.reference import ByRegion, Judge, Standing
from ppl_models.diagnostics.probes import REGIONS, Probes
from ppl_models.files import PathLike, marked_kind, replacing
from ppl_models.inference.registry import BACKENDS
from ppl_models.models.model import Model
from ppl_models.models.network import Network
from ppl_models.runs.check import Check
from ppl_models.runs.network_run import NetworkRun
from ppl_models.runs.results import Result, plain
from ppl_models.runs.score import Score, score_rows, score_without_test_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT_FILE = marked_kind("a report", rb"(?s)<title>Audit of .*ppl-models \S+ \xc2\xb7 seed \d")


@dataclass(frozen=True)
class Comparison(Result):
    """What `compare` and `audit` return.

    Attributes:
        reference: The reference's diagnostics; `reference_score` holds its scores.
        runs: Each run's distances and verdicts.
        noise_floor: The same distances, for one half of the reference against the other.
        class_floor: For classes, their `agreement` and `total_variation`.
        skipped: The methods that an audit could not run, each with the reason.
        notes: Where the runs are not quite of one model.
        subsample: If an audit took only some of the rows, how many `rows` it took, `of` how many.
    """

    reference: Check
    reference_score: Score | None
    runs: tuple[Standing, ...]
    noise_floor: dict[str, ByRegion]
    class_floor: dict[str, float] | None
    notes: tuple[str, ...]
    judge: Judge = field(repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    subsample: dict[str, int] | None = None

    @property
    def reference_run(self) -> NetworkRun:
        return self.judge.reference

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

    def to_dict(self) -> dict[str, Any]:
        extra = {
            "reference_is_exact": self.reference_is_exact,
            "reference_seconds": self.reference_run.record.seconds,
            "scales": self.scales(),
        }
        return super().to_dict() | plain(extra)

    def to_frame(self) -> pd.DataFrame:
        """One row for each run and region."""
        measures = ("overconfidence", "underconfidence", "mean_error", "at_least")
        return pd.DataFrame(
            {"run": name, "region": region, "verdict": run.verdicts[region]}
            | {measure: getattr(run, measure)[region] for measure in measures}
            for name, run in zip(self.names, self.runs, strict=True)
            for region in REGIONS
        )

    def scales(self) -> dict[str, Any]:
        """The reference's scales and noise, as `model.*` settings; posterior medians if it inferred them."""
        posterior = self.reference_run.posterior
        values = posterior.model.fixed_at(posterior.median_scales()).fixed_scales()
        if "noise" in values:
            values["noise"] = np.multiply(values["noise"], self.reference_run.encoding.target.scale).tolist()
        return values

    def plot(self) -> "Figure":
        """Each run's bands on a slice through the data's widest gap, and the sd ratio along it."""
        from ppl_models.audits.report.slices import plot_slice

        return plot_slice(self)

    def save_report(self, path: PathLike) -> None:
        """Write the report, as one self-contained HTML page."""
        from ppl_models.audits.report.page import render

        with replacing(path, REPORT_FILE) as temporary:
            temporary.write_text(render(self), encoding="utf-8")


def measure(
    reference: NetworkRun, runs: Sequence[NetworkRun], probes: Probes, test: pd.DataFrame | None
) -> Comparison:
    def score(run: NetworkRun) -> Score | None:
        return (
            score_without_test_rows(run) if test is None else score_rows(run, *run.encoding.encode_rows(test))
        )

    x = None if test is None else reference.encoding.encode_inputs(test)
    judge = Judge(reference, probes, None if x is None else x[~np.isnan(x).any(axis=1)])
    return Comparison(
        reference=reference.check(),
        reference_score=score(reference),
        runs=tuple(judge.standing(run, score(run)) for run in runs),
        noise_floor=judge.noise_floor(),
        class_floor=judge.class_floor(),
        notes=_model_notes(reference, runs),
        judge=judge,
    )


def _model_notes(reference: NetworkRun, runs: Sequence[NetworkRun]) -> tuple[str, ...]:
    posterior, notes = reference.posterior, []
    at_medians = posterior.model.fixed_at(posterior.median_scales())
    differing = [run for run in runs if run.posterior.model != posterior.model]
    if lent := [run.label for run in differing if run.posterior.model == at_medians]:
        notes.append(
            f"These took the reference's posterior medians for {posterior.model.inferred_in_words}, "
            f"which they cannot infer here: {', '.join(lent)}."
        )
    for run in differing:
        if run.posterior.model != at_medians:
            same_network = _unscaled(run.posterior.model) == _unscaled(at_medians)
            what = "other scales or noise" if same_network else "another network, likelihood or scaling"
            notes.append(
                f"{run.path or run.label} has {what} than the reference, so its distance is not due to the "
                "inference alone."
            )
    return tuple(notes)


def _unscaled(model: Model) -> Model:
    return (
        replace(model, weight_scale=None, bias_scale=None, noise=None)
        if isinstance(model, Network)
        else model
    )
