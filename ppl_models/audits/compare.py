"""Comparing runs on the same data with a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

from ppl_models.audits.answers import EXTERNAL, read_answer
from ppl_models.audits.comparison import Comparison
from ppl_models.audits.latents import latent_runs
from ppl_models.audits.reference import MOST_POINTS, Reference, Scale, common_scale
from ppl_models.data.io.dataframes import Table
from ppl_models.devices import as_fitted
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError
from ppl_models.files import PathLike, as_path, is_netcdf, is_path
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Model
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.load import load
from ppl_models.runs.record import RUN_FILE
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.runs.score import Score
from ppl_models.runs.training_scores import leave_one_out, score_rows

_UNWARPED = (
    "An answer gives moments in the target's units, so all are compared without the target's warp. Long "
    "tails make an sd noisy there, and a slight fault may be chance. For a surer verdict, give draws."
)
_HDF5 = b"\x89HDF"
_ONE_EACH = "Give a reference and then one or more runs, each as a run, a DataFrame or a path of its own."


def compare(
    reference: Run | PathLike,
    *runs: Run | Table,
    at: Table | None = None,
    test: Table | None = None,
    context: Table | None = None,
    inference: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> Comparison:
    """Measure how far each run is from a reference that was fitted to the same rows.

    Given a latent neural process and a `context`, measure how far its encoder is from a sampler instead.

    Args:
        reference: An exact run, or its file.
        runs: The runs to judge, or their files. One may also be an outside method's answer at the probes that
            `export` writes, as a DataFrame or a table's file. For a neural process, by default, its own
            encoder.
        at: Points to compare at, in place of the reference's probes. Each is sorted into a region.
        test: Held-out rows to score every run on. Without them, scores are leave-one-out if that is valid
            for all the runs, and are otherwise on the training rows.
        context: For a neural process, what has been seen of some series or frames.
        inference: The backends to infer their latents with. The first, by default `nuts`, is the reference.
        seed: For those. By default, that of the fit.

    Returns:
        Each run's distances and verdicts, and the reference's diagnostics.

    Raises:
        InputError: If the runs were fitted to different data or have no posterior in common, or an answer
            does not suit the probes.
    """
    exact, items = load(reference) if is_path(reference) else reference, [opened(run) for run in runs]
    if not (
        isinstance(exact, Run)
        and all(isinstance(item, Run | pd.DataFrame) or is_path(item) for item in items)
    ):
        raise InputError(_ONE_EACH)
    given = [exact, *(item for item in items if isinstance(item, Run))]
    have_posteriors = {
        not isinstance(item, Run) or isinstance(item.predictor, Posterior) for item in (exact, *items)
    }
    if len(have_posteriors) > 1:
        raise InputError(
            "A neural process shares no posterior with a network or an outside method. Score each on the "
            "same rows."
        )
    with as_fitted(exact.record.device_choice):
        if have_posteriors == {False}:  # Their posteriors are those of their latents, on some context.
            if test is not None:
                raise InputError(
                    "To score a latent's posterior, use `score` with --inference. Leave out the test rows."
                )
            (first, *others), tasks = latent_runs(exact, given[1:] or given, context, inference, at, seed)
            return replace(
                measure(first, others, first.diagnostics.probes, None),
                notes=tasks.notes,
                latent_tasks=tasks,
            )
        if context is not None or inference is not None:
            raise InputError("Only a neural process takes a context or an inference here. Leave it out.")
        if not items:
            raise InputError(_ONE_EACH)
        _require_same_rows(exact, given[1:])
        exact.warn_if_unconverged()
        probes = exact.diagnostics.probes if at is None else _located(exact, at)
        rows = None if test is None else exact.preprocessor.read(test, exact.file_settings)
        others = [item if isinstance(item, Run) else read_answer(item, exact, probes) for item in items]
        return measure(exact, others, probes, rows)


def opened(item: Run | Table, settings: Mapping[str, Any] | None = None) -> Run | Table:
    """The run in a file, if it holds one. Any other file may hold an answer."""
    if not is_path(item):
        return item
    if not (path := as_path(item)).exists():
        raise InputError(f"There is no run file or answer at {item}. Check the path.")
    return load(item, settings=settings) if RUN_FILE.recognises(path) or _is_cut_off_run(path) else item


def _is_cut_off_run(path: Path) -> bool:
    """A table in netCDF has to be named so, and a run need not be."""
    if is_netcdf(path) or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_HDF5)) == _HDF5


def measure(
    reference: PosteriorRun, runs: Sequence[PosteriorRun], probes: Probes, test: pd.DataFrame | None
) -> Comparison:
    """At `probes` in the reference's encoding, with scores on any `test` rows."""
    x = None
    if test is not None and all(run.predictor.predicts_anywhere for run in runs):
        x = reference.preprocessor.encoding.reading(reference.file_settings).encode_inputs(test)
    scale = common_scale(reference, runs)
    basis = Reference(reference, probes, scale, None if x is None else x[~np.isnan(x).any(axis=1)])
    left_out = None if test is not None else leave_one_out(reference)
    reference_score, *scores = _scores(reference, runs, test, left_out)
    assessments = [basis.assess(run, score) for run, score in zip(runs, scores, strict=True)]
    ranks = scipy.stats.rankdata([assessment.distance for assessment in assessments], "ordinal").tolist()
    return Comparison(
        reference=reference.check(),
        reference_score=reference_score,
        reference_leave_one_out=left_out,
        runs=tuple(replace(one, rank=int(rank)) for one, rank in zip(assessments, ranks, strict=True)),
        noise_floor=basis.noise_floor(),
        class_floor=basis.class_floor(),
        notes=_model_notes(reference, runs, scale) if reference.predictor.model is not None else (),
        against=basis,
    )


def _scores(
    reference: PosteriorRun, runs: Sequence[PosteriorRun], test: pd.DataFrame | None, left_out: Score | None
) -> list[Score | None]:
    """The reference's first, and all on one basis. `left_out` is the reference's by leave-one-out."""
    every = [reference, *runs]
    scored = [
        run
        for run in every
        if run.predictor.predicts_anywhere and (test is not None or run.preprocessor.training is not None)
    ]
    found = [left_out, *takewhile(bool, map(leave_one_out, scored[1:]))] if left_out else []
    if len(found) < len(scored):
        found = [score_rows(run, *_rows_to_score(run, test)) for run in scored]
    return [dict(zip(scored, found, strict=True)).get(run) for run in every]


def _rows_to_score(run: PosteriorRun, test: pd.DataFrame | None) -> tuple[np.ndarray, np.ndarray]:
    if test is not None:
        return run.preprocessor.encoding.reading(run.file_settings).encode_rows(test)
    assert run.preprocessor.training is not None
    return run.preprocessor.training


def _require_same_rows(reference: PosteriorRun, runs: list[PosteriorRun]) -> None:
    for run in runs:
        same_targets = run.preprocessor.target.outputs == reference.preprocessor.target.outputs
        if run.record.fingerprint != reference.record.fingerprint or not same_targets:
            raise InputError(
                f"{run.path or run.label} was fitted to other rows or columns than the reference, so their "
                "posteriors are not comparable. Fit both to the same data."
            )


def _located(reference: PosteriorRun, at: Table) -> Probes:
    preprocessor, settings = reference.preprocessor, reference.file_settings
    if preprocessor.training is None:
        raise InputError(
            "The reference was saved without its training rows, so points cannot be sorted into regions. "
            "Compare at its own probes, or save it with the rows."
        )
    encoding, rows = preprocessor.encoding.reading(settings), preprocessor.training[0]
    if not 0 < len(x := encoding.encode_inputs(preprocessor.read(at, settings))) <= MOST_POINTS:
        raise InputError(f"Cannot compare at {len(x):,} points. Give between 1 and {MOST_POINTS:,}.")
    if (blank := np.isnan(x).any(axis=1)).any():
        raise InputError(
            f"{blank.sum():,} of the points to compare at have a blank input or an unseen category, the "
            f"first in row {blank.argmax() + 1}. Fill those in, or leave the rows out."
        )
    return Geometry(rows, encoding.continuous(rows)).locate(x)


def _model_notes(reference: PosteriorRun, runs: Sequence[PosteriorRun], scale: Scale) -> tuple[str, ...]:
    posterior = reference.predictor
    notes = [_UNWARPED] if scale == "mean" and reference.preprocessor.target.warp else []
    words, at_medians = posterior.model.inferred_in_words, posterior.model.fixed_at(posterior.median_scales())
    differing = [run for run in runs if run.predictor.model != posterior.model]
    if lent := [run.label for run in differing if run.predictor.model == at_medians]:
        notes.append(
            f"These took the reference's posterior medians for {words}, which they cannot infer here: "
            f"{', '.join(lent)}. Their times leave out finding those values."
        )
    if outside := [run.label for run in runs if run.record.backend == EXTERNAL]:
        notes.append(
            f"These are known only at the probes, so they have no scores or checks: {', '.join(outside)}. "
            "Their intervals are taken to be normal, with the reference's noise unless they give an "
            "sd_noise."
        )
    for run in (run for run in differing if run.predictor.model != at_medians):
        same_network = _unscaled(run.predictor.model) == _unscaled(at_medians)
        if same_network and run.record.config["model"] == reference.record.config["model"] and words:
            notes.append(f"{run.label} found its own point estimates of {words}.")
        else:
            what = "other scales or noise" if same_network else "another network, likelihood or scaling"
            notes.append(
                f"{run.path or run.label} has {what} than the reference, so its distance is not due to the "
                "inference alone."
            )
    return tuple(notes)


def _unscaled(model: Model) -> Model:
    return model.unfixed() if isinstance(model, HasPriorScales) else model
