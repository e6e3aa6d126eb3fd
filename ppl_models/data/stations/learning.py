"""Learning from the stations, and any fields beside them, how a table of places is to be completed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_quantities, holds_numbers
from ppl_models.data.grids.dimensions import find_axis
from ppl_models.data.grids.interpolation import is_within
from ppl_models.data.grids.lattice import MOST_CELLS
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import by_step
from ppl_models.data.grids.stations import date_columns, times_of
from ppl_models.data.grids.times import spanned_cycles
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.io.netcdf import Source
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.series.sites import require_stations, station_index
from ppl_models.data.series.training_table import SeriesRoles
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.columns import Completer, Gridded, StationColumns
from ppl_models.data.stations.coordinates import Axes
from ppl_models.data.stations.preprocessor import StationPreprocessor
from ppl_models.errors import InputError, listing

_BEND = 0.15  # of an input's root mean square, which for heights is about 100 m
_LEAST_SD = 0.03  # of a measure of the terrain, which all have a natural scale of about one


def learn_completer(
    frame: pd.DataFrame,
    names: SeriesRoles,
    settings: DataSettings,
    sources: list[Source],
    earlier: Preprocessor | None,
) -> Completer:
    """A run that goes on training keeps its inputs as they were, and its maps unless others are given."""
    found, frames = Axes.of(frame, names.coordinates), tuple(names.series)
    axes, middle = found.columns, found.middle(frame, settings)
    is_alike = any(all(find_axis(name, source.dataset.dims) for name in axes) for source in sources)
    if not frames and (named := date_columns(frame)):
        times_of(frame, settings, must_parse=True)  # It refuses a clock that lies apart from its dates.
        frames = (next((name for name in named if _is_dated(frame[name], settings)), named[0]),)
    require_columns(frame, frames, "series")
    is_dated = len(frames) == 1 and _is_dated(frame[frames[0]], settings)
    columns = StationColumns(
        axes=axes,
        grid_axes=axes if is_alike else found.grid,
        middle=middle,
        frames=frames,
        is_dated=is_dated,
        inputs=names.inputs,
    )
    if (
        isinstance(earlier, StationPreprocessor)
        and not sources
        and set(earlier.columns.inputs) == set(names.inputs)
    ):
        known = earlier.columns.model_copy(update=columns.model_dump(include={"axes", "frames", "is_dated"}))
        return Completer(known, earlier.completer.stored)
    layers = _layers(names, sources, columns)
    grids = [
        Gridded.of(name, one, is_static=len(one.frames) == 1 and name in names.inputs)
        for name, one in layers.items()
    ]
    columns = columns.model_copy(update={"grids": tuple(grids)})
    stored = [_stored(layers[grid.name], settings) for grid in grids if grid.is_static]
    varying = [
        Source(
            one.name,
            one.dataset.drop_vars([g.variable for g in grids if g.is_static], errors="ignore"),
            one.marks,
        )
        for one in sources
    ]
    table = (plain := Completer(columns, stored, varying, varying))(frame, settings)
    _require_covered(table, plain, layers)
    cycles = spanned_cycles(columns.keys(table)[1], "standard") if is_dated else ()
    points = table[list(axes)].dropna().to_numpy(float)
    points = points[np.unique(station_index(points), return_index=True)[1]] if len(points) else points
    learned = {
        "bends": _bends(table, columns, settings),
        "gap": _gap(points),
        "cycles": earlier.columns.cycles if isinstance(earlier, StationPreprocessor) else cycles,
    }
    completer = replace(plain, columns=(columns := columns.model_copy(update=learned)))
    terrain = {
        one.name: _range(completer.around(one.name, points, settings))
        for one in grids
        if one.name in columns.bends
    }
    return replace(completer, columns=columns.model_copy(update={"terrain": terrain}))


def _range(measures: np.ndarray) -> list[list[float]]:
    """It is empty for one that hardly varies, since scaling would make noise of it."""
    low, high = np.nanmin(measures, axis=0), np.nanmax(measures, axis=0)
    return [low.tolist(), np.where(np.nanstd(measures, axis=0) > _LEAST_SD, high, low).tolist()]


def _is_dated(column: pd.Series, settings: DataSettings) -> bool:
    return times_of(column.to_frame("date"), settings, must_parse=False) is not None


def _layers(names: SeriesRoles, sources: list[Source], columns: StationColumns) -> dict[str, Layer]:
    """By the side input that each gives. A field of the target is one, as a weather model's output is."""
    if len(by_step(sources, names.targets, columns.grid_axes)) > 1:
        raise InputError(
            "The data hold the target at stations and on several grids. Fit the grids alone, and give the "
            "stations as --context when you predict; or leave out all grids but one."
        )
    held = dict.fromkeys(name for source in sources for name in source.dataset.data_vars)
    wanted = {name: find_axis(name, held) for name in names.inputs}
    wanted |= {f"{name} (on the grid)": name for name in names.targets if name in held}
    for source in sources:
        if not set(wanted.values()) & set(source.dataset.data_vars):
            raise InputError(
                f"{source.name} holds {listing(source.dataset.data_vars)}, of which none is an input. Name "
                "one with --inputs, or leave it out."
            )
    return {
        name: Layer.require(variable, sources, columns.grid_axes, "input", columns.middle)
        for name, variable in wanted.items()
        if variable
    }


def _stored(layer: Layer, settings: DataSettings) -> Source:
    """A static map in memory, with its coordinates and its projection."""
    part = layer.parts[0]
    if part.array.size > MOST_CELLS:
        raise InputError(
            f"{layer.title} has {part.array.size:,} cells, and the limit is {MOST_CELLS:,}. Crop it."
        )
    array = part.array.isel(dict.fromkeys(part.frame_dims, 0), drop=True)
    mapping = {key: name for key, name in array.encoding.items() if key == "grid_mapping"}
    values = layer.read(list(layer.frames), layer.box(layer.lattice), layer.lattice)[0].astype("f4")
    refuse_codes(values, layer.title, settings.real_values)
    values = values[np.ix_(*map(np.argsort, part.orders))]
    coords = {name: array[name].variable for name in (*part.grid, *mapping.values()) if name in array.coords}
    about = {
        key: value for key, value in array.attrs.items() if key in ("units", "long_name", "standard_name")
    }
    dataset = xr.Dataset({layer.name: (part.grid, values, about)}, coords).compute().drop_encoding()
    dataset[layer.name].encoding = mapping
    return Source("the training data", dataset)


def _require_covered(table: pd.DataFrame, completer: Completer, layers: dict[str, Layer]) -> None:
    points = table[list(completer.columns.axes)].dropna().to_numpy(float)
    for name, layer in layers.items():
        if min(is_within(layer, points).mean(), table[name].notna().mean()) < 0.5:
            raise InputError(
                f"{layer.title} has no value for most rows of the stations. Give one that covers their "
                "places and times, and check that the two coordinates are not swapped."
            )


def _bends(table: pd.DataFrame, columns: StationColumns, settings: DataSettings) -> dict[str, float]:
    """For each input of numbers that is graded, and the same in every frame."""
    bends = {}
    for name in columns.inputs:
        if name in (*settings.categorical, *columns.axes) or not holds_numbers(table[name]):
            continue
        values = pd.Series(as_quantities(table[name])[0], table.index)
        by_place = values.groupby([table[axis].to_numpy() for axis in columns.axes])
        is_varying = any(grid.name == name and not grid.is_static for grid in columns.grids)
        if not is_varying and (by_place.nunique() > 1).mean() < 0.2 and values.nunique() > 2:
            bends[name] = _BEND * float(np.sqrt(np.mean(by_place.first() ** 2)))
    return bends


def _gap(points: np.ndarray) -> tuple[float, float]:
    """Half the spacing that the stations would have on an even grid, judged by their fourth neighbours."""
    require_stations(len(points))
    gap = float(np.median(KDTree(points).query(points, [5])[0])) / 2.2
    return gap, gap
