"""From a long table to its encoding, and to the pieces that a neural process trains and is validated on."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import folded, warn
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Numeric, learn_input
from ppl_models.data.columns.numbers import as_numbers, holds_numbers
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.series.encoding import (
    SeriesEncoding,
    members,
    read_places,
    read_values,
    row_digests,
    series_digest,
    with_places,
)
from ppl_models.data.series.layout import Layout
from ppl_models.data.series.pieces import FEWEST_SERIES, Pieces, choose_span, cut, typical_gap
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import learn_error_bars
from ppl_models.data.task import Source, stacked
from ppl_models.errors import InputError, listing

FEWEST_ROWS = 20

_SPAN = 4.0  # of a task in encoded coordinates, as in the thesis


class Roles(NamedTuple):
    """The names of the columns that play each part."""

    targets: Sequence[str]
    series: Sequence[str]
    coordinates: Sequence[str]
    inputs: Sequence[str]
    error_bars: Sequence[str]


class TrainingSeries(NamedTuple):
    """`held_out` says in words what `validation` is made of. `digests` are of each series and row."""

    encoding: SeriesEncoding
    layout: Layout
    training: Source
    validation: Source
    rows: int
    series: int
    held_out: str
    fingerprint: str
    digests: np.ndarray


def prepare(
    frame: pd.DataFrame,
    roles: Roles,
    settings: DataSettings,
    *,
    share: float,
    centred: bool,
    equivariant: bool,
    receptive_field: float | None,
    seed: int,
) -> TrainingSeries:
    """Hold out a `share` of the series, or of each series' end if there are few.

    For a `centred` model the targets' unit is their sd within a piece, and not over the table.
    """
    frame, axes = _usable(frame, roles, settings)
    places, values = read_places(frame, axes, settings), read_values(frame, roles.targets)
    series, rng = (
        list(members(frame, roles.series, np.ones(len(frame), bool)).values()),
        np.random.default_rng(seed),
    )
    span = choose_span([places[rows] for rows in series], receptive_field)
    if not roles.series and np.unique(places, axis=0, return_counts=True)[1].max() > max(
        len(places) / 20, 10
    ):
        warn(
            "Many rows share one place, and all are taken as one series. If there are several, give --series."
        )
    *parts, held_out = _held_out(places, series, share, rng)
    training, validation = (cut(places, part, span, rng) for part in parts)

    units = span.size / _SPAN if settings.standardize else np.ones(len(axes))
    scaled = [
        {"low": own.min(), "high": own.max(), "centre": settings.standardize * (own.min() + own.max()) / 2}
        for own in places.T
    ]
    columns = tuple(
        _target(frame[name], own, training if centred else [], settings)
        for name, own in zip(roles.targets, values.T, strict=True)
    )
    numbered, target = with_places(frame, axes, places), Numbers(columns=columns)
    encoding = SeriesEncoding(
        series=roles.series,
        coordinates=[
            Coordinate(**axis.model_dump() | own | {"unit": unit})
            for axis, own, unit in zip(axes, scaled, units, strict=True)
        ],
        inputs=filter(None, [learn_input(numbered[name], settings) for name in roles.inputs]),
        target=target,
        error_bars=learn_error_bars(frame, roles.error_bars, target, settings),
        window=span.size / units if span.is_window else None,
        bounds=[
            column.to_model(np.array([np.nanmin(own), np.nanmax(own)]))
            for column, own in zip(columns, values.T, strict=True)
        ],
    )
    points = (encoded := encoding.encode(frame, settings, observed=True)).points
    side_bounds = tuple((float(own.min()), float(own.max())) for own in points.side.T)
    encoding = encoding.model_copy(update={"side_bounds": side_bounds})
    size, origin = max(len(rows) for rows, _ in training + validation), [own["centre"] for own in scaled]

    def batch(pieces: list[tuple]) -> Pieces:
        shifts = [(centre - origin) / units * (equivariant or span.is_window) for _, centre in pieces]
        sets = [points.at(rows) for rows, _ in pieces]
        moved = [own._replace(x=own.x - shift) for own, shift in zip(sets, shifts, strict=True)]
        return Pieces(stacked(moved, size))

    steps = [np.diff(np.unique(own[live])).min() for own, live in zip(points.y.T, points.live.T, strict=True)]
    layout = Layout(
        span=tuple(span.size / units),
        gap=tuple(typical_gap([places[rows] / span.size for rows, _ in training]) * span.size / units),
        unit=tuple(units),
        most_points=size,
        level_sd=tuple(np.nanstd(values, axis=0) / target.scale),
        sides=points.side.shape[1],
        known_noise=bool(roles.error_bars),
        rounding=0.0 if roles.error_bars else float(min(steps) / 12**0.5),
        is_table=True,
    )
    digest = hashlib.sha256(b"".join(part[np.concatenate(series)].tobytes() for part in points))
    digests = np.unique([*(series_digest(points.at(rows)) for rows in series), *row_digests(encoded)]).astype(
        "u4"
    )
    counts = (len(frame), len(series), held_out, digest.hexdigest()[:16])
    return TrainingSeries(encoding, layout, batch(training), batch(validation), *counts, digests)


def _usable(
    frame: pd.DataFrame, roles: Roles, settings: DataSettings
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
    if flat := [name for name, own in columns if is_constant(own)]:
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


def _target(cells: pd.Series, values: np.ndarray, pieces: list[tuple], settings: DataSettings) -> Numeric:
    column, standardize = Numeric.from_column(cells, settings), settings.standardize
    assert column is not None
    within = [own - own.mean() for rows, _ in pieces if len(own := values[rows][~np.isnan(values[rows])]) > 1]
    spread = np.sqrt(np.mean(np.concatenate(within) ** 2)) if within and standardize else column.scale
    return column.model_copy(update={"has_gaps": False, "scale": float(max(spread, column.scale / 100))})
