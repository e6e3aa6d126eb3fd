"""Comparing runs on the same data with a reference."""

import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_models.audits.comparison import Comparison
from ppl_models.audits.latents import latent_runs
from ppl_models.audits.reference import MOST_POINTS, Reference
from ppl_models.data.io.dataframes import Table
from ppl_models.devices import as_fitted
from ppl_models.diagnostics.geometry import Geometry
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError
from ppl_models.files import PathLike
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Model
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.load import load
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.runs.score import Score
from ppl_models.runs.training_scores import score_rows, score_without_test_rows

_ONE_EACH = "Give a reference and then one or more runs, each as a run or a path of its own."


def compare(
    reference: Run | PathLike,
    *runs: Run | PathLike,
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
        runs: The runs to judge, or their files. For a neural process, by default, its own encoder.
        at: Points to compare at, in place of the reference's probes. Each is sorted into a region.
        test: Held-out rows to score every run on. Without them, scores are leave-one-out where that is valid.
        context: For a neural process, what has been seen of a few series.
        inference: The backends to infer their latents with. The first, by default `nuts`, is the reference.
        seed: For those. By default, that of the fit.

    Returns:
        Each run's distances and verdicts, and the reference's diagnostics.

    Raises:
        InputError: If the runs were fitted to different data, or have no posterior in common.
    """
    given = [load(run) if isinstance(run, str | os.PathLike) else run for run in (reference, *runs)]
    if not all(isinstance(run, Run) for run in given):
        raise InputError(_ONE_EACH)
    if len(have_posteriors := {isinstance(run.predictor, Posterior) for run in given}) > 1:
        raise InputError("A network and a neural process share no posterior. Score each on the same rows.")
    with as_fitted(given[0].record.device_choice):
        if have_posteriors == {False}:  # Their posteriors are those of their latents, on some context.
            if test is not None:
                raise InputError(
                    "To score a latent's posterior, use `score` with --inference. Leave out the test rows."
                )
            (first, *others), tasks = latent_runs(given[0], given[1:] or given, context, inference, at, seed)
            return replace(
                measure(first, others, first.diagnostics.probes, None),
                notes=(tasks.note,),
                latent_tasks=tasks,
            )
        if context is not None or inference is not None:
            raise InputError("Only a neural process takes a context or an inference here. Leave it out.")
        first, *others = _of_the_same_rows(given)
        probes = first.diagnostics.probes if at is None else _located(first, at)
        rows = None if test is None else first.preprocessor.read(test, first.file_settings)
        return measure(first, others, probes, rows)


def measure(
    reference: PosteriorRun, runs: Sequence[PosteriorRun], probes: Probes, test: pd.DataFrame | None
) -> Comparison:
    """At `probes` in the reference's encoding, with scores on any `test` rows."""

    def score(run: PosteriorRun) -> Score | None:
        if test is None:
            return score_without_test_rows(run)
        return score_rows(run, *run.preprocessor.encoding.reading(run.file_settings).encode_rows(test))

    encoding = reference.preprocessor.encoding.reading(reference.file_settings)
    x = None if test is None else encoding.encode_inputs(test)
    basis = Reference(reference, probes, None if x is None else x[~np.isnan(x).any(axis=1)])
    return Comparison(
        reference=reference.check(),
        reference_score=score(reference),
        runs=tuple(basis.assess(run, score(run)) for run in runs),
        noise_floor=basis.noise_floor(),
        class_floor=basis.class_floor(),
        notes=_model_notes(reference.predictor, runs),
        against=basis,
    )


def _of_the_same_rows(runs: list[PosteriorRun]) -> list[PosteriorRun]:
    if len(runs) < 2:
        raise InputError(_ONE_EACH)
    for run in runs[1:]:
        same_targets = run.preprocessor.target.outputs == runs[0].preprocessor.target.outputs
        if run.record.fingerprint != runs[0].record.fingerprint or not same_targets:
            raise InputError(
                f"{run.path or run.label} was fitted to other rows or columns than the reference, so their "
                "posteriors are not comparable. Fit both to the same data."
            )
    runs[0].warn_if_unconverged()
    return runs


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


def _model_notes(posterior: Posterior, runs: Sequence[PosteriorRun]) -> tuple[str, ...]:
    notes = []
    at_medians = posterior.model.fixed_at(posterior.median_scales())
    differing = [run for run in runs if run.predictor.model != posterior.model]
    if lent := [run.label for run in differing if run.predictor.model == at_medians]:
        notes.append(
            f"These took the reference's posterior medians for {posterior.model.inferred_in_words}, "
            f"which they cannot infer here: {', '.join(lent)}."
        )
    for run in differing:
        if run.predictor.model != at_medians:
            same_network = _unscaled(run.predictor.model) == _unscaled(at_medians)
            what = "other scales or noise" if same_network else "another network, likelihood or scaling"
            notes.append(
                f"{run.path or run.label} has {what} than the reference, so its distance is not due to the "
                "inference alone."
            )
    return tuple(notes)


def _unscaled(model: Model) -> Model:
    return model.unfixed() if isinstance(model, HasPriorScales) else model
