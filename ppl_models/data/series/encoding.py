"""The map between a long table of series and the points that a neural process sees."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.cells import MISSING_CATEGORY, as_labels, is_missing
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.series.baseline import Baseline
from ppl_models.data.series.likelihood import signal
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import ErrorBar
from ppl_models.data.task import Points, Task
from ppl_models.errors import InputError, listing, warn

Name = tuple[str, ...]


class Rows(NamedTuple):
    """A table's points, in its order, and the rows of each series that have a place."""

    points: Points
    members: dict[Name, np.ndarray]


class SeriesEncoding(BaseModel, frozen=True):
    """Its statistics come from the table that was fitted, held-out series included.

    Attributes:
        series: The columns that together name a series. With none, a table is one series.
        likelihood: The one that the target is encoded for.
        baselines: For long series along one coordinate, the trend and the seasons of each target.
        window: If series are cut into windows, their size in encoded coordinates.
        bounds: The least and the greatest encoded value of each target in training.
        side_bounds: The same for each side feature.
    """

    series: tuple[str, ...]
    coordinates: tuple[Coordinate, ...]
    inputs: tuple[Numeric | Categorical, ...] = ()
    target: Numbers | Classes
    likelihood: str = "gaussian"
    baselines: tuple[Baseline, ...] = ()
    error_bars: tuple[ErrorBar, ...] = ()
    window: tuple[float, ...] | None = None
    bounds: tuple[tuple[float, float], ...] = ()
    side_bounds: tuple[tuple[float, float], ...] = ()

    @property
    def no_points(self) -> Points:
        sides, y = sum(len(column.features) for column in self.inputs), np.zeros((0, len(self.target.names)))
        return Points(np.zeros((0, len(self.coordinates))), np.zeros((0, sides)), y, y, y == 0)

    def encode(self, frame: pd.DataFrame, settings: DataSettings, *, observed: bool) -> Rows:
        """Unless the targets are `observed`, any in the table are ignored, and every value is live."""
        require_columns(frame, [column.name for column in self.inputs], "input")
        places = read_places(frame, self.coordinates, settings)
        x = np.column_stack(
            [axis.to_model(place) for axis, place in zip(self.coordinates, places.T, strict=True)]
        )
        y = (
            self.encode_targets(frame, settings)
            if observed
            else np.zeros((len(frame), len(self.target.names)))
        )
        live = ~np.isnan(y) & ~np.isnan(x).any(axis=1, keepdims=True)
        if observed and not (used := live.any(axis=1)).all():
            warn(f"Dropped {np.sum(~used)} of {len(frame)} rows, which lack a coordinate or every target.")

        kept, numbered = live.any(axis=1), with_places(frame, self.coordinates, places)
        blocks = [column.encode(numbered[column.name][kept], settings.real_values) for column in self.inputs]
        side, error = np.zeros((len(frame), sum(block.shape[1] for block in blocks))), np.zeros(y.shape)
        side[kept] = np.hstack([side[kept, :0], *blocks])
        for index, bar in enumerate(self.error_bars):
            error[live[:, index], index] = bar.encode(frame[live[:, index]], observed)[:, 0]
        return Rows(Points(x, side, np.nan_to_num(y), error, live), members(frame, self.series, kept))

    def encode_targets(self, frame: pd.DataFrame, settings: DataSettings) -> np.ndarray:
        """Rows × targets, with NaN where one is blank."""
        require_columns(frame, self.target.names, "target")
        y = np.full((len(frame), len(self.target.names)), np.nan)
        rows = (
            ~is_missing(frame[self.target.name])
            if isinstance(self.target, Classes)
            else np.ones(len(y), bool)
        )
        y[rows] = self.target.encode(frame[rows], settings.real_values).reshape(y[rows].shape)
        if self.likelihood == "bernoulli-gamma" and np.any(y < 0):
            raise InputError(
                f"Under {self.likelihood}, {self.target.name!r} cannot be negative. Correct those rows."
            )
        return y

    def with_baselines(self, task: Task[Points]) -> Task[Points]:
        """For a whole series in order, with any baselines that its context gives.

        Their seasonal parts are further side inputs. The targets' `drift` is that of the baselines alone.
        """
        if not self.baselines:
            return task
        assert isinstance(self.target, Numbers)
        context, x = task.context, np.concatenate([task.context.x, task.target.x])[:, 0]
        columns = zip(self.baselines, signal(self.target, context.y).T, context.live.T, strict=True)
        fits = [baseline.given((context.x[live, 0], y[live]), x) for baseline, y, live in columns]
        given, asked = np.split(np.transpose(fits, (1, 2, 0)), [len(context.x)], axis=1)
        context, target = (
            points._replace(baseline=baseline, side=np.hstack([points.side, np.arcsinh(seasons)]))
            for points, (baseline, seasons, _) in ((context, given), (task.target, asked))
        )
        return replace(task, contexts=(context,), target=target._replace(drift=np.sqrt(asked[2])))

    def covering(self, points: Points, places: np.ndarray) -> Self:
        """With bounds that hold these training rows too, whose `places` are in the user's units."""

        def widened(bounds: Sequence[tuple[float, float]], columns: Sequence[np.ndarray]) -> tuple:
            ends = [
                np.append(values, bounds[index] if bounds else ()) for index, values in enumerate(columns)
            ]
            return tuple((float(values.min()), float(values.max())) for values in ends)

        known = [(axis.low, axis.high) for axis in self.coordinates if axis.low < axis.high]
        ends = zip(self.coordinates, widened(known, list(places.T)), strict=True)
        return self.model_copy(
            update={
                "coordinates": tuple(
                    axis.model_copy(update={"low": low, "high": high}) for axis, (low, high) in ends
                ),
                "bounds": widened(
                    self.bounds, [y[live] for y, live in zip(points.y.T, points.live.T, strict=True)]
                ),
                "side_bounds": widened(self.side_bounds, list(points.side.T)),
            }
        )


def series_digest(*parts: Points) -> int:
    """By which a series is known again, however it is named, ordered or split."""
    return zlib.crc32(np.sort(np.concatenate([part.y[part.live] for part in parts])).astype("<f4").tobytes())


def row_digests(rows: Rows) -> list[int]:
    """By which part of a series is known again, under the same name."""
    values = np.hstack([rows.points.x, rows.points.y]).astype("<f4")
    starts = {name: zlib.crc32("\0".join(name).encode()) for name in rows.members}
    return [
        zlib.crc32(row.tobytes(), starts[name]) for name, part in rows.members.items() for row in values[part]
    ]


def read_places(frame: pd.DataFrame, axes: Sequence[Coordinate], settings: DataSettings) -> np.ndarray:
    require_columns(frame, [axis.name for axis in axes], "coordinate")
    return np.column_stack([axis.read(frame[axis.name], settings) for axis in axes])


def with_places(frame: pd.DataFrame, axes: Sequence[Coordinate], places: np.ndarray) -> pd.DataFrame:
    """With the coordinates as numbers, so that a date can be a side input too."""
    return frame.assign(**{axis.name: values for axis, values in zip(axes, places.T, strict=True)})


def members(frame: pd.DataFrame, series: Sequence[str], kept: np.ndarray) -> dict[Name, np.ndarray]:
    """The positions of the `kept` rows in each series. A row without a label belongs to none."""
    require_columns(frame, list(series), "series")
    if not series:
        return {(): np.flatnonzero(kept)} if kept.any() else {}
    labels = pd.DataFrame({name: as_labels(frame[name]).to_numpy() for name in series})
    nameless = (labels == MISSING_CATEGORY).any(axis=1).to_numpy() & kept
    if nameless.any():
        warn(f"Left out {nameless.sum()} row(s) with no value of {listing(series)}, and so in no series.")
    rows = np.flatnonzero(kept & ~nameless)
    groups = labels.iloc[rows].groupby(list(series)).indices
    return {name if isinstance(name, tuple) else (name,): rows[part] for name, part in sorted(groups.items())}
