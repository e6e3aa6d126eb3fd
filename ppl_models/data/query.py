"""A query: the tasks for one call of `predict` or `score`, and the way back to the user's rows or cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree

from ppl_models.data.columns.cells import LINE
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.task import Task

SUMMARIES = ("mean", "sd", "sd_function", "sd_noise", "lower", "upper")
TEST, LEAVE_ONE_OUT, TRAINING, UNKNOWN = "test", "leave-one-out", "training", "unknown"  # a score's basis

Columns = dict[str, np.ndarray]


class Batch(NamedTuple):
    """Tasks that are predicted together. `labels` say which series or frame each is."""

    tasks: Sequence[Task]
    labels: Sequence[Mapping[str, str]] = ()

    @property
    def names(self) -> list[str]:
        return [", ".join(labels.values()) or "the data" for labels in self.labels]


class Probed(NamedTuple):
    """A task whose live targets are the probes at which answers about one series or frame are compared.

    Attributes:
        region: Of each probe: `at_data`, `between` or `outside`.
        places: Each probe's coordinates, in the user's units, by name.
        context: The same for the context's points or cells.
    """

    name: str
    task: Task
    region: np.ndarray
    places: Columns
    context: Columns

    @classmethod
    def of(
        cls, name: str, task: Task, x: np.ndarray, given: np.ndarray, to_user: Callable[..., Columns]
    ) -> Self:
        """`x` and `given` are the coordinates of each probe and of the context, which `to_user` names."""
        is_inside = np.all((given.min(axis=0) <= x) & (x <= given.max(axis=0)), axis=1)
        is_given = KDTree(given).query(x)[0] < 1e-6
        region = np.where(is_given, "at_data", np.where(is_inside, "between", "outside"))
        return cls(name, task, region, to_user(x), to_user(given))

    def thinned(self, count: int) -> Self:
        kept = np.sort(np.random.default_rng(self.task.seed.value()).permutation(len(self.region))[:count])
        live = np.zeros(self.task.target.live.shape, bool)
        live.flat[np.flatnonzero(self.task.target.live)[kept]] = True
        task, places = replace(self.task, target=self.task.target.only(live)), self.places.items()
        return self._replace(task=task, region=self.region[kept], places={k: v[kept] for k, v in places})


class Prediction(NamedTuple):
    """Arrays by position in a batch, scaled but not warped, with NaN where a value is not live.

    Draws come one at a time.
    """

    summaries: Columns
    draws: Iterable[np.ndarray] = ()

    def items(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from self.summaries.items()
        yield from ((f"draw_{index}", values) for index, values in enumerate(self.draws))


@dataclass(frozen=True)
class PredictFn:
    """A function from a batch to its prediction, with intervals of probability `level` and so many `draws`.

    Without a `level`, the bounds are NaN.
    """

    function: Callable[[Batch], Prediction]
    level: float | None
    draws: int

    def __call__(self, batch: Batch) -> Prediction:
        return self.function(batch)


class Query(ABC):
    """Its rows are those of the user's table, or the cells of their field."""

    @property
    @abstractmethod
    def target(self) -> Numbers | Classes: ...

    @property
    @abstractmethod
    def rows(self) -> pd.DataFrame:
        """The user's own columns."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """The tasks to score."""

    @abstractmethod
    def basis(self) -> str:
        """Once all batches are scored, whether they were of `TEST` or `TRAINING` data, or `UNKNOWN`."""

    @abstractmethod
    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        """Each summary and draw as rows × outputs, in the user's units: for all the rows, or for some."""

    @abstractmethod
    def candidates(self) -> list[np.ndarray]:
        """For each series or frame, the rows at which something new could be measured."""

    def sites(self) -> tuple[np.ndarray, np.ndarray] | None:
        """If a sensor would stay for every frame, the index of each row's frame and of its site."""
        return None

    def probed(self, *, at_rows: bool) -> list[Probed]:
        """Each series or frame that has a context, probed at its rows or else all around that context."""
        raise NotImplementedError("A table's rows have no context.")

    def result(self, predict: PredictFn) -> pd.DataFrame | xr.Dataset:
        """The predictions in the container that the user gave."""
        return self.table(self.columns(predict))

    def table(self, columns: Columns, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The user's rows, or some of them, with `columns` under the names that the manual gives."""
        frame = self.rows.reset_index(drop=True) if self.rows.index.name == LINE else self.rows
        return with_columns(frame if rows is None else frame.iloc[rows], _named(self.target, columns))


def in_user_units(target: Numbers | Classes, name: str, values: np.ndarray) -> np.ndarray:
    """A summary or a draw, with the outputs along its last axis. Extra summaries have no unit."""
    if name.startswith(("mean", "lower", "upper", "draw_")):
        return target.rescaled(values)
    return values * target.scale if name in SUMMARIES else values


def as_columns(target: Numbers | Classes, prediction: Prediction, rows: np.ndarray, count: int) -> Columns:
    """A prediction for the given `rows` as columns of `count` rows, in which the others are NaN."""
    columns, outputs = {}, len(target.outputs or target.names)
    for name, values in prediction.items():
        columns[name] = np.full((count, outputs), np.nan)
        columns[name][rows] = in_user_units(target, name, values.reshape(len(rows), outputs))
    return columns


def prefixes(targets: Sequence[str]) -> list[str]:
    """Of each target's columns."""
    return [f"{name}_" for name in targets] if len(targets) > 1 else [""]


def with_columns(frame: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    """The user's columns and then the new ones. A name that collides gets the suffix `_input`."""
    for name in columns:
        spare = name
        while spare in frame.columns or (spare != name and spare in columns):
            spare += "_input"
        frame = frame.rename(columns={name: spare})
    return pd.concat([frame, pd.DataFrame(columns, index=frame.index)], axis=1)


def _named(target: Numbers | Classes, columns: Columns) -> Columns:
    """Each target's summaries, and then each target's draws."""
    draws = {name: values for name, values in columns.items() if name.startswith("draw_")}
    summaries = {name: values for name, values in columns.items() if name not in draws}
    named, starts = {}, prefixes(target.names)
    if isinstance(target, Classes):
        label, is_empty = target.labels[columns["mean"].argmax(axis=1)], np.isnan(columns["mean"][:, 0])
        named["label"] = np.where(is_empty, np.array(None), label) if is_empty.any() else label
        starts = [f"p_{c}_" for c in target.outputs]
        for start, name in {"p": "mean", "lower": "lower", "upper": "upper"}.items():
            named |= {
                f"{start}_{c}": values for c, values in zip(target.outputs, columns[name].T, strict=True)
            }
        summaries = {}
    for group in (summaries, draws):
        for output, prefix in enumerate(starts):
            named |= {prefix + name: values[:, output] for name, values in group.items()}
    return named
