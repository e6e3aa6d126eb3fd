"""The kinds of data, and which of them the user has."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from ppl_models.data.datasets.processes import Process
from ppl_models.data.grids.preprocessor import GridPreprocessor
from ppl_models.data.grids.training_tasks import grid_tasks
from ppl_models.data.io.dataframes import Table
from ppl_models.data.io.netcdf import is_field, is_stored, opened
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.preprocessor import StationPreprocessor
from ppl_models.data.stations.training_data import scattered_tasks
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.data.training_tasks import TaskSettings, TrainingTasks
from ppl_models.files import several

TABLE, SERIES, GRID = TablePreprocessor.kind, SeriesPreprocessor.kind, GridPreprocessor.kind
STATIONS = StationPreprocessor.kind  # A fit takes them for series until it has read them.
PREPROCESSORS: dict[str, type[Preprocessor]] = {
    TABLE: TablePreprocessor,
    SERIES: SeriesPreprocessor,
    STATIONS: StationPreprocessor,
    GRID: GridPreprocessor,
}
MakeTasks = Callable[
    [Table | Process, Roles, DataSettings, TaskSettings, ModelTraits, int, Preprocessor | None],
    AbstractContextManager[TrainingTasks],
]
TRAINING_TASKS: dict[str, MakeTasks] = {
    SERIES: scattered_tasks,
    STATIONS: scattered_tasks,
    GRID: grid_tasks,
}


def kind_of(data: object, roles: Roles, *, is_process: bool, is_network: bool) -> str:
    """Any model that the user named has a say: it `is_process` or `is_network`."""
    fields = [] if is_network else [source for source in several(data) if is_field(source)]
    if 0 < len(fields) < len(several(data)):  # These are stations, with fields of their inputs.
        return SERIES
    if fields and _is_grid(fields, roles, is_process):
        return GRID
    return SERIES if is_process or roles.series or roles.coords or isinstance(data, Process) else TABLE


def _is_grid(fields: list[object], roles: Roles, is_process: bool) -> bool:
    """Fields are fitted as such unless they hold series or, with no model named, a target that is no map."""
    if roles.series or len(as_names(roles.coords)) not in (0, 2):
        return False
    return is_process or _holds_maps(fields, roles)


def _holds_maps(fields: list[object], roles: Roles) -> bool:
    """A target that a stored file lacks counts too, so that the error lists the file's variables."""
    if not roles.target_is_named:
        return False
    with opened(fields, "data", str(roles.target)) as sources:
        found = [
            file.dataset[name] for file in sources for name in as_names(roles.target) if name in file.dataset
        ]
        return found[0].ndim > 1 if found else any(map(is_stored, fields))
