"""From a long table to its encoding, and to the pieces that a neural process trains and is validated on."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import folded
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Numeric, learn_input
from ppl_models.data.columns.numbers import as_numbers, holds_numbers
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.columns.warps import bounding_warp, bounds_of
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table, read_table, require_columns
from ppl_models.data.preprocessor import ModelTraits, Roles, as_names
from ppl_models.data.series.encoding import (
    SeriesEncoding,
    members,
    read_places,
    read_values,
    row_digests,
    series_digest,
    with_places,
)
from ppl_models.data.series.pieces import FEWEST_SERIES, Pieces, Span, choose_span, cut, typical_gap
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.encoding import learn_error_bars
from ppl_models.data.tables.summary import summary
from ppl_models.data.task import Task, stacked, unstacked
from ppl_models.data.training_tasks import (
    TEST_KEY,
    VALIDATION_KEY,
    Layout,
    TaskSampler,
    TaskSettings,
    TrainingTasks,
    held_out_tasks,
)
from ppl_models.errors import InputError, listing, warn

FEWEST_ROWS = 20  # With fewer, the part that is held out has too few to choose parameters by.
_SPAN = 4.0  # of a task in encoded coordinates, as in the thesis
_PASSES = 500  # over the pieces of series, by which a few series have long been overfitted
# Held-out tasks in a draw. A latent process decodes each several times, so it gets fewer.
_HELD_OUT, _HELD_OUT_WITH_A_LATENT = 768, 192
_FEWEST_WARPED = 5  # distinct values, to show a target's shape

logger = logging.getLogger(__name__)


class SeriesRoles(NamedTuple):
    """The names of the columns that play each part."""

    targets: Sequence[str]
    series: Sequence[str]
    coordinates: Sequence[str]
    inputs: Sequence[str]
    error_bars: Sequence[str]


@contextmanager
def series_tasks(
    data: Table | Process,
    roles: Roles,
    settings: DataSettings,
    tasks: TaskSettings,
    model: ModelTraits,
    seed: int,
) -> Iterator[TrainingTasks]:
    """Tasks from a long table, or fresh ones from a `Process`."""
    names = SeriesRoles(
        *map(as_names, (roles.target, roles.series, roles.coords, roles.inputs, roles.error_bars))
    )
    if isinstance(data, Process):
        if any(names):
            raise InputError("A Process has only the columns task, x and y. Give it without naming any.")
        yield _from_process(data, settings, model, seed)
        return
    if not names.targets:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    frame, settings = read_table(data, settings, [name for role in names for name in role])
    distinct = without_copies(frame, names.targets, [*names.series, *names.coordinates], settings)
    yield _from_table(distinct, len(frame), names, settings, tasks.validation_share, model, seed)


def _from_process(process: Process, settings: DataSettings, model: ModelTraits, seed: int) -> TrainingTasks:
    validation, test = _validation_and_test(process, model, seed)
    values = np.concatenate([task.target.y for task in test])
    unscaled = Numeric(name="y", centre=0, scale=1, fill=0, has_gaps=False, standardized=False)
    encoding = SeriesEncoding(
        series=("task",),
        coordinates=(Coordinate(name="x", low=process.extent[0], high=process.extent[1]),),
        target=Numbers(columns=(unscaled,)),
        bounds=((float(values.min()), float(values.max())),),
    )
    return TrainingTasks(
        preprocessor=SeriesPreprocessor(encoding, np.zeros(0, int), is_synthetic=True),
        settings=settings,
        layout=process_layout(process),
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
    frame: pd.DataFrame,
    rows_read: int,
    roles: SeriesRoles,
    settings: DataSettings,
    share: float,
    model: ModelTraits,
    seed: int,
) -> TrainingTasks:
    """Hold out a `share` of the series, or of each series' end if there are few."""
    frame, axes = _usable(frame, roles, settings)
    places = read_places(frame, axes, settings)
    series = list(members(frame, roles.series, np.ones(len(frame), bool)).values())
    span = choose_span([places[rows] for rows in series], model.receptive_field)
    rng = np.random.default_rng(seed)
    if not roles.series and np.unique(places, axis=0, return_counts=True)[1].max() > max(
        len(places) / 20, 10
    ):
        warn(
            "Many rows share one place, and all are taken as one series. If there are several, give --series."
        )
    *parts, held_out = _held_out(places, series, share, rng)
    training, validation = (cut(places, part, span, rng) for part in parts)
    encoding = _learn_encoding(
        frame, roles, axes, span, training if model.is_centred else [], settings, model.warps
    )
    points = (encoded := encoding.encode(frame, settings, observed=True)).points
    side_bounds = tuple((float(side.min()), float(side.max())) for side in points.side.T)
    encoding = encoding.model_copy(update={"side_bounds": side_bounds})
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

    steps = [np.diff(np.unique(y[live])).min() for y, live in zip(points.y.T, points.live.T, strict=True)]
    layout = Layout(
        most_points=size,
        targets=len(roles.targets),
        sides=points.side.shape[1],
        rounding=0.0 if roles.error_bars else float(min(steps) / 12**0.5),
        span=tuple(span.size / units),
        gap=tuple(typical_gap([places[rows] / span.size for rows, _ in training]) * span.size / units),
        unit=tuple(units),
        level_sd=tuple(np.std(points.y, axis=0, where=points.live)),
        known_noise=bool(roles.error_bars),
    )
    _log_summary(encoding, len(frame), rows_read)
    digests = [*(series_digest(points.at(rows)) for rows in series), *row_digests(encoded)]
    chosen_by, checked_by = _validation_and_test(sampler(validation), model, seed)
    return TrainingTasks(
        preprocessor=SeriesPreprocessor(encoding, np.unique(digests).astype("u4")),
        settings=settings,
        layout=layout,
        sampler=sampler(training),
        validation=chosen_by,
        test=checked_by,
        enough=_PASSES * len(training),
        description=f"{len(series):,} series of {len(frame):,} rows in all",
        held_out=held_out,
        rows=len(frame),
        fingerprint=hashlib.sha256(
            b"".join(part[np.concatenate(series)].tobytes() for part in points)
        ).hexdigest()[:16],
    )


def _learn_encoding(
    frame: pd.DataFrame,
    roles: SeriesRoles,
    axes: list[Coordinate],
    span: Span,
    pieces: list[tuple],
    settings: DataSettings,
    warps: bool,
) -> SeriesEncoding:
    """Given `pieces`, a target's unit is its sd within one, and not over the table."""
    places, values = read_places(frame, axes, settings), read_values(frame, roles.targets)
    units = span.size / _SPAN if settings.standardize else np.ones(len(axes))
    coordinates = []
    for axis, low, high, unit in zip(axes, places.min(axis=0), places.max(axis=0), units, strict=True):
        scaling = {"low": low, "high": high, "centre": settings.standardize * (low + high) / 2, "unit": unit}
        coordinates.append(Coordinate(**axis.model_dump() | scaling))
    columns = [
        _target(frame[name], y, pieces, settings, warps)
        for name, y in zip(roles.targets, values.T, strict=True)
    ]
    ranges = np.column_stack([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    numbered, target = with_places(frame, axes, places), Numbers(columns=columns)
    return SeriesEncoding(
        series=roles.series,
        coordinates=coordinates,
        inputs=filter(None, [learn_input(numbered[name], settings) for name in roles.inputs]),
        target=target,
        error_bars=learn_error_bars(frame, roles.error_bars, target, settings),
        window=span.size / units if span.is_window else None,
        bounds=[column.to_model(ends) for column, ends in zip(columns, ranges, strict=True)],
    )


def _log_summary(encoding: SeriesEncoding, kept: int, read: int) -> None:
    others = {
        "series": encoding.series,
        "coordinates, numbers": [axis.name for axis in encoding.coordinates if not axis.is_date],
        "coordinates, dates": [axis.name for axis in encoding.coordinates if axis.is_date],
        "error bars": [bar.name for bar in encoding.error_bars],
    }
    logger.info("%s", summary(kept, read, encoding.target, encoding.inputs, others=others))


def _usable(
    frame: pd.DataFrame, roles: SeriesRoles, settings: DataSettings
) -> tuple[pd.DataFrame, list[Coordinate]]:
    """The rows with a series, a place and a target, in an order that does not depend on the table's."""
    for role, names in zip(("target", "series", "coordinate", "input", "noise"), roles, strict=True):
        require_columns(frame, list(names), role)
    if not 1 <= len(roles.coordinates) <= 2:
        raise InputError("A neural process needs one or two coordinates. Name them, as in --coords day.")
    if twice := set(roles.targets) & {*roles.series, *roles.coordinates, *roles.inputs}:
        raise InputError(f"The target {listing(twice)} also has another role. Give it only as the target.")
    if twice := set(roles.series) & set(roles.coordinates):
        raise InputError(f"{listing(twice)} cannot both name a series and place a point in it. Choose one.")
    if text := [name for name in roles.targets if not holds_numbers(frame[name])]:
        raise InputError(f"A neural process predicts numbers, and {listing(text)} holds labels. Use bnn.")
    axes = [Coordinate.of(frame[name], settings) for name in roles.coordinates]
    places, values = read_places(frame, axes, settings), read_values(frame, roles.targets)
    kept = ~np.isnan(places).any(axis=1) & ~np.isnan(values).all(axis=1)
    if not kept.all():
        warn(f"Dropped {np.sum(~kept)} of {len(frame)} rows, which lack a coordinate or every target.")
    series = members(frame, roles.series, kept)
    if (names := pd.Index([" ".join(name) for name in series])).map(folded).nunique() < names.nunique():
        warn(
            f"The series {listing(names[names.map(folded).duplicated(keep=False)], 4)} differ only in case "
            "or spacing, and are kept apart. If they are one, spell them alike."
        )
    rows = np.concatenate([np.zeros(0, int), *series.values()])
    if len(rows) < FEWEST_ROWS:
        raise InputError(f"Too few rows: {len(rows)} are usable, and training needs {FEWEST_ROWS}. Add more.")
    columns = zip((*roles.coordinates, *roles.targets), np.hstack([places, values])[rows].T, strict=True)
    if flat := [name for name, column in columns if is_constant(column)]:
        raise InputError(f"{listing(flat)} is the same in every usable row. Choose a column that varies.")
    errors = [as_numbers(frame[name])[rows] for name in roles.error_bars]
    return frame.iloc[rows[np.lexsort([*errors, *values[rows].T, *places[rows].T])]], axes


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


def _target(
    cells: pd.Series, values: np.ndarray, pieces: list[tuple], settings: DataSettings, warps: bool
) -> Numeric:
    column = Numeric.from_column(cells, settings)
    assert column is not None
    column, known = column.model_copy(update={"has_gaps": False}), values[~np.isnan(values)]
    if not settings.standardize:
        return column
    if warps and len(np.unique(known)) >= _FEWEST_WARPED and (bounds := bounds_of(known))[0] == 0:
        column, bounds = column.measured_from(bounds)
        column = column.model_copy(update={"warp": bounding_warp(column.scaled(known), *bounds)})
    y = column.to_model(values) if column.warp else values / column.scale
    within = [part - part.mean() for rows, _ in pieces if len(part := y[rows][~np.isnan(y[rows])]) > 1]
    share = float(max(np.sqrt(np.mean(np.concatenate(within) ** 2)), 0.01)) if within else 1.0
    if warp := column.warp:
        return column.model_copy(update={"warp": replace(warp, scale=warp.scale * share)})
    return column.model_copy(update={"scale": column.scale * share})
