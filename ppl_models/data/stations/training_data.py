"""From a long table of stations, and any fields beside it, to the tasks that a process trains on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.contexts import sort_sources
from ppl_models.data.datasets.processes import Process
from ppl_models.data.io.dataframes import Table, read_table
from ppl_models.data.io.netcdf import is_field, opened
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.series.sites import repeats, require_network
from ppl_models.data.series.training_data import process_tasks, table_tasks
from ppl_models.data.series.training_table import SeriesRoles, TrainingTable
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.columns import COMPRESSED, Completer
from ppl_models.data.stations.coordinates import recur
from ppl_models.data.stations.learning import learn_completer
from ppl_models.data.stations.preprocessor import StationPreprocessor
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.tables.imputation import feature_slices
from ppl_models.data.training_tasks import TaskSettings, TrainingTasks
from ppl_models.errors import InputError
from ppl_models.files import several

_FAR = 10.0  # sds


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
    are_stations = bool(fields or model.most_stations) or recur(frame, names, settings)
    with opened(fields, "data", names.targets[0], settings.na_values) as sources:
        completer, count = None, len(frame)
        if isinstance(earlier, StationPreprocessor) or (are_stations and not earlier):
            completer = learn_completer(frame, names, settings, sources, earlier)
            frame, names = _completed(frame, names, settings, completer)
        distinct = without_copies(frame, names.targets, [*names.series, *names.coordinates], settings)
        table = TrainingTable.of(distinct, names, settings, has_stations=are_stations or bool(completer))
        if completer:  # Frames that the user named are taken at their word.
            require_network(table.places, table.series, may_repeat=bool(roles.series))
        found = table_tasks(table, count, tasks.validation_share, model, seed, earlier)
    if completer and isinstance(series := found.preprocessor, SeriesPreprocessor):
        completer = Completer(
            completer.columns.model_copy(update={"has_replicates": repeats(table.places, table.series)}),
            completer.stored,
        )
        encoding = _covering(series.encoding, completer)
        found = replace(
            found, preprocessor=StationPreprocessor(encoding, series.digests, completer=completer)
        )
    yield found


def _completed(
    frame: pd.DataFrame, names: SeriesRoles, settings: DataSettings, completer: Completer
) -> tuple[pd.DataFrame, SeriesRoles]:
    """With the side inputs that the completer adds, if they vary."""
    columns, frame = completer.columns, completer(frame, settings)
    derived = [name for name in columns.derived if not is_constant(frame[name].dropna().to_numpy())]
    axes = names.coordinates or columns.axes
    return frame, names._replace(series=columns.frames, coordinates=axes, inputs=[*names.inputs, *derived])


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
