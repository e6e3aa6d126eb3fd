"""The preprocessor of a long table of series, which gives a task for each series."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.contexts import sort_sources
from ppl_models.data.io.dataframes import Table, as_frame
from ppl_models.data.preprocessor import Imputation, ModelTraits, Preprocessor, Request, Roles
from ppl_models.data.query import (
    TEST,
    TRAINING,
    UNKNOWN,
    Batch,
    Columns,
    PredictFn,
    Probed,
    Query,
    as_columns,
)
from ppl_models.data.series.encoding import Rows, SeriesEncoding, row_digests, series_digest
from ppl_models.data.series.imputation import is_far, task_versions
from ppl_models.data.series.novelty import cut_dense_contexts, familiar
from ppl_models.data.series.pairing import (
    SeriesTask,
    pair_up,
    split_at_random,
    warn_of_priors,
    without_repeats,
)
from ppl_models.data.series.probes import around
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.data.task import Task, starts
from ppl_models.errors import InputError, listing, warn
from ppl_models.files import is_path


@dataclass(frozen=True, eq=False)
class SeriesPreprocessor(Preprocessor):
    """The encoding of the columns, and `digests` of the training series and rows.

    There are none if the run was saved without them, or if it `is_synthetic`: trained on a `Process`.
    """

    kind = "series"
    imputations = imputations_in_draws = (
        32  # Each costs a pass of the network, so there are fewer than for a table's row.
    )

    encoding: SeriesEncoding
    digests: np.ndarray
    is_synthetic: bool = False

    @property
    def target(self) -> Numbers | Classes:
        return self.encoding.target

    @property
    def roles(self) -> Roles:
        inputs, axes = (
            [column.name for column in part] for part in (self.encoding.inputs, self.encoding.coordinates)
        )
        return Roles(tuple(self.target.names), inputs, self.encoding.series, axes)

    def read(self, data: Table, settings: DataSettings) -> Table:
        return self.table(data, settings)

    def table(self, data: Table, settings: DataSettings) -> pd.DataFrame:
        encoding = self.encoding
        names = [column.name for column in (*encoding.coordinates, *encoding.inputs, *encoding.error_bars)]
        return as_frame(data, settings, [*names, *encoding.target.names, *encoding.series], may_be_empty=True)

    def read_context(self, context: Table, settings: DataSettings) -> pd.DataFrame:
        """All its sources as one table. A field gives a row for each of its cells."""
        sources = [source for kind in sort_sources(context) for source in kind]
        if all(map(is_path, sources)):
            return self.table(sources, settings)
        frames = [self.table(source, settings) for source in sources]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def encode(self, frame: pd.DataFrame, settings: DataSettings, *, observed: bool) -> Rows:
        return self.encoding.encode(frame, settings, observed=observed)

    @contextmanager
    def query(self, request: Request) -> Iterator[Query]:
        read = self.read_context if request.data is request.context else self.table
        frame = read(request.data, request.settings)
        context = None if request.context is None else self.encode_context(request.context, request.settings)
        yield self.query_of(frame, context, request)

    def query_of(self, frame: pd.DataFrame, context: Rows | None, request: Request) -> "SeriesQuery":
        targets = self.encode(frame, request.settings, observed=request.is_scored)
        if request.is_scored and not targets.members:
            raise InputError("No row has a series, a place and a target. Give rows where it was measured.")
        if request.is_scored and context is None:
            warn(
                "There is no context, so a random half of each series is that, and the other half is scored."
            )
            targets, context = split_at_random(targets, request.seed)
        if is_path(request.data):  # A file's cells are text, so its numbers are restored.
            numbers = [axis.name for axis in self.encoding.coordinates if not axis.is_date]
            numbers = [name for name in numbers if name in frame]
            frame = frame.assign(**{name: as_numbers(frame[name]) for name in numbers})
        return SeriesQuery(self, request, frame, targets, context, self.tasks(request, targets, context))

    def tasks(self, request: Request, targets: Rows, context: Rows | None) -> list[SeriesTask]:
        """Those that can be scored, or predicted with honest intervals."""
        tasks, model = pair_up(self.encoding, targets, context, request.seed), request.model
        self.warn_of_priors(tasks, context)
        if request.is_scored:
            return cut_dense_contexts(model, without_repeats(tasks))
        if blank := len(targets.points.x) - sum(len(series.rows) for series in tasks):
            warn(f"{blank} row(s) lack a series or a coordinate, so their predictions are empty.")
        return cut_dense_contexts(
            model, tasks if request.extrapolate else familiar(model, self.encoding, tasks)
        )

    def warn_of_priors(self, tasks: list[SeriesTask], context: Rows | None) -> None:
        warn_of_priors(self.encoding, tasks, context)

    def sites(self, rows: Rows) -> tuple[np.ndarray, np.ndarray] | None:
        """As for `Query.sites`."""
        return None

    def impute(self, tasks: Sequence[Task], count: int) -> Iterator[Imputation]:
        versions, ends = [task_versions(task, self.encoding, count) for task in tasks], starts(tasks)
        complete = [index for index, found in enumerate(versions) if len(found) == 1]
        for group in filter(
            None, [complete, *([index] for index, found in enumerate(versions) if found[1:])]
        ):
            positions = np.concatenate([np.arange(ends[index], ends[index + 1]) for index in group])
            yield Imputation(positions, group, list(zip(*(versions[index] for index in group), strict=True)))

    def as_known(self, task: Task) -> Task:
        """For where no mixture over its versions can be taken. Any baseline is taken to be right."""
        if np.isnan([*task.context.side, *task.target.side]).any():
            raise InputError("A side input is blank or of an unseen category. Fill it in, or use predict.")
        if is_far(task, self.encoding).any():
            raise InputError(
                "Some rows lie a window or more from their context. Leave them out, or use predict."
            )
        return replace(task, target=task.target._replace(drift=None))

    def describe(self, model: ModelTraits) -> tuple[dict[str, object], list[str]]:
        axes, window = self.encoding.coordinates, self.encoding.window
        units, figures, notes = np.array([axis.unit for axis in axes]), dict[str, object](), []
        if model.reach is not None:
            spacing = units / model.density
            widths = spacing * np.minimum(2 * model.reach + 1, np.multiply(window or np.inf, model.density))
            figures |= {"grid_spacing": spacing.tolist(), "receptive_field": widths.tolist()}
            notes += [
                f"Along {axis.name} the grid has a cell every {step:.3g}, and the network sees {width:.3g}"
                + (" (days)." if axis.is_date else ".")
                for axis, step, width in zip(axes, spacing, widths, strict=True)
            ]
        if window is not None:
            figures["window"] = (units * window).tolist()
            notes.append(
                f"Series are cut into windows of {' × '.join(f'{size:.3g}' for size in window * units)}, and "
                "the network sees no context from beyond one."
                + (" To widen them, set model.receptive_field." if model.is_equivariant else "")
            )
        if baselines := self.encoding.baselines:
            figures["periods"] = periods = sorted(
                {float(units[0] * one) for b in baselines for one in b.periods}
            )
            cycles = (
                f"cycles of {', '.join(f'{period:.5g}' for period in periods)}" + " days" * axes[0].is_date
            )
            notes.append(
                f"Each series gives its trend{f', and {cycles}' if periods else '; no cycle was found'}."
            )
        figures["likelihood"] = likelihood = self.encoding.likelihood
        warped = [column.name for column in getattr(self.target, "columns", ()) if column.warp]
        if warped or likelihood != "gaussian":
            notes.append(
                f"The likelihood is {likelihood}{f', on a warp of {listing(warped)}' if warped else ''}."
            )
        return figures, notes

    def without_rows(self) -> Self:
        return replace(self, digests=np.zeros(0, "u4"))

    def to_tree(self) -> xr.DataTree:
        root = xr.Dataset(attrs={"encoding": self.encoding.model_dump_json()})
        return xr.DataTree.from_dict(
            {"/": root, "constant_data": xr.Dataset({"digest": ("series", self.digests)})}
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        encoding = SeriesEncoding.model_validate_json(tree.attrs["encoding"])
        return cls(encoding, tree["constant_data"]["digest"].to_numpy(), int(tree.attrs["rows"]) == 0)

    def encode_context(self, context: Table, settings: DataSettings) -> Rows:
        encoding = self.encoding
        places = [*encoding.series, *(axis.name for axis in encoding.coordinates)]
        try:
            frame = without_copies(self.read_context(context, settings), self.target.names, places, settings)
            return self.encode(frame, settings, observed=True)
        except InputError as error:
            raise InputError(f"In the context: {error}") from None


@dataclass(frozen=True)
class SeriesQuery(Query):
    preprocessor: SeriesPreprocessor
    request: Request
    frame: pd.DataFrame
    targets: Rows
    context: Rows | None
    tasks: list[SeriesTask]

    @property
    def target(self) -> Numbers | Classes:
        return self.preprocessor.target

    @property
    def rows(self) -> pd.DataFrame:
        return self.frame

    def batches(self) -> Iterator[Batch]:
        yield as_batch(self.tasks)

    def basis(self) -> str:
        assert self.context is not None
        targets, context, known = self.targets, self.context, self.preprocessor.digests
        whole = [
            series_digest(targets.points.at(rows), context.points.at(context.members.get(name, rows[:0])))
            for name, rows in targets.members.items()
        ]
        if max(np.isin(digests, known).mean() for digests in (whole, row_digests(targets))) > 0.5:
            return TRAINING
        return TEST if len(known) or self.preprocessor.is_synthetic else UNKNOWN

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        if rows is not None:
            frame = self.frame.iloc[rows]
            targets = self.preprocessor.encode(frame, self.request.settings, observed=False)
            return replace(
                self, frame=frame, tasks=self.preprocessor.tasks(self.request, targets, self.context)
            ).columns(predict)
        predicted = np.concatenate([np.zeros(0, int), *(series.rows for series in self.tasks)])
        return as_columns(self.target, predict(as_batch(self.tasks)), predicted, len(self.frame))

    def candidates(self) -> list[np.ndarray]:
        return list(self.targets.members.values())

    def sites(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self.preprocessor.sites(self.targets)

    def probed(self, *, at_rows: bool) -> list[Probed]:
        encoding, found = self.preprocessor.encoding, []
        axes, tasks = encoding.coordinates, self.tasks
        if not at_rows and self.context:
            probes = around(self.context, np.array(self.request.model.span))
            tasks = self.preprocessor.tasks(replace(self.request, extrapolate=True), probes, self.context)
            tasks = [one.at(is_near) for one in tasks if (is_near := ~is_far(one.task, encoding)[:, 0]).any()]
        for name, series in zip(as_batch(tasks).names, tasks, strict=True):
            if not len((context := series.task.context).x):
                continue

            def to_user(x: np.ndarray, shift: np.ndarray = series.shift) -> Columns:
                places = zip(axes, (x + shift).T, strict=True)
                return {axis.name: np.asarray(axis.to_user(along)) for axis, along in places}

            task = self.preprocessor.as_known(series.task)
            found.append(
                Probed.of(name, task, task.target.x[np.nonzero(task.target.live)[0]], context.x, to_user)
            )
        return found


def as_batch(tasks: Sequence[SeriesTask]) -> Batch:
    return Batch([series.task for series in tasks], [{"series": ", ".join(series.name)} for series in tasks])
