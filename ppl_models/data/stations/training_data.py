"""From a long table of stations, and any fields beside it, to the tasks that a process trains on."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from ppl_models.data.columns.dates import holds_dates
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.numbers import as_quantities, holds_numbers
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.contexts import sort_sources
from ppl_models.data.datasets.processes import Process
from ppl_models.data.grids.dimensions import GRIDS, find_axis
from ppl_models.data.grids.lattice import MOST_CELLS, TURN
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import by_step
from ppl_models.data.grids.stations import date_columns, points_of, times_of
from ppl_models.data.grids.times import spanned_cycles
from ppl_models.data.io.dataframes import Table, read_table, require_columns
from ppl_models.data.io.netcdf import Source, is_field, opened
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.series.training_data import process_tasks, table_tasks
from ppl_models.data.series.training_table import SeriesRoles, TrainingTable
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.columns import COMPRESSED, Completer, Gridded, StationColumns
from ppl_models.data.stations.preprocessor import StationPreprocessor
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.imputation import feature_slices
from ppl_models.data.training_tasks import TaskSettings, TrainingTasks
from ppl_models.errors import InputError, listing
from ppl_models.files import several

FEWEST_STATIONS = 8  # With fewer, too few are left to learn how they covary once one is held out.

_FEWEST_READINGS = 3  # at a place, on average, for it to be taken for a station
_BEND = 0.15  # of an input's root mean square, which for heights is about 100 m
_LEAST_SD = 0.03  # of a measure of the terrain, which all have a natural scale of about one
_FAR = 10.0  # sds
_ON_THE_GLOBE, _ON_A_MAP = (
    (r"r?lat.*", r"r?lo?n.*"),
    (r"(.*_)?(y|north(ing)?)(_.*)?", r"(.*_)?(x|east(ing)?)(_.*)?"),
)


@contextmanager
def scattered_tasks(
    data: Table | Process,
    roles: Roles,
    settings: DataSettings,
    tasks: TaskSettings,
    model: ModelTraits,
    seed: int,
    earlier: Preprocessor | None = None,
) -> Iterator[TrainingTasks]:
    """Tasks from stations, from other series, or from a `Process`. Fine-tuning has an `earlier` encoding."""
    assert earlier is None or isinstance(earlier, SeriesPreprocessor)
    names = SeriesRoles(
        *map(as_names, (roles.target, roles.series, roles.coords, roles.inputs, roles.error_bars))
    )
    if isinstance(data, Process):
        yield process_tasks(data, names, settings, model, seed)
        return
    if not names.targets:
        raise InputError("Nothing was given to predict. Name a column, as in target='y'.")
    tables, fields = sort_sources(data) if any(map(is_field, several(data))) else ([], [])
    rows, fields = (tables if tables[1:] else tables[0], fields) if tables else (data, [])
    frame, settings = read_table(rows, settings, [name for role in names for name in role])
    are_stations = bool(fields or model.most_stations) or _recur(frame, names, settings)
    with opened(fields, "data", names.targets[0], settings.na_values) as sources:
        completer, count = None, len(frame)
        if isinstance(earlier, StationPreprocessor) or (are_stations and not earlier):
            completer = _completer(frame, names, settings, sources, earlier)
            frame, names = _completed(frame, names, settings, completer)
        distinct = without_copies(frame, names.targets, [*names.series, *names.coordinates], settings)
        table = TrainingTable.of(distinct, names, settings, has_stations=are_stations or bool(completer))
        found = table_tasks(table, count, tasks.validation_share, model, seed, earlier)
    if completer and isinstance(series := found.preprocessor, SeriesPreprocessor):
        completer = Completer(completer.columns, completer.stored)
        encoding = _covering(series.encoding, completer)
        found = replace(
            found, preprocessor=StationPreprocessor(encoding, series.digests, completer=completer)
        )
    yield found


def _recur(frame: pd.DataFrame, names: SeriesRoles, settings: DataSettings) -> bool:
    """Whether two coordinates are places on a map that come again in frame after frame, and are no image."""
    coordinates = list(names.coordinates)
    if (
        len(coordinates) != 2
        or not set(coordinates) <= set(frame)
        or not (names.series or date_columns(frame))
    ):
        return False
    places = frame[coordinates].dropna().drop_duplicates()
    is_image = len(places) > places.nunique().prod() / 2
    is_mapped = _ordered(coordinates, _ON_THE_GLOBE) or (_ordered(coordinates, _ON_A_MAP) and not is_image)
    has_dates = any(holds_dates(frame[name], settings.date_format) for name in coordinates)
    return (
        bool(is_mapped) and not has_dates and FEWEST_STATIONS <= len(places) <= len(frame) / _FEWEST_READINGS
    )


def _ordered(names: Sequence[str], patterns: Sequence[str]) -> tuple[str, str] | None:
    """The two names as north and then east, if that is what they are."""
    for north, east in ((names[0], names[1]), (names[1], names[0])):
        if re.fullmatch(patterns[0], north.lower()) and re.fullmatch(patterns[1], east.lower()):
            return north, east
    return None


def _axes(frame: pd.DataFrame, given: Sequence[str]) -> tuple[str, str]:
    usual = [[find_axis(name, frame.columns) or "" for name in pair] for pair in GRIDS]
    if len(names := given or next(filter(all, usual), ())) != 2:
        raise InputError(
            "Stations have two coordinates. Name their columns, as in --coords latitude,longitude."
        )
    require_columns(frame, names, "coordinate")
    return _ordered(names, _ON_THE_GLOBE) or _ordered(names, _ON_A_MAP) or (names[0], names[1])


def _completer(
    frame: pd.DataFrame,
    names: SeriesRoles,
    settings: DataSettings,
    sources: list[Source],
    earlier: Preprocessor | None,
) -> Completer:
    """A run that goes on training keeps its inputs as they were, and its maps unless others are given."""
    axes, frames = _axes(frame, names.coordinates), tuple(names.series)
    points, middle = points_of(frame, axes, None, settings)[1], None
    if _ordered(axes, _ON_THE_GLOBE) and np.isfinite(points).any():
        middle = _middle(np.unique(points[np.isfinite(points[:, 1]), 1]))
    if not frames and (named := date_columns(frame)):
        times_of(frame, settings, must_parse=True)  # It refuses a clock that lies apart from its dates.
        frames = (next((name for name in named if _is_dated(frame[name], settings)), named[0]),)
    require_columns(frame, frames, "series")
    is_dated = len(frames) == 1 and _is_dated(frame[frames[0]], settings)
    columns = StationColumns(axes=axes, middle=middle, frames=frames, is_dated=is_dated, inputs=names.inputs)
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
    stored = [_stored(layers[grid.name]) for grid in grids if grid.is_static]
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
    points = np.unique(table[list(axes)].dropna().to_numpy(float), axis=0)
    learned = {
        "bends": _bends(table, columns, settings),
        "gap": _gap(points),
        "cycles": earlier.columns.cycles if isinstance(earlier, StationPreprocessor) else cycles,
    }
    completer = replace(plain, columns=(columns := columns.model_copy(update=learned)))
    terrain = {
        one.name: _range(completer.around(one.name, points)) for one in grids if one.name in columns.bends
    }
    return replace(completer, columns=columns.model_copy(update={"terrain": terrain}))


def _range(measures: np.ndarray) -> list[list[float]]:
    """It is empty for one that hardly varies, since scaling would make noise of it."""
    low, high = np.nanmin(measures, axis=0), np.nanmax(measures, axis=0)
    return [low.tolist(), np.where(np.nanstd(measures, axis=0) > _LEAST_SD, high, low).tolist()]


def _completed(
    frame: pd.DataFrame, names: SeriesRoles, settings: DataSettings, completer: Completer
) -> tuple[pd.DataFrame, SeriesRoles]:
    """With the side inputs that the completer adds, if they vary."""
    columns, frame = completer.columns, completer(frame, settings)
    derived = [name for name in columns.derived if not is_constant(frame[name].dropna().to_numpy())]
    axes = names.coordinates or columns.axes
    return frame, names._replace(series=columns.frames, coordinates=axes, inputs=[*names.inputs, *derived])


def _is_dated(column: pd.Series, settings: DataSettings) -> bool:
    return times_of(column.to_frame("date"), settings, must_parse=False) is not None


def _middle(longitudes: np.ndarray) -> float:
    """Opposite the widest stretch with no station, and among the longitudes as they were written."""
    around = np.sort(longitudes % TURN)
    widest = (gaps := np.diff(around, append=around[0] + TURN)).argmax()
    middle = around[widest] + (gaps[widest] + TURN) / 2
    return float(middle - TURN * np.round((middle - np.median(longitudes)) / TURN))


def _layers(names: SeriesRoles, sources: list[Source], columns: StationColumns) -> dict[str, Layer]:
    """By the side input that each gives. A field of the target is one, as a weather model's output is."""
    if len(by_step(sources, names.targets, columns.axes)) > 1:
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
        name: Layer.require(variable, sources, columns.axes, "input", columns.middle)
        for name, variable in wanted.items()
        if variable
    }


def _stored(layer: Layer) -> Source:
    """A static map in memory, with its coordinates and its projection."""
    part = layer.parts[0]
    if part.array.size > MOST_CELLS:
        raise InputError(
            f"{layer.title} has {part.array.size:,} cells, and the limit is {MOST_CELLS:,}. Crop it."
        )
    array = part.array.isel(dict.fromkeys(part.frame_dims, 0), drop=True)
    mapping = {key: name for key, name in array.encoding.items() if key == "grid_mapping"}
    values = layer.read(list(layer.frames), layer.box(layer.lattice), layer.lattice)[0].astype("f4")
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
        cells, box = layer.lattice.cells(points), layer.lattice.joined(layer.box(layer.lattice)).grown(1)
        inside = np.all(
            [(side.start <= at) & (at <= side.stop) for side, at in zip(box, cells.T, strict=True)], 0
        )
        if min(inside.mean(), table[name].notna().mean()) < 0.5:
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
    if len(points) < FEWEST_STATIONS:
        raise InputError(
            f"There are {len(points)} station(s), and training needs {FEWEST_STATIONS}. Add more."
        )
    gap = float(np.median(KDTree(points).query(points, [5])[0])) / 2.2
    return gap, gap


def _covering(encoding: SeriesEncoding, completer: Completer) -> SeriesEncoding:
    """With bounds that hold every cell of the stored maps. A compressed input is judged by its original."""
    bounds, columns = np.array(encoding.side_bounds), completer.columns
    static = zip((grid for grid in columns.grids if grid.is_static), completer.stored, strict=True)
    maps = {grid.name: source.dataset[grid.variable].to_numpy() for grid, source in static}
    ends = {name: np.array([np.nanmin(values), np.nanmax(values)]) for name, values in maps.items()}
    for column, part in zip(encoding.inputs, feature_slices(encoding.inputs), strict=True):
        if column.name.endswith(COMPRESSED):
            bounds[part.start] = -_FAR, _FAR
        elif column.name in ends and isinstance(column, Numeric):
            both = np.append(bounds[part.start], column.to_model(ends[column.name]))
            bounds[part.start] = both.min(), both.max()
    return encoding.model_copy(update={"side_bounds": tuple(map(tuple, bounds.tolist()))})
