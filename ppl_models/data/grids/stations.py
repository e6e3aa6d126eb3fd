"""A table of places on a grid: stations as a context, or points to predict at."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import as_labels, as_text
from ppl_models.data.columns.coordinates import Coordinate
from ppl_models.data.columns.dates import CLOCK, TIME_OF_DAY
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_numbers, as_quantities
from ppl_models.data.grids.dimensions import TIME, Key, Matcher, find_axis, labels
from ppl_models.data.grids.encoding import FieldEncoding, Variable
from ppl_models.data.grids.lattice import TURN, Box, Lattice
from ppl_models.data.io.dataframes import Table, as_frame, require_columns
from ppl_models.data.io.netcdf import is_gridded, opened
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, warn

_DATES = (TIME, "valid_time", "date", "datetime", "date_time", "timestamp")


@dataclass(frozen=True)
class Places:
    """`members` gives the rows of each frame. A row that lacks a coordinate or its frame is in none."""

    table: pd.DataFrame
    columns: list[str]
    points: np.ndarray
    members: dict[Key, np.ndarray]

    @classmethod
    def of(cls, table: pd.DataFrame, encoding: FieldEncoding, settings: DataSettings) -> Self:
        names, points = points_of(table, encoding.lattice.names, encoding.lattice.middle, settings)
        frames = {dim: as_labels(table[dim]).to_numpy() for dim in encoding.dims if dim in table.columns}
        placed = ~np.isnan(points).any(axis=1)
        if (times := times_of(table, settings, must_parse=TIME in encoding.dims)) is not None:
            placed &= times != ""
            frames[TIME] = times
        rows, dims = np.flatnonzero(placed), sorted(frames)
        if not dims or not len(rows):
            return cls(table, names, points, {(): rows} if len(rows) else {})
        groups = pd.DataFrame(frames).iloc[rows].groupby(dims).indices
        keys = [tuple(zip(dims, np.atleast_1d(group).tolist(), strict=True)) for group in groups]
        members = {key: rows[at] for key, at in zip(keys, groups.values(), strict=True)}
        return cls(table, names, points, members)

    def side_input(self, variable: Variable) -> np.ndarray:
        """The table's values of a side input, such as elevation, and NaN where it has none."""
        if (name := find_axis(variable.name, self.table.columns)) is None:
            return np.full(len(self.table), np.nan)
        values, unit = as_quantities(self.table[name])
        variable.require_units(unit, f"Column {name!r}")
        return values

    def cells(self, lattice: Lattice) -> np.ndarray:
        """Each place's row and column on the lattice, with fractions."""
        return lattice.cells(self.points)

    def box(self, lattice: Lattice, *, nearest: bool = False) -> Box:
        """The cells around the places, or only the `nearest` to each."""
        if not self.members:
            return Box.of((0, 0))
        cells = self.cells(lattice)[np.concatenate(list(self.members.values()))].round(0 if nearest else 3)
        return Box.holding(cells)


def table_of_places(source: Table, encoding: FieldEncoding, settings: DataSettings) -> pd.DataFrame:
    """Read places as a table. A CF station file may use other names, but must use the training units."""
    variables, names = {item.name: item for item in (*encoding.targets, *encoding.inputs)}, {}
    known = [*encoding.lattice.names, *variables]
    with opened([source] * is_gridded(source), "stations") as files:
        for file, name in product(files, known):
            standard = variables[name].about.get("standard_name") if name in variables else None
            if found := _variable(file.dataset, name, standard):
                names[found] = name
                if name in variables:
                    units = file.dataset[found].attrs.get("units")
                    variables[name].require_units(units, f"{found!r} in {file.name}")
    return as_frame(source, settings, [*names] or known, may_be_empty=True).rename(columns=names)


def _variable(dataset: xr.Dataset, name: str, standard: str | None) -> str | None:
    """Find a variable by its name, or else as the only one that CF marks as the same quantity."""
    marked = dataset.cf.standard_names | dataset.cf.coordinates
    alike = marked.get(find_axis(name, marked) or standard, [])
    return find_axis(name, dataset.variables) or (str(alike[0]) if len(alike) == 1 else None)


def points_of(
    table: pd.DataFrame, axes: Sequence[str], middle: float | None, settings: DataSettings
) -> tuple[list[str], np.ndarray]:
    """The columns of the two `axes`, and their values, with any longitudes near the `middle`."""
    names = [find_axis(name, table.columns) or name for name in axes]
    require_columns(table, names, "coordinate")
    points = np.column_stack([as_numbers(table[name]) for name in names])
    for name, values in zip(names, points.T, strict=True):
        refuse_codes(values, f"Column {name!r}", settings.real_values)
    if middle is not None:
        points[:, 1] -= TURN * np.round((points[:, 1] - middle) / TURN)
    return names, points


def date_columns(table: pd.DataFrame) -> list[str]:
    """Those with a name such as `date`."""
    return [name for word in _DATES for name in table.columns if name.lower() == word]


def times_of(table: pd.DataFrame, settings: DataSettings, *, must_parse: bool) -> np.ndarray | None:
    """Each row's time as a frame's label, which is empty where it has none."""
    if (days := _days(table, settings, must_parse=must_parse)) is None:
        return None
    distinct, rows = np.unique(days, return_inverse=True)
    times = labels(np.round(np.nan_to_num(distinct) * 86400).astype("datetime64[s]"))
    return np.where(np.isnan(distinct), "", np.array(times, str))[rows]


def _days(table: pd.DataFrame, settings: DataSettings, *, must_parse: bool) -> np.ndarray | None:
    """Each row's day, from the first column that has a name such as `date` and holds dates."""
    named = date_columns(table)
    clocks = [name for name in named if as_text(table[name]).str.fullmatch(CLOCK).any()]
    if must_parse and clocks and len(named) > 1:
        raise InputError(
            f"The column {clocks[0]!r} holds times of day apart from their dates. Join the two, as in "
            "2024-01-31 12:00, or for daily frames leave it out."
        )
    for name in named:
        column = table[name]
        digits = as_text(column).str.removesuffix(".0")
        if digits.notna().any() and digits.dropna().str.fullmatch(r"\d{8}").all():
            return Coordinate(name=name, is_date=True).read(digits, settings)
        if (axis := Coordinate.of(column, settings)).is_date and axis.scale != TIME_OF_DAY:
            return axis.read(column, settings)
    if must_parse and named and named[0] != TIME and table[named[0]].notna().any():
        raise InputError(
            f"Cannot read the column {named[0]!r} as dates. Write them as 2024-01-31, or say how they are "
            "written, as in --set data.date_format=%d/%m/%Y."
        )
    return None


@dataclass(frozen=True)
class Stations:
    """One column of values at places. It reads as a `Layer` does, and a cell has the mean of those in it."""

    places: Places
    values: np.ndarray
    title: str

    @property
    def frames(self) -> dict[Key, np.ndarray]:
        return self.places.members

    @cached_property
    def match(self) -> Matcher:
        return Matcher(self.frames, self.title)

    def has(self, key: Key) -> bool:
        return self.match(key) is not None

    def box(self, lattice: Lattice) -> Box:
        return self.places.box(lattice, nearest=True)

    def rows(self, key: Key) -> np.ndarray:
        """Those that have a value in a frame."""
        rows = np.zeros(0, int) if (found := self.match(key)) is None else self.frames[found]
        return rows[~np.isnan(self.values[rows])]

    def read(self, keys: Sequence[Key], box: Box, lattice: Lattice) -> np.ndarray:
        total, count = np.zeros((2, len(keys), *box.shape))
        for turn in lattice.turns(box):
            cells = np.round(self.places.cells(lattice)) - [side.start for side in turn]
            is_inside = np.all((cells >= 0) & (cells < box.shape), axis=1)
            for frame, key in enumerate(keys):
                rows = (rows := self.rows(key))[is_inside[rows]]
                np.add.at(total[frame], tuple(cells[rows].astype(int).T), self.values[rows])
                np.add.at(count[frame], tuple(cells[rows].astype(int).T), 1)
        return total / np.where(count > 0, count, np.nan)

    def offsets(self, keys: Sequence[Key], box: Box, lattice: Lattice) -> np.ndarray:
        """Frames × rows × columns × how far each cell's stations lie from its centre, along both axes."""
        cells = self.places.cells(lattice)
        parts = np.where(np.isnan(self.values), np.nan, (cells - np.round(cells)).T)
        return np.stack([replace(self, values=part).read(keys, box, lattice) for part in parts], axis=-1)

    def beside(self, variable: Variable) -> "Stations":
        """The stations' values of a side input, where they have a value of this column."""
        values = self.places.side_input(variable)
        return replace(self, values=np.where(np.isnan(self.values), np.nan, values))

    def review(self, keys: Sequence[Key], near: Box, lattice: Lattice, scale: float) -> None:
        """Refuse rows that need a date, and warn of those that the frames `keys` cannot use as they are."""
        places, live = self.places, ~np.isnan(self.values)
        frames = np.full(len(live), -1)
        for index, rows in enumerate(self.frames.values()):
            frames[rows] = index
        if count := int(np.sum(live & (frames < 0))):
            warn(f"{self.title} has {count:,} row(s) that lack a coordinate or a date. They are left out.")
        table = np.c_[frames, places.points, places.cells(lattice).round(), self.values]
        names = ["frame", "y", "x", "row", "column", "value"]
        rows = pd.DataFrame(table, columns=names)[live & (frames >= 0)]
        if TIME not in self.match.labels and rows.drop_duplicates().duplicated(names[:3]).mean() > 0.25:
            raise InputError(
                f"{self.title} has several values for one place, and no dates to tell them apart. Name its "
                "column of dates time or date, or keep one row for each place."
            )
        times = {dict(key).get(TIME, "") for key in keys}
        others = self.match.labels.get(TIME, set()) - times
        if hours := sorted(time for time in others if time[:10] + "T00:00:00" in times):
            warn(
                f"{self.title} has rows at other hours than the targets, such as {hours[0]}. They are unused."
            )
        if count := int(np.sum(~(rows.row.isin(near.rows) & rows.column.isin(near.columns)))):
            warn(f"{self.title} has {count:,} row(s) far off the grid, which are unused. Check their places.")
        by_cell = rows.groupby(["frame", "row", "column"]).value
        if count := int(np.sum(by_cell.max() - by_cell.min() > scale)):
            warn(
                f"{self.title} has stations that differ widely within one cell, {count:,} time(s). The cell "
                "gets their mean, and its intervals leave out their spread."
            )
