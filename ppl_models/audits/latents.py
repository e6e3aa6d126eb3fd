"""A latent process's answers about a few series, from its encoder and from backends, as runs to compare."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl_models.audits.measurements import LatentTasks
from ppl_models.audits.reference import MOST_POINTS
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.io.dataframes import Table
from ppl_models.data.series.novelty import cut_dense_contexts
from ppl_models.data.series.pairing import SeriesTask, pair_up
from ppl_models.data.series.preprocessor import SeriesPreprocessor, as_batch
from ppl_models.data.series.probes import around, regions
from ppl_models.data.settings import as_list
from ppl_models.data.tables.encoding import Encoding
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError, listing, warn
from ppl_models.inference.latents import infer_latents
from ppl_models.inference.method import ENCODER
from ppl_models.inference.registry import LATENT_REFERENCE
from ppl_models.models.processes.architecture import LATENT
from ppl_models.models.processes.latent_model import LatentModel
from ppl_models.predictors.amortised.scattered import ScatteredPredictor
from ppl_models.runs.config import Config, resolve
from ppl_models.runs.diagnostics import diagnose
from ppl_models.runs.run import PosteriorRun, Run

_MOST_SERIES = 8  # Each is a fit of its own, which takes tens of seconds.

SeriesRun = Run[SeriesPreprocessor, ScatteredPredictor]


def latent_runs(
    process: Run,
    encoders: Sequence[Run],
    context: Table | None,
    inference: str | Sequence[str] | None,
    at: Table | None,
    seed: int | None,
) -> tuple[list[PosteriorRun], LatentTasks]:
    """The reference first. The runs are in encoded units, and a row of their `x` is as for `Latents`."""
    _require_comparable(process, encoders)
    config = resolve(process.record.config, kind=process.preprocessor.kind)
    first, *others = dict.fromkeys(
        as_list(inference or (LATENT_REFERENCE if process.label == ENCODER else process.label))
    )
    if first == ENCODER:
        raise InputError("The first inference is the reference, and the encoder is always judged. Give nuts.")
    for label in (first, *others):
        config.latent_method(label)
    tasks = _tasks(process, context, at, process.seed(seed))
    x = [LatentModel.as_rows(series.task.target)[0] for series in tasks]
    probes = Probes(
        np.vstack([np.column_stack([np.full(len(rows), index), rows]) for index, rows in enumerate(x)]),
        np.concatenate(
            [np.repeat(regions(series.task), len(process.preprocessor.target.names)) for series in tasks]
        ),
    )
    runs = [_as_run(process, config, first, tasks, probes)]
    runs[0].warn_if_unconverged()
    runs += [_as_run(run, config, ENCODER, tasks, probes) for run in encoders]
    runs += [_as_run(process, config, label, tasks, probes) for label in others if label != ENCODER]
    note = (
        f"In each of {len(tasks)} series, {first} takes its prior from the encoder's answer to "
        f"{config.prior_share:.0%} of the context, and observes the rest. The encoder is given all of it. "
        "A consistent process would give one answer for every such split. The noise floor leaves the split "
        "out, so try another --seed before relying on the size of a distance."
    )
    return runs, LatentTasks(process.predictor.traits.name, process.preprocessor.encoding, tasks, note)


def _require_comparable(process: Run, encoders: Sequence[Run]) -> None:
    if any(run.preprocessor.is_gridded for run in (process, *encoders)):
        raise InputError(
            "A process on a grid has no exact posterior to be compared with. Score each run on the same "
            "held-out frames, with the same context."
        )
    if not all(run.predictor.traits.has_latent for run in (process, *encoders)):
        raise InputError(
            f"Only {listing(LATENT)} have a latent whose posterior can be compared. Score other neural "
            "processes on held-out series."
        )
    if any(run.preprocessor.encoding != process.preprocessor.encoding for run in encoders):
        raise InputError("These processes were fitted to different series or columns. Fit them to the same.")


def _tasks(process: SeriesRun, context: Table | None, at: Table | None, seed: int) -> list[SeriesTask]:
    """Series are taken in the order of their names."""
    preprocessor, settings, traits = process.preprocessor, process.file_settings, process.predictor.traits
    if context is None or not (given := preprocessor.encode_context(context, settings)).members:
        raise InputError(
            "A latent is inferred from what has been seen of a series. Give that with --context."
        )
    targets = (
        given
        if at is None
        else preprocessor.encoding.encode(preprocessor.read(at, settings), settings, observed=False)
    )
    tasks = [
        series
        for series in pair_up(preprocessor.encoding, targets, given, seed)
        if len(series.task.context.x)
    ]
    if len(tasks) > _MOST_SERIES:
        warn(
            f"Each series is a fit of its own, so only the first {_MOST_SERIES} of {len(tasks)} are compared."
        )
    tasks = tasks[:_MOST_SERIES]
    if at is None:
        span = np.array(traits.span)
        return [one._replace(task=replace(one.task, target=around(one.task.context, span))) for one in tasks]
    if not 0 < (count := sum(len(series.rows) for series in tasks)) <= MOST_POINTS:
        raise InputError(
            f"Cannot compare at {count:,} points. Give 1 to {MOST_POINTS:,}, in the context's series."
        )
    return tasks


def _as_run(
    process: SeriesRun, config: Config, label: str, tasks: list[SeriesTask], probes: Probes
) -> PosteriorRun:
    start, method = time.perf_counter(), config.latent_method(label)
    process.warn_if_unconverged()
    batch = as_batch(cut_dense_contexts(process.predictor.traits, tasks))
    posterior = infer_latents(process.predictor, batch, method, config.prior_share)
    about = {"inference": label, "backend": method.backend.name if method else ENCODER}
    sizes = {
        "rows": sum(len(series.task.context.x) for series in tasks),
        "seconds": time.perf_counter() - start,
    }
    record, target = process.record.model_copy(update=about | sizes), process.preprocessor.target
    unscaled = target.columns[0].model_copy(
        update={"name": target.name, "centre": 0.0, "scale": 1.0, "warp": None}
    )
    preprocessor = TablePreprocessor(Encoding(inputs=(), unused=(), target=Numbers(columns=(unscaled,))))
    diagnostics = diagnose(posterior, preprocessor, record, probes)
    return Run(record, preprocessor, posterior, diagnostics, None if method else process.path)
