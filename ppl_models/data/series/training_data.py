"""From a long table to the pieces that a neural process trains and is validated on."""

import hashlib
import logging
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.datasets.processes import Process
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.series.encoding import Rows, SeriesEncoding, row_digests, series_digest
from ppl_models.data.series.inheritance import inherited_encoding
from ppl_models.data.series.likelihood import signal
from ppl_models.data.series.pieces import (
    FEWEST_SERIES,
    HeldOutStations,
    Pieces,
    Span,
    choose_span,
    cut,
    typical_gap,
)
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.series.sites import require_stations, station_index
from ppl_models.data.series.training_table import SeriesRoles, TrainingTable
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.summary import summary
from ppl_models.data.task import Points, Task, stacked, unstacked
from ppl_models.data.training_tasks import (
    TEST_KEY,
    VALIDATION_KEY,
    Layout,
    StationCounts,
    TaskSampler,
    TrainingTasks,
    held_out_tasks,
)
from ppl_models.errors import InputError

_PASSES = 500  # over the pieces of series, by which a few series have long been overfitted
# Held-out tasks in a draw. A latent process decodes each several times, and stations' tasks vary little.
_HELD_OUT, _FEWER_HELD_OUT = 768, 192
_MOST_PIECES = 8192  # of a network of stations. They take up to 150 MB, and training hardly sees more.

logger = logging.getLogger(__name__)


def process_tasks(
    process: Process, names: SeriesRoles, settings: DataSettings, model: ModelTraits, seed: int
) -> TrainingTasks:
    if any(names):
        raise InputError("A Process has only the columns task, x and y. Give it without naming any.")
    if model.support not in (None, "real") or model.most_stations:
        raise InputError("A Process gives real numbers along one axis. Leave out the likelihood, or kriging.")
    validation, test = _validation_and_test(process, model.has_latent, seed)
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


def _validation_and_test(sampler: TaskSampler, is_costly: bool, seed: int) -> tuple[Task, list[Task]]:
    count = _FEWER_HELD_OUT if is_costly else _HELD_OUT
    validation, test = (
        held_out_tasks(sampler, count, seed, purpose) for purpose in (VALIDATION_KEY, TEST_KEY)
    )
    return validation, [task.map(lambda points: points.at(points.present)) for task in unstacked(test)]


def table_tasks(
    table: TrainingTable,
    rows_read: int,
    share: float,
    model: ModelTraits,
    seed: int,
    earlier: SeriesPreprocessor | None,
) -> TrainingTasks:
    """Hold out a `share` of the series, or of each series' end if there are few; and of any stations."""
    frame, places, series, rng = table.frame, table.places, table.series, np.random.default_rng(seed)
    if encoding := earlier and inherited_encoding(earlier.encoding, table, model):
        span = Span(
            np.multiply(model.span, [axis.unit for axis in encoding.coordinates]), bool(encoding.window)
        )
    else:
        span = choose_span([places[rows] for rows in series], model.receptive_field, table.has_stations)
    *parts, held_out = _held_out(places, series, share, rng, table.has_stations)
    if table.has_stations:
        is_held, stations = _held_out_stations(places, parts[1], share, rng)
        parts[0] = [kept for rows in parts[0] if len(kept := rows[~is_held[rows]])]
        held_out = f"{stations.held_out:,} held-out stations{held_out}"
    training, validation = (cut(places, part, span, rng) for part in parts)
    if table.has_stations:
        validation = [piece for piece in validation if is_held[piece[0]].any()]
        training, validation = (some[:: len(some) // _MOST_PIECES + 1] for some in (training, validation))
    encoding = encoding or table.encoding(span, training, model)
    encoded = encoding.encode(frame, table.settings, observed=True)
    encoding = encoding.covering(encoded.points, places)
    points = _with_baselines(encoding, encoded)
    origin, units = np.array([[axis.centre, axis.unit] for axis in encoding.coordinates]).T
    size = max(len(rows) for rows, _ in training + validation)

    def batch(pieces: list[tuple], points: Points) -> Points:
        shifts = [
            (centre - origin) / units * (model.is_equivariant or span.is_window) for _, centre in pieces
        ]
        sets = [points.at(rows) for rows, _ in pieces]
        return stacked([one._replace(x=one.x - shift) for one, shift in zip(sets, shifts, strict=True)], size)

    held: TaskSampler = Pieces(whole := batch(validation, points))
    if table.has_stations:
        held = HeldOutStations(whole, batch(validation, points._replace(live=is_held[:, None])).live)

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
        has_stations=table.has_stations,
        **_about_the_targets(encoding, points),
    )
    _log_summary(encoding, len(frame), rows_read)
    noun = "frame(s)" if table.has_stations else "series"
    digests = [*(series_digest(points.at(rows)) for rows in series), *row_digests(encoded)]
    chosen_by, checked_by = _validation_and_test(held, model.has_latent or table.has_stations, seed)
    return TrainingTasks(
        preprocessor=SeriesPreprocessor(
            encoding, np.union1d(digests, earlier.digests if earlier else ()).astype("u4")
        ),
        settings=table.settings,
        layout=layout,
        sampler=Pieces(batch(training, points)),
        validation=chosen_by,
        test=checked_by,
        enough=_PASSES * len(training),
        description=f"{len(series):,} {noun} of {len(frame):,} rows in all",
        stations=stations if table.has_stations else None,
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
    places: np.ndarray, series: list[np.ndarray], share: float, rng: np.random.Generator, has_stations: bool
) -> tuple[list[np.ndarray], list[np.ndarray], str]:
    """The rows to train on and those to validate on, by series, and the latter in words."""
    if len(series) >= FEWEST_SERIES:
        count = int(np.clip(round(share * len(series)), 1, len(series) - 1))
        shuffled = [series[index] for index in rng.permutation(len(series))]
        words = f" in {count:,} held-out frames" if has_stations else f"{count:,} held-out series"
        return shuffled[count:], shuffled[:count], words
    if has_stations:
        return series, series, ""
    ordered = [rows[np.argsort(places[rows, 0], kind="stable")] for rows in series]
    halves = [np.split(rows, [max(int((1 - share) * len(rows)), 1)]) for rows in ordered]
    ends = [end for _, end in halves if len(end)]
    return [start for start, _ in halves], ends, f"the last {share:.0%} of each series"


def _held_out_stations(
    places: np.ndarray, validation: list[np.ndarray], share: float, rng: np.random.Generator
) -> tuple[np.ndarray, StationCounts]:
    """Which rows are theirs. They are among those that report in `validation`."""
    station = station_index(places)
    require_stations(station.max() + 1)
    reporting = np.unique(station[np.concatenate(validation)])
    count = max(min(round(share * len(reporting)), len(reporting) - 1), 1)
    return np.isin(station, rng.permutation(reporting)[:count]), StationCounts(
        int(station.max()) + 1 - count, count
    )
