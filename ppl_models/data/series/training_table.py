"""The usable rows of a long table, and the encoding that is learned from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import folded, is_missing
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.features import Feature, Numeric, learn_input
from ppl_models.data.columns.labels import distinct_labels, label_codes
from ppl_models.data.columns.numbers import as_numbers, holds_numbers
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.columns.warps import warp_if_lopsided
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.series.baseline import Baseline
from ppl_models.data.series.encoding import SeriesEncoding, members, read_places, with_places
from ppl_models.data.series.likelihood import choose_target, signal
from ppl_models.data.series.pieces import Span
from ppl_models.data.series.seasons import CALENDAR
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import learn_error_bars
from ppl_models.errors import InputError, listing, warn

FEWEST_ROWS = 20  # With fewer, the part that is held out has too few to choose parameters by.
SPAN = 4.0  # of a task in encoded coordinates, as in the thesis


class SeriesRoles(NamedTuple):
    """The names of the columns that play each part."""

    targets: Sequence[str]
    series: Sequence[str]
    coordinates: Sequence[str]
    inputs: Sequence[str]
    error_bars: Sequence[str]


@dataclass(frozen=True)
class TrainingTable:
    """`places` are the rows' coordinates in the user's units, and `series` has the rows of each, in order.

    If it `has_stations`, each series is a frame of one network of them.
    """

    frame: pd.DataFrame
    roles: SeriesRoles
    settings: DataSettings
    axes: list[Coordinate]
    places: np.ndarray
    series: list[np.ndarray]
    has_stations: bool

    @classmethod
    def of(
        cls, frame: pd.DataFrame, roles: SeriesRoles, settings: DataSettings, *, has_stations: bool = False
    ) -> Self:
        """The rows with a series, a place and a target, in an order that does not depend on the table's."""
        _require_roles(frame, roles)
        axes = [Coordinate.of(frame[name], settings) for name in roles.coordinates]
        places = read_places(frame, axes, settings)
        values = np.column_stack([_sortable(frame[name], settings) for name in roles.targets])
        kept = ~np.isnan(places).any(axis=1) & ~np.isnan(values).all(axis=1)
        if not kept.all():
            warn(f"Dropped {np.sum(~kept)} of {len(frame)} rows, which lack a coordinate or every target.")
        series = members(frame, roles.series, kept)
        if (names := pd.Index([" ".join(name) for name in series])).map(folded).nunique() < names.nunique():
            warn(
                f"The series {listing(names[names.map(folded).duplicated(keep=False)], 4)} differ only in "
                "case or spacing, and are kept apart. If they are one, spell them alike."
            )
        rows = np.concatenate([np.zeros(0, int), *series.values()])
        if len(rows) < FEWEST_ROWS:
            raise InputError(
                f"Too few rows: {len(rows)} are usable, and training needs {FEWEST_ROWS}. Add more."
            )
        columns = zip((*roles.coordinates, *roles.targets), np.hstack([places, values])[rows].T, strict=True)
        if flat := [name for name, column in columns if is_constant(column)]:
            raise InputError(f"{listing(flat)} is the same in every usable row. Choose a column that varies.")
        errors = [as_numbers(frame[name])[rows] for name in roles.error_bars]
        rows = rows[np.lexsort([*errors, *values[rows].T, *places[rows].T])]
        frame, places = frame.iloc[rows], places[rows]
        if not roles.series and np.unique(places, axis=0, return_counts=True)[1].max() > max(
            len(rows) / 20, 10
        ):
            warn(
                "Many rows share one place, and all are taken as one series. If there are several, give "
                "--series."
            )
        return cls(
            frame,
            roles,
            settings,
            axes,
            places,
            list(members(frame, roles.series, kept[rows]).values()),
            has_stations,
        )

    def encoding(self, span: Span, pieces: list[tuple], model: ModelTraits) -> SeriesEncoding:
        """For tasks of this `span`. For a centred model, a target's unit is its sd within the `pieces`."""
        frame, roles, settings, places = self.frame, self.roles, self.settings, self.places
        units = span.size / np.array(model.span or SPAN) if settings.standardize else np.ones(len(self.axes))
        centres = settings.standardize * (places.min(axis=0) + places.max(axis=0)) / 2
        x = (places - centres) / units
        target, likelihood = choose_target(
            frame, roles.targets, places / span.size, self.series, settings, model
        )
        numbered = with_places(frame, self.axes, places)
        encoding = SeriesEncoding(
            series=roles.series,
            coordinates=[
                axis.model_copy(update={"centre": float(centre), "unit": float(unit)})
                for axis, centre, unit in zip(self.axes, centres, units, strict=True)
            ],
            inputs=filter(None, [self._input(numbered[name], model) for name in roles.inputs]),
            target=target,
            likelihood=likelihood,
            window=span.size / units if span.is_window else None,
        )
        is_plain = isinstance(target, Classes) or not settings.standardize or likelihood == "bernoulli-gamma"
        has_baseline = span.is_window and len(self.axes) == 1 and model.has_baseline and not is_plain
        if model.periods and not has_baseline:
            raise InputError(
                "model.periods is for long series of numbers along one coordinate, which are cut into "
                "windows. These get no baseline, so leave it out."
            )
        if is_plain or isinstance(target, Classes):
            return encoding.model_copy(update={"error_bars": self._error_bars(target)})
        y, baselines = signal(target, encoding.encode_targets(frame, settings)), []
        if has_baseline:
            baselines = list(self.baselines(encoding, model))
            for rows in self.series:
                for baseline, values in zip(baselines, y.T, strict=False):
                    known = rows[~np.isnan(values[rows])]
                    values[known] -= baseline.given((x[known, 0], values[known]), x[known, 0]).baseline
        if model.is_centred and not target.counts:
            shares = [_sd_within(values, pieces) for values in y.T]
            target = target.model_copy(update={"columns": tuple(map(_in_units_of, target.columns, shares))})
            baselines = [
                baseline.scaled(1 / share) for baseline, share in zip(baselines, shares, strict=False)
            ]
        parts = {"target": target, "baselines": tuple(baselines), "error_bars": self._error_bars(target)}
        return encoding.model_copy(update=parts)

    def _input(self, cells: pd.Series, model: ModelTraits) -> Feature | None:
        column = learn_input(cells, self.settings)
        warps = model.warps and not self.has_stations  # Temperature falls in a straight line with height.
        if not (isinstance(column, Numeric) and warps and self.settings.standardize):
            return column
        values = column.scaled(column.read(cells, self.settings.real_values))
        is_graded = len(np.unique(values := values[~np.isnan(values)])) > 2
        return column.model_copy(update={"warp": warp_if_lopsided(values)}) if is_graded else column

    def _error_bars(self, target: Numbers | Classes) -> tuple:
        return tuple(learn_error_bars(self.frame, self.roles.error_bars, target, self.settings))

    def baselines(self, encoding: SeriesEncoding, model: ModelTraits) -> Iterator[Baseline]:
        """For each target. Any periods that the `encoding` has are tried first, with the calendar's."""
        assert isinstance(encoding.target, Numbers)
        (axis,) = encoding.coordinates
        x, periods = (
            axis.to_model(self.places[:, 0]),
            model.periods and np.divide(model.periods, axis.unit).tolist(),
        )
        calendar = np.divide(CALENDAR if axis.is_date else (), axis.unit).tolist()
        calendar += [period for baseline in encoding.baselines for period in baseline.periods]
        for y in signal(encoding.target, encoding.encode_targets(self.frame, self.settings)).T:
            series = [(x[known], y[known]) for rows in self.series if len(known := rows[~np.isnan(y[rows])])]
            if not any(np.ptp(x) for x, _ in series):  # This target has one place in each series.
                series = [(x[~np.isnan(y)], y[~np.isnan(y)])]
            yield Baseline.learn(series, calendar, periods)


def _require_roles(frame: pd.DataFrame, roles: SeriesRoles) -> None:
    for role, names in zip(("target", "series", "coordinate", "input", "noise"), roles, strict=True):
        require_columns(frame, list(names), role)
    if not roles.coordinates:
        raise InputError("A neural process needs coordinates. Name them, as in --coords day.")
    if twice := set(roles.targets) & {*roles.series, *roles.coordinates, *roles.inputs}:
        raise InputError(f"The target {listing(twice)} also has another role. Give it only as the target.")
    if twice := set(roles.series) & set(roles.coordinates):
        raise InputError(f"{listing(twice)} cannot both name a series and place a point in it. Choose one.")


def _sortable(cells: pd.Series, settings: DataSettings) -> np.ndarray:
    """A target's numbers, or one for each of its labels, with NaN where it is blank."""
    if holds_numbers(cells):
        return as_numbers(cells)
    labels = distinct_labels(cells, exact=cells.name in settings.categorical)
    return np.where(is_missing(cells), np.nan, label_codes(cells, sorted(labels)))


def _sd_within(y: np.ndarray, pieces: list[tuple]) -> float:
    within = [part - part.mean() for rows, _ in pieces if len(part := y[rows][~np.isnan(y[rows])]) > 1]
    return float(max(np.sqrt(np.mean(np.concatenate(within) ** 2)), 0.01)) if within else 1.0


def _in_units_of(column: Numeric, share: float) -> Numeric:
    if warp := column.warp:
        return column.model_copy(update={"warp": replace(warp, scale=warp.scale * share)})
    return column.model_copy(update={"scale": column.scale * share, "sd": column.sd or column.scale})
