"""Telling from a table's coordinates whether it is of stations, and which way round they are."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ppl_models.data.columns.dates import holds_dates
from ppl_models.data.grids.dimensions import GRIDS, find_axis
from ppl_models.data.grids.lattice import TURN
from ppl_models.data.grids.stations import date_columns, points_of
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.series.sites import FEWEST_STATIONS, station_index
from ppl_models.data.series.training_table import SeriesRoles
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError

_FEWEST_READINGS = 3  # at a place, on average, for it to be taken for a station
_NAMES = {
    ("rlat", "rlon"): ("rlat", "rlon"),
    ("latitude", "longitude"): (r"(.*[ _.])?lat.*", r"(.*[ _.])?lo?n.*"),
    ("y", "x"): (r"(.*[ _.])?(y|north(ing)?)([ _.].*)?", r"(.*[ _.])?(x|east(ing)?)([ _.].*)?"),
}


class Axes(NamedTuple):
    """Two `columns`, as north and then east if they are so named, and what a `grid` would call them."""

    columns: tuple[str, str]
    grid: tuple[str, str]

    @classmethod
    def of(cls, frame: pd.DataFrame, given: Sequence[str]) -> Self:
        usual = [[find_axis(name, frame.columns) or "" for name in pair] for pair in GRIDS]
        if len(names := given or next(filter(all, usual), ())) != 2:
            raise InputError(
                "A table beside a field, or for kriging, is of stations, which have two coordinates. Name "
                "their columns, as in --coords latitude,longitude."
            )
        require_columns(frame, names, "coordinate")
        for (grid, patterns), pair in product(_NAMES.items(), ((names[0], names[1]), (names[1], names[0]))):
            if all(re.fullmatch(one, name.lower()) for one, name in zip(patterns, pair, strict=True)):
                return cls(pair, grid)
        return cls((names[0], names[1]), (names[0], names[1]))

    def middle(self, frame: pd.DataFrame, settings: DataSettings) -> float | None:
        """The longitude opposite the widest stretch with no station, among those that were written."""
        longitudes = np.unique(points_of(frame, self.columns, None, settings)[1][:, 1])
        if self.grid[1] not in ("longitude", "rlon") or not len(
            longitudes := longitudes[~np.isnan(longitudes)]
        ):
            return None
        around = np.sort(longitudes % TURN)
        widest = (gaps := np.diff(around, append=around[0] + TURN)).argmax()
        middle = around[widest] + (gaps[widest] + TURN) / 2
        return float(middle - TURN * np.round((middle - np.median(longitudes)) / TURN))


def recur(frame: pd.DataFrame, names: SeriesRoles, settings: DataSettings) -> bool:
    """Whether two coordinates are places on a map that come again in frame after frame, and are no image."""
    given = list(names.coordinates)
    if len(given) != 2 or not set(given) <= set(frame) or not (names.series or date_columns(frame)):
        return False
    grid = Axes.of(frame, given).grid
    if grid not in _NAMES or any(holds_dates(frame[name], settings.date_format) for name in given):
        return False
    places = points_of(frame, given, None, settings)[1]
    if not len(places := places[~np.isnan(places).any(axis=1)]):
        return False
    count = station_index(places).max() + 1
    is_image = grid == ("y", "x") and count > np.prod([len(np.unique(axis)) for axis in places.T]) / 2
    return not is_image and FEWEST_STATIONS <= count <= len(frame) / _FEWEST_READINGS
