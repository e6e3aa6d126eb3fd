"""From series and settings to a trained process."""

import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table, read_table
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.layout import Layout
from ppl_models.data.series.pieces import Pieces
from ppl_models.data.series.training_data import Roles, TrainingSeries, prepare
from ppl_models.data.settings import as_list
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.summary import summary
from ppl_models.data.task import Source, Task, unstacked
from ppl_models.errors import InputError
from ppl_models.files import PathLike
from ppl_models.inference.processes.batching import Trained
from ppl_models.inference.processes.point_steps import PointStepper, default_steps
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.settings import CONVOLUTIONAL, LATENT
from ppl_models.runs.processes.check import check_training
from ppl_models.runs.processes.config import ProcessConfig
from ppl_models.runs.processes.run import ProcessRun
from ppl_models.runs.record import Record
from ppl_models.training.loop import train

Names = Sequence[str] | None

logger = logging.getLogger(__name__)


def fit_process(
    data: Table | Process,
    target: Any,
    series: Names,
    coords: Names,
    inputs: Names,
    config: ProcessConfig,
    checkpoint: PathLike | None,
) -> ProcessRun:
    if isinstance(data, Process):
        if target is not None or series or coords or inputs or config.model.noise_column:
            raise InputError("A Process has only the columns task, x and y. Give it without naming any.")
        prepared = _endless(data)
    else:
        roles = Roles._make([*map(as_names, (target, series, coords, inputs)), config.model.noise_column])
        prepared, config = _from_table(data, roles, config)
    plan, seed, start = (
        Architecture.of(config.model, prepared.layout),
        config.common.seed,
        time.perf_counter(),
    )
    pieces = prepared.training
    steps = config.train.steps or default_steps(
        plan, config.train, len(pieces.points.x) if isinstance(pieces, Pieces) else None
    )
    what = (
        data.name
        if isinstance(data, Process)
        else f"{prepared.series:,} series of {prepared.rows:,} rows in all"
    )
    logger.info("Training %s on %s, for up to %s steps.", plan.describe(), what, f"{steps:,}")

    # One draw of tasks chooses the parameters, and another checks them.
    choosing, checking = (
        _draw(prepared.validation, seed, part, config.model.name in LATENT) for part in (1, 2)
    )
    identity = [prepared.fingerprint, plan.model_dump(), config.train.model_dump(), steps, seed]
    kept = Checkpoint(checkpoint, "training", identity)
    progress = train(PointStepper(plan, config.train, steps), pieces, choosing, seed, kept)
    trained, tasks = Trained(plan, progress.best), unstacked(checking)
    encoding = prepared.encoding
    if not encoding.bounds:
        values = checking.target.y[checking.target.live]
        encoding = encoding.model_copy(update={"bounds": ((float(values.min()), float(values.max())),)})
    outcome = check_training(trained, encoding, progress, steps, tasks, prepared.held_out)
    record = Record(
        inference=config.label,
        backend=method.backend.name if (method := config.method(None)) else config.label,
        config=config.resolved(),
        seed=seed,
        fingerprint=prepared.fingerprint,
        rows=prepared.rows,
        seconds=kept.earlier_seconds + time.perf_counter() - start,
    )
    return ProcessRun(
        trained=trained,
        encoding=encoding,
        record=record,
        outcome=outcome,
        history=progress.history,
        digests=prepared.digests,
    )


def as_names(given: Any) -> tuple[str, ...]:
    names = as_list(given) if isinstance(given, str) else [] if given is None else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            "A neural process takes its target, series and coordinates by name. Name the columns."
        )
    return tuple(dict.fromkeys(name.strip() for name in names))


def _from_table(data: Table, roles: Roles, config: ProcessConfig) -> tuple[TrainingSeries, ProcessConfig]:
    """And the settings, with what the file showed of its numbers."""
    if not roles.targets:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    frame, settings = read_table(data, config.common.data, [name for own in roles for name in own])
    model = config.model
    prepared = prepare(
        without_copies(frame, roles.targets, [*roles.series, *roles.coordinates], settings),
        roles,
        settings,
        share=config.train.validation_share,
        centred=not model.preset if model.centre is None else model.centre,
        equivariant=model.name in CONVOLUTIONAL,
        receptive_field=model.receptive_field,
        seed=config.common.seed,
    )
    encoding = prepared.encoding
    others = {
        "series": roles.series,
        "coordinates, numbers": [axis.name for axis in encoding.coordinates if not axis.is_date],
        "coordinates, dates": [axis.name for axis in encoding.coordinates if axis.is_date],
        "error bars": roles.error_bars,
    }
    logger.info("%s", summary(prepared.rows, len(frame), encoding.target, encoding.inputs, others=others))
    return prepared, replace(config, common=replace(config.common, data=settings))


def _endless(process: Process) -> TrainingSeries:
    low, high = process.extent
    unscaled = Numeric(name="y", centre=0, scale=1, fill=0, has_gaps=False, standardized=False)
    encoding = SeriesEncoding(
        series=("task",),
        coordinates=(Coordinate(name="x", low=low, high=high),),
        target=Numbers(columns=(unscaled,)),
    )
    fingerprint = hashlib.sha256(repr(process).encode()).hexdigest()[:16]
    layout = Layout.of_process(process)
    return TrainingSeries(
        encoding, layout, process, process, 0, 0, "fresh tasks", fingerprint, np.zeros(0, int)
    )


def _draw(source: Source, seed: int, part: int, is_costly: bool) -> Task:
    def draw(source: Source) -> Task:
        return source.draw(jax.random.fold_in(jax.random.key(seed), 2**31 + part), 192 if is_costly else 768)

    with jax.enable_x64(source.needs_double_precision):
        return jax.device_get(jit(draw)(source))
