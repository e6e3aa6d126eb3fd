"""The preprocessor, which turns the user's data into tasks, and predictions into the user's units."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.io.dataframes import Table
from ppl_models.data.query import Query
from ppl_models.data.settings import DataSettings, as_list
from ppl_models.data.task import Task
from ppl_models.errors import InputError

Names = str | Sequence[str] | None
Target: TypeAlias = Names | np.ndarray | pd.Series | pd.DataFrame | Sequence[float]


class Roles(NamedTuple):
    """The columns or variables that play each part in a fit, as the user named them."""

    target: Target
    inputs: Names = None
    series: Names = None
    coords: Names = None
    error_bars: Sequence[str] = ()

    @property
    def target_is_named(self) -> bool:
        """Whether the target was given by name, and not by its values."""
        names = self.target if isinstance(self.target, list | tuple) else [self.target]
        return bool(names) and all(isinstance(name, str) for name in names)


@dataclass(frozen=True)
class ModelTraits:
    """What a preprocessor has to know of the model that its tasks are for.

    Attributes:
        name: For messages.
        likelihood: The one that the user asked for, if any.
        support: The kind of values that that one takes.
        extra_summaries: Once it is built, what its likelihood reports beside the usual summaries.
        has_latent: Whether it is a latent neural process.
        splits_sd: Whether it can tell the function's sd from the noise's.
        is_centred: Whether it sees only how values differ from their context's mean.
        warps: Whether its targets and side inputs may be warped.
        has_baseline: Whether a long series has its trend and seasons taken off first.
        periods: Those of the seasons, in the coordinate's units. None leaves them to the data.
        is_equivariant: Whether shifting a task changes nothing, as for a convolutional process.
        receptive_field: The least width that it should see at once, in the first coordinate's units.
        climatology: On a grid, whether it takes each cell's mean in training. None leaves that to the data.
        trusts_context: On a grid, whether a value in the context is its own prediction.
        lags, lead: On a grid, the settings of those names.
        takes_others: On a grid, whether it can take further context sets.
        takes_stations: On a grid, whether it knows where in its cell a station lies, and that it has noise.
        stride: On a grid, a frame's sides must be multiples of this.
        reach: Once it is built, how many cells away an input can affect an output, or None for no limit.
        span: Once it is built for series, the extent of a training task along each encoded coordinate.
        density: Likewise, the cells of its discretisation to a unit of each.
        most_points: Likewise, the points in a training task.
        most_stations: For kriging, how many of the nearest stations a prediction takes; otherwise zero.
    """

    name: str = ""
    likelihood: str | None = None
    support: str | None = None
    extra_summaries: tuple[str, ...] = ()
    has_latent: bool = False
    splits_sd: bool = True
    is_centred: bool = False
    warps: bool = False
    has_baseline: bool = False
    periods: tuple[float, ...] | None = None
    is_equivariant: bool = False
    receptive_field: float | None = None
    climatology: bool | None = None
    trusts_context: bool = False
    lags: int = 0
    lead: int = 0
    takes_others: bool = False
    takes_stations: bool = False
    stride: int = 1
    reach: int | None = None
    span: tuple[float, ...] = ()
    density: tuple[float, ...] = ()
    most_points: int = 0
    most_stations: int = 0


@dataclass(frozen=True)
class Request:
    """Data to predict or, if `is_scored`, to score. The last three fields are the settings under `score`."""

    data: Table
    context: Table | None
    settings: DataSettings
    model: ModelTraits
    seed: int
    is_scored: bool = False
    extrapolate: bool = False
    everywhere: bool = False
    seen_cells: bool = False


class Imputation(NamedTuple):
    """Some target values, and equally likely `versions` of the tasks that hold them.

    There is one version where every input is known. `positions` is None if these are all the values, in
    order. `tasks` has the index of each task that a version stands for.
    """

    positions: np.ndarray | None
    tasks: Sequence[int]
    versions: Sequence[Sequence[Task]]


class Preprocessor(ABC):
    """All that a run knows of its kind of data. Everything else in the package works on tasks.

    Attributes:
        kind: Its name in a run file.
        has_context: Whether its tasks have context sets. If not, each row is predicted by itself.
        imputations: How many versions of a task stand for an input that is not known.
        imputations_in_draws: The same for joint draws, which take the versions in turn.
        training: The encoded training rows `x` and `y`, if it keeps them.
    """

    kind: ClassVar[str]
    has_context: ClassVar[bool] = True
    imputations: ClassVar[int] = 1
    imputations_in_draws: ClassVar[int] = 1
    training: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def is_gridded(self) -> bool:
        """Whether it answers a field with a field."""
        return False

    @property
    def features(self) -> list[str]:
        """The names of a table's encoded inputs."""
        return []

    @property
    @abstractmethod
    def target(self) -> Numbers | Classes:
        """The names and the units of what is predicted."""

    @property
    def target_variable(self) -> str:
        """The name of the target in the groups of a run file that ArviZ reads."""
        return "y"

    @property
    def roles(self) -> Roles:
        """Those of the fit."""
        return Roles(tuple(self.target.names))

    @abstractmethod
    def read(self, data: Table, settings: DataSettings) -> Table:
        """Any tables among `data` as DataFrames, with a file's text left as it is."""

    def read_in_parts(self, data: Table, settings: DataSettings) -> Iterator[Table]:
        """The same in parts that can be predicted one after another."""
        yield self.read(data, settings)

    def with_targets(self, data: Table, target: Target, settings: DataSettings) -> Table:
        """Data to score, together with target values that were given apart from them."""
        raise InputError("A neural process reads its targets from the data. Put them in it.")

    @abstractmethod
    def query(self, request: Request) -> AbstractContextManager[Query]:
        """Read, check and encode the data and the context. Their files stay open within the block."""

    def impute(self, tasks: Sequence[Task], count: int) -> Iterator[Imputation]:
        """The tasks' values in groups, with `count` versions of a group that has an unknown input."""
        yield Imputation(None, range(len(tasks)), [tasks])

    def describe(self, model: ModelTraits) -> tuple[dict[str, object], list[str]]:
        """How a trained model sees the data, in the user's units: as figures, and as notes."""
        return {}, []

    def labels(self, x: np.ndarray, dim: str) -> dict[str, tuple[str, np.ndarray]]:
        """Coordinates along `dim` that give a table's encoded rows `x` in the user's columns and units."""
        return {}

    def without_rows(self) -> Self:
        """With no trace of a single training row."""
        return self

    @abstractmethod
    def to_tree(self) -> xr.DataTree:
        """Its attributes and groups in a run file."""

    @classmethod
    @abstractmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """The inverse of `to_tree`, given the whole file."""


def as_names(given: Target) -> tuple[str, ...]:
    """Names from a list of them, or from text with commas between them."""
    names = as_list(given) if isinstance(given, str) else [] if given is None else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            "A neural process takes its target, series and coordinates by name. Name the columns."
        )
    return tuple(dict.fromkeys(str(name).strip() for name in names))
