"""From a long table to the pieces that a neural process trains and is validated on."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table, read_table
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.series.encoding import Rows, SeriesEncoding, row_digests, series_digest
from ppl_models.data.series.inheritance import inherited_encoding
from ppl_models.data.series.likelihood import signal
from ppl_models.data.series.pieces import FEWEST_SERIES, Pieces, Span, choose_span, cut, typical_gap
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.series.training_table import SeriesRoles, TrainingTable
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.summary import summary
from ppl_models.data.task import Points, Task, stacked, unstacked
from ppl_models.data.training_tasks import (
    TEST_KEY,
    VALIDATION_KEY,
    Layout,
    TaskSampler,
    TaskSettings,
    TrainingTasks,
    held_out_tasks,
)
from ppl_models.errors import InputError

_PASSES = 500  # over the pieces of series, by which a few series have long been overfitted
# Held-out tasks in a draw. A latent process decodes each several times, so it gets fewer.
_HELD_OUT, _HELD_OUT_WITH_A_LATENT = 768, 192

logger = logging.getLogger(__name__)


@contextmanager
def series_tasks(
    data: Table | Process,
    roles: Roles,
    settings: DataSettings,
    tasks: TaskSettings,
    model: ModelTraits,
    seed: int,
    earlier: Preprocessor | None = None,
) -> Iterator[TrainingTasks]:
    """Tasks from a long table, or fresh ones from a `Process`. Fine-tuning has an `earlier` encoding."""
    names = SeriesRoles(
        *map(as_names, (roles.target, roles.series, roles.coords, roles.inputs, roles.error_bars))
    )
    if isinstance(data, Process):
        if any(names):
            raise InputError("A Process has only the columns task, x and y. Give it without naming any.")
        if model.support not in (None, "real"):
            raise InputError("A Process gives real numbers. Leave out model.likelihood.")
        yield _from_process(data, settings, model, seed)
        return
    if not names.targets:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    frame, settings = read_table(data, settings, [name for role in names for name in role])
    distinct = without_copies(frame, names.targets, [*names.series, *names.coordinates], settings)
    assert earlier is None or isinstance(earlier, SeriesPreprocessor)
    table = TrainingTable.of(distinct, names, settings)
    yield _from_table(table, len(frame), tasks.validation_share, model, seed, earlier)


def _from_process(process: Process, settings: DataSettings, model: ModelTraits, seed: int) -> TrainingTasks:
    validation, test = _validation_and_test(process, model, seed)
    values = np.concatenate([task.target.y for task in test])
    unscaled = Numeric(name="y", centre=0, scale=1, fill=0, has_gaps=False, standardized=False)
    encoding = SeriesEncoding(
        series=("task",),
        coordinates=(Coordinate(name="x", low=process.extent[0], high=process.extent[1]),),
        target=Numbers(columns=(unscaled,)),
        likelihood=model.likelihood or "gaussian",
        bounds=((float(values.min()), float(values.max())),),
    )
    return TrainingTasks(
        preprocessor=SeriesPreprocessor(encoding, np.zeros(0, int), is_synthetic=True),
        settings=settings,
        layout=replace(process_layout(process), likelihood=encoding.likelihood),
        sampler=process,
        validation=validation,
        test=test,
        enough=None,
        description=process.name,
        held_out="fresh tasks",
        rows=0,
        fingerprint=hashlib.sha256(repr(process).encode()).hexdigest()[:16],
    )


def process_layout(process: Process) -> Layout:
    span, points = process.extent[1] - process.extent[0], process.context[1] + process.targets[1]
    return Layout(points, span=(span,), gap=(span / points / 3,), unit=(1.0,), is_synthetic=True)


def _validation_and_test(sampler: TaskSampler, model: ModelTraits, seed: int) -> tuple[Task, list[Task]]:
    count = _HELD_OUT_WITH_A_LATENT if model.has_latent else _HELD_OUT
    validation, test = (
        held_out_tasks(sampler, count, seed, purpose) for purpose in (VALIDATION_KEY, TEST_KEY)
    )
    return validation, [task.map(lambda points: points.at(points.present)) for task in unstacked(test)]


def _from_table(
    table: TrainingTable,
    rows_read: int,
    share: float,
    model: ModelTraits,
    seed: int,
    earlier: SeriesPreprocessor | None,
) -> TrainingTasks:
    """Hold out a `share` of the series, or of each series' end if there are few."""
    frame, places, series, rng = table.frame, table.places, table.series, np.random.default_rng(seed)
    if encoding := earlier and inherited_encoding(earlier.encoding, table, model):
        span = Span(
            np.multiply(model.span, [axis.unit for axis in encoding.coordinates]), bool(encoding.window)
        )
    else:
        span = choose_span([places[rows] for rows in series], model.receptive_field)
    *parts, held_out = _held_out(places, series, share, rng)
    training, validation = (cut(places, part, span, rng) for part in parts)
    encoding = encoding or table.encoding(span, training, model)
    encoded = encoding.encode(frame, table.settings, observed=True)
    encoding = encoding.covering(encoded.points, places)
    points = _with_baselines(encoding, encoded)
    origin, units = np.array([[axis.centre, axis.unit] for axis in encoding.coordinates]).T
    size = max(len(rows) for rows, _ in training + validation)

    def sampler(pieces: list[tuple]) -> Pieces:
        shifts = [
            (centre - origin) / units * (model.is_equivariant or span.is_window) for _, centre in pieces
        ]
        sets = [points.at(rows) for rows, _ in pieces]
        return Pieces(
            stacked([one._replace(x=one.x - shift) for one, shift in zip(sets, shifts, strict=True)], size)
        )

    layout = Layout(
        most_points=size,
        targets=points.y.shape[1],
        sides=points.side.shape[1],
        likelihood=encoding.likelihood,
        span=tuple(span.size / units),
        gap=tuple(typical_gap([places[rows] / span.size for rows, _ in training]) * span.size / units),
        unit=tuple(units),
        known_noise=bool(encoding.error_bars),
        has_baseline=bool(encoding.baselines),
        **_about_the_targets(encoding, points),
    )
    _log_summary(encoding, len(frame), rows_read)
    digests = [*(series_digest(points.at(rows)) for rows in series), *row_digests(encoded)]
    chosen_by, checked_by = _validation_and_test(sampler(validation), model, seed)
    return TrainingTasks(
        preprocessor=SeriesPreprocessor(
            encoding, np.union1d(digests, earlier.digests if earlier else ()).astype("u4")
        ),
        settings=table.settings,
        layout=layout,
        sampler=sampler(training),
        validation=chosen_by,
        test=checked_by,
        enough=_PASSES * len(training),
        description=f"{len(series):,} series of {len(frame):,} rows in all",
        held_out=held_out,
        rows=len(frame),
        fingerprint=hashlib.sha256(
            b"".join(part[np.concatenate(series)].tobytes() for part in jax.tree.leaves(encoded.points))
        ).hexdigest()[:16],
    )


def _with_baselines(encoding: SeriesEncoding, encoded: Rows) -> Points:
    """Each series' baseline is fitted to all of it."""
    if not encoding.baselines:
        return encoded.points
    wholes = [encoded.points.at(rows) for rows in encoded.members.values()]
    parts = [encoding.with_baselines(Task((whole,), whole)).context for whole in wholes]
    order = np.argsort(np.concatenate(list(encoded.members.values())))
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts)


def _about_the_targets(encoding: SeriesEncoding, points: Points) -> dict[str, Any]:
    """Their fields of the `Layout`."""
    if isinstance(target := encoding.target, Classes):
        return {"classes": len(target.outputs)}
    steps = [np.diff(np.unique(y[live])).min() for y, live in zip(points.y.T, points.live.T, strict=True)]
    level = signal(target, points.y) - (0 if points.baseline is None else points.baseline)
    about = {
        "rounding": 0.0 if encoding.error_bars else float(min(steps) / 12**0.5),
        "level_sd": tuple(np.std(level, axis=0, where=points.live)),
    }
    if target.counts:
        return about | {"offset": tuple(np.mean(level, axis=0, where=points.live))}
    zeros = np.atleast_1d(target.to_model(np.zeros(len(target.names)))) if target.has_zeros else ()
    return about | {"offset": tuple(zeros)}


def _log_summary(encoding: SeriesEncoding, kept: int, read: int) -> None:
    others = {
        "series": encoding.series,
        "coordinates, numbers": [axis.name for axis in encoding.coordinates if not axis.is_date],
        "coordinates, dates": [axis.name for axis in encoding.coordinates if axis.is_date],
        "error bars": [bar.name for bar in encoding.error_bars],
    }
    logger.info("%s", summary(kept, read, encoding.target, encoding.inputs, others=others))


def _held_out(
    places: np.ndarray, series: list[np.ndarray], share: float, rng: np.random.Generator
) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    if len(series) >= FEWEST_SERIES:
        count = int(np.clip(round(share * len(series)), 1, len(series) - 1))
        shuffled = [series[index] for index in rng.permutation(len(series))]
        return shuffled[count:], shuffled[:count], f"{count:,} held-out series"
    ordered = [rows[np.argsort(places[rows, 0], kind="stable")] for rows in series]
    halves = [np.split(rows, [max(int((1 - share) * len(rows)), 1)]) for rows in ordered]
    ends = [end for _, end in halves if len(end)]
    return [start for start, _ in halves], ends, f"the last {share:.0%} of each series"
