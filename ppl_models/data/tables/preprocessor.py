"""The preprocessor of a table, whose one task has a target for each row and no context."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.images import Image, holds_images
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.io.dataframes import Table, as_frame, in_blocks, is_unnamed, target_values
from ppl_models.data.preprocessor import Imputation, Preprocessor, Request, Target
from ppl_models.data.query import TEST, TRAINING, UNKNOWN, Batch, Columns, PredictFn, Query, as_columns
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import Encoding
from ppl_models.data.tables.imputation import Imputer, spread_out, with_unknowns
from ppl_models.data.tables.variable_names import variable_names
from ppl_models.data.task import Task, table_task
from ppl_models.errors import InputError, listing, warn
from ppl_models.files import is_path

_ROWS_AT_ONCE = 16  # Their versions come to a few blocks of rows, so memory stays flat.
_MOST_LABELLED, _MOST_LABELS = 200, 2_000_000  # inputs and cells, past which a run file has them only encoded
_MOST_DONORS = 4000  # More would slow each regression of a blank input, and hardly change it.


@dataclass(frozen=True, eq=False)
class TablePreprocessor(Preprocessor):
    """The encoding of the columns, and the encoded `training` rows `x` and `y`.

    A run that was saved without those has `stand_ins` from which to impute a blank input.
    """

    kind, has_context = "table", False
    imputations = 128  # A 5% quantile then rests on six versions.
    imputations_in_draws = 8  # Each costs a pass over all the rows.

    encoding: Encoding
    training: tuple[np.ndarray, np.ndarray] | None = None
    stand_ins: np.ndarray | None = None

    @property
    def target(self) -> Numbers | Classes:
        return self.encoding.target

    @property
    def features(self) -> list[str]:
        return self.encoding.features

    def read(self, data: Table, settings: DataSettings) -> pd.DataFrame:
        encoding = self.encoding
        frame = as_frame(data, settings, encoding.names)
        if encoding.image and is_unnamed(data):
            frame = frame.rename(columns={"image": encoding.inputs[0].name})
        known = {*(column.name for column in encoding.inputs), *encoding.unused, *self.target.names}
        if is_unnamed(data) and not set(frame.columns) <= known:
            raise InputError(
                f"An array of {frame.shape[1]} columns does not match the training data's "
                f"{listing(sorted(known - {*self.target.names}))}. Give the same columns."
            )
        return frame

    def read_in_parts(self, data: Table, settings: DataSettings) -> Iterator[Table]:
        yield from [data] if is_unnamed(data) else in_blocks(data, settings, self.encoding.names)

    def with_targets(self, data: Table, target: Target, settings: DataSettings) -> pd.DataFrame:
        frame, names = self.read(data, settings), self.target.names
        values = target_values(data, frame, target)
        if values.shape[1] != len(names):
            raise InputError(f"The run predicts {listing(names)}. Give {len(names)} value(s) for each row.")
        values = values if set(names) == set(values.columns) else values.set_axis(names, axis=1)
        return frame.assign(**{name: values[name] for name in names})

    @contextmanager
    def query(self, request: Request) -> Iterator["TableQuery"]:
        if request.context is not None:
            raise InputError("Only a neural process takes 'context', and this is a network. Leave it out.")
        frame, encoding = self.read(request.data, request.settings), self.encoding.reading(request.settings)
        x, y = encoding.encode_rows(frame) if request.is_scored else (encoding.encode_inputs(frame), None)
        frame = frame.drop(columns=[name for name in frame.columns if holds_images(frame[name])])
        if is_path(request.data):  # A file's cells are text, so its numbers are restored.
            numbers = {column.name for column in encoding.inputs if isinstance(column, Numeric)}
            for name in numbers - set(encoding.dates):
                frame[name] = as_numbers(frame[name])
        yield TableQuery(self, frame, table_task(x, y, request.seed))

    def impute(self, tasks: Sequence[Task], count: int) -> Iterator[Imputation]:
        (task,) = tasks
        x, seed = with_unknowns(self.encoding, task.target.x), task.seed.base
        blank = np.isnan(x)
        complete, others = (np.flatnonzero(blank.any(axis=1) == is_blank) for is_blank in (False, True))
        yield Imputation(complete, (), [[table_task(x[complete] if len(others) else x, seed=seed)]])
        if not len(others):
            return
        others = others[np.lexsort(np.packbits(blank[others], axis=1).T)]  # Like rows share a regression.
        imputer = Imputer(self.encoding.inputs, with_unknowns(self.encoding, self._donors))
        for start in range(0, len(others), _ROWS_AT_ONCE):
            rows = others[start : start + _ROWS_AT_ONCE]
            versions = np.stack([imputer.versions(row, count) for row in x[rows]], axis=1)
            yield Imputation(rows, (), [[table_task(version, seed=seed)] for version in versions])

    def basis(self, x: np.ndarray, y: np.ndarray) -> str:
        """Rows count as a test unless most were fitted. A few may be, since real tables repeat rows."""
        if self.training is None:
            return UNKNOWN
        fitted = set(_digests(*self.training))
        return TRAINING if np.mean([digest in fitted for digest in _digests(x, y)]) > 0.5 else TEST

    def labels(self, x: np.ndarray, dim: str) -> dict[str, tuple[str, np.ndarray]]:
        if len(x) * len(self.encoding.inputs) > _MOST_LABELS or len(self.encoding.inputs) > _MOST_LABELLED:
            return {}
        names = variable_names(self.encoding.names, as_coordinates=dim == "probe")
        return {
            names[column.name]: (dim, self.encoding.as_given(column.name, column.decode(block)))
            for column, block in self.encoding.blocks(x)
            if not isinstance(column, Image)
        }

    @property
    def target_variable(self) -> str:
        return "y" if self.target.names[1:] else variable_names(self.encoding.names)[self.target.name]

    def without_rows(self) -> Self:
        return replace(self, training=None)

    def to_tree(self) -> xr.DataTree:
        features = [*self.encoding.features, *(bar.name for bar in self.encoding.error_bars)]
        groups = {
            "/": xr.Dataset(attrs={"encoding": self.encoding.model_dump_json()}),
            "constant_data": xr.Dataset(coords={"feature": np.array(features, object)}),
        }
        if self.training is not None:
            x, y = self.training
            dims = ("row", "output")[: y.ndim]
            groups["constant_data"].update({"x": (("row", "feature"), x), "y_encoded": (dims, y)})
            observed = y.astype(int) if self.target.is_discrete else self.target.to_user(y)
            outputs = {"output": np.array(self.target.names, object)} if y.ndim > 1 else {}
            groups["observed_data"] = xr.Dataset(
                {self.target_variable: (dims, observed)}, {"row": np.arange(len(y))} | outputs
            )
            groups["constant_data"].update(self.labels(x, "row"))
        return xr.DataTree.from_dict(groups)

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        constants, encoding = tree["constant_data"], Encoding.model_validate_json(tree.attrs["encoding"])
        if "x" in constants:
            return cls(encoding, (constants["x"].to_numpy(), constants["y_encoded"].to_numpy()))
        probes, between = constants["probe_x"].to_numpy(), tree["function"]["region"].to_numpy() == "between"
        return cls(encoding, None, spread_out(encoding, probes[between] if between.any() else probes))

    @property
    def _donors(self) -> np.ndarray:
        if self.training is None:
            assert self.stand_ins is not None
            return self.stand_ins
        return self.training[0][:: len(self.training[0]) // _MOST_DONORS + 1]


@dataclass(frozen=True)
class TableQuery(Query):
    preprocessor: TablePreprocessor
    frame: pd.DataFrame
    task: Task

    @property
    def target(self) -> Numbers | Classes:
        return self.preprocessor.target

    @property
    def rows(self) -> pd.DataFrame:
        return self.frame

    def batches(self) -> Iterator[Batch]:
        yield Batch([self.task])

    def basis(self) -> str:
        return self.preprocessor.basis(self.task.target.x, self.task.target.y)

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        task = self.task if rows is None else self.task.map(lambda points: points.at(rows))
        return as_columns(
            self.target, predict(Batch([task])), np.arange(len(task.target.x)), len(task.target.x)
        )

    def candidates(self) -> list[np.ndarray]:
        encoding = self.preprocessor.encoding
        blocks = encoding.blocks(x := with_unknowns(encoding, self.task.target.x))
        numbers = [block[:, 0] for column, block in blocks if isinstance(column, Numeric)]
        if (vague := np.isnan([np.zeros(len(x)), *numbers]).any(axis=0)).any():
            warn(f"Left out {vague.sum():,} candidate(s) with a blank input, which name no one experiment.")
        return [np.flatnonzero(~vague)]


def _digests(x: np.ndarray, y: np.ndarray) -> list[int]:
    return [hash(row.tobytes() + target.tobytes()) for row, target in zip(x, y.astype(float), strict=True)]
