"""The preprocessor of a network of stations, which gives tasks for each frame, and makes maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.targets import Numbers
from ppl_models.data.contexts import sort_sources
from ppl_models.data.grids.dimensions import find_axis
from ppl_models.data.grids.layers import Layer
from ppl_models.data.io.conventions import decoded
from ppl_models.data.io.dataframes import Table, require_columns
from ppl_models.data.io.netcdf import Source, opened
from ppl_models.data.preprocessor import ModelTraits, Request, Roles
from ppl_models.data.query import Query
from ppl_models.data.series.encoding import Rows
from ppl_models.data.series.novelty import familiar
from ppl_models.data.series.pairing import SeriesTask, pair_up, without_repeats
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.series.sites import require_network
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.columns import Completer, Gridded, StationColumns
from ppl_models.data.stations.map_query import MapQuery
from ppl_models.data.stations.templates import frame_names
from ppl_models.data.stations.tiles import tiles
from ppl_models.errors import InputError, listing, warn


@dataclass(frozen=True, eq=False, kw_only=True)
class StationPreprocessor(SeriesPreprocessor):
    """A frame is a series of two coordinates, whose rows the `completer` first adds side inputs to."""

    kind = "stations"

    completer: Completer

    @property
    def is_gridded(self) -> bool:
        return isinstance(self.target, Numbers)

    @property
    def columns(self) -> StationColumns:
        return self.completer.columns

    @property
    def roles(self) -> Roles:
        return super().roles._replace(inputs=self.columns.inputs)

    def read(self, data: Table, settings: DataSettings) -> Table:
        tables, fields = sort_sources(data)
        return data if fields or not tables else self.table(data, settings)

    def encode(self, frame: pd.DataFrame, settings: DataSettings, *, observed: bool) -> Rows:
        if not self.columns.frame_columns(frame):
            require_columns(frame, self.encoding.series, "series")
        return self.encoding.encode(self.completer(frame, settings), settings, observed=observed)

    def warn_of_priors(self, tasks: list[SeriesTask], context: Rows | None) -> None:
        if not self.completer.coarse:
            super().warn_of_priors(tasks, context)

    def tasks(self, request: Request, targets: Rows, context: Rows | None) -> list[SeriesTask]:
        """Kriging takes the nearest stations however far they are, and knows what that distance costs."""
        if not (most := request.model.most_stations):
            return super().tasks(request, targets, context)
        tasks = pair_up(self.encoding.model_copy(update={"window": None}), targets, context, request.seed)
        self.warn_of_priors(tasks, context)
        if request.is_scored:
            tasks = without_repeats(tasks)
        elif blank := len(targets.points.x) - sum(len(frame.rows) for frame in tasks):
            warn(f"{blank} row(s) lack a date or a coordinate, so their predictions are empty.")
        if not (request.extrapolate or request.is_scored):
            extent = max((axis.high - axis.low) / axis.unit for axis in self.encoding.coordinates)
            tasks = familiar(replace(request.model, span=(2 * extent,) * 2), self.encoding, tasks)
        return [tile for frame in tasks for tile in tiles(frame, most)]

    def sites(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        frames = np.zeros(len(rows.points.x), int)
        for index, members in enumerate(rows.members.values()):
            frames[members] = index
        return frames, np.unique(rows.points.x, axis=0, return_inverse=True)[1]

    @contextmanager
    def query(self, request: Request) -> Iterator[Query]:
        settings, how = request.settings, (self.target.names[0], request.settings.na_values)
        (places, fields), (stations, beside) = sort_sources(request.data), sort_sources(request.context)
        with opened(fields, "targets", *how) as maps, opened(beside, "context", *how) as others:
            stations += [
                given for given, source in zip(beside, others, strict=True) if self._is_readings(source)
            ]
            completer = self._completer(maps, others)
            bound, is_map = replace(self, completer=completer), self.is_gridded and not places
            context = bound._context(stations, settings)
            if request.data is request.context:
                yield bound.query_of(bound.read_context(stations, settings), context, request)
            elif is_map:
                yield bound._map_query(maps, context, request)
            else:
                frame = bound._in_every_frame(
                    bound.table(places[0] if len(places) == 1 else places or fields, settings), context
                )
                bound._require_shared(bound.columns.placed(frame, settings), context)
                yield bound.query_of(frame, context, request)

    def describe(self, model: ModelTraits) -> tuple[dict[str, object], list[str]]:
        window = None if model.most_stations else self.encoding.window
        series = SeriesPreprocessor(self.encoding.model_copy(update={"window": window}), self.digests)
        return series.describe(model)

    def to_tree(self) -> xr.DataTree:
        tree = super().to_tree()
        tree.attrs["stations"] = self.columns.model_dump_json()
        for index, source in enumerate(self.completer.stored):
            tree[f"map_{index}"] = xr.DataTree(source.dataset.copy())
        return tree

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        series, columns = (
            SeriesPreprocessor.from_tree(tree),
            StationColumns.model_validate_json(tree.attrs["stations"]),
        )
        count = sum(grid.is_static for grid in columns.grids)
        maps = [decoded(tree[f"map_{index}"].to_dataset().load()) for index in range(count)]
        stored = [Source("the training data", one) for one in maps]
        return cls(series.encoding, series.digests, completer=Completer(columns, stored))

    def _context(self, stations: list[Table], settings: DataSettings) -> Rows | None:
        """Beside a field of the target, no stations are a context too."""
        if not stations:
            return Rows(self.encoding.no_points, {}) if self.completer.coarse else None
        rows = self.encode_context(stations, settings)
        require_network(rows.points.x, list(rows.members.values()), may_repeat=self.columns.has_replicates)
        return rows

    def _is_readings(self, source: Source) -> bool:
        """Whether a field in the context stands for a station in each cell."""
        held = set(self.target.names) & set(source.dataset.data_vars)
        if held - {grid.variable for grid in self.columns.grids}:
            return True
        usable = [*self.target.names, *self.columns.inputs]
        if not any(find_axis(name, source.dataset.data_vars) for name in usable):
            raise InputError(
                f"{source.name} holds {listing(source.dataset.data_vars)}, and this run takes only "
                f"{listing(usable)}. Leave it out of the context, or fit with it among the --inputs."
            )
        return False

    def _completer(self, maps: list[Source], context: list[Source]) -> Completer:
        """A field may also give an input that only the table had in training."""
        sources = [*maps, *(source for source in context if all(source.name != one.name for one in maps))]
        columns, held = self.columns, dict.fromkeys(name for one in sources for name in one.dataset.data_vars)
        grids = list(columns.grids)
        for name in set(columns.inputs) - {grid.name for grid in grids}:
            if layer := Layer.find(find_axis(name, held) or "", sources, columns.grid_axes, columns.middle):
                grids.append(Gridded.of(name, layer, is_static=len(layer.frames) == 1))
        return Completer(
            columns.model_copy(update={"grids": tuple(grids)}), self.completer.stored, sources, context
        )

    def _in_every_frame(self, places: pd.DataFrame, context: Rows | None) -> pd.DataFrame:
        """Places that name no frame stand for each one of the context."""
        if not self.columns.frames or self.columns.frame_columns(places):
            return places
        if not (names := frame_names(self.completer, context)):
            raise InputError(
                f"The places have no {listing(self.columns.frames)}, and the context has no reading that "
                "gives one. Add that column, or give the stations' readings as the context."
            )
        return pd.DataFrame(names, columns=list(self.columns.frames)).merge(places, "cross")

    def _require_shared(self, placed: pd.DataFrame, context: Rows | None) -> None:
        if context is None or not context.members or not self.columns.is_dated or not len(placed):
            return
        asked = placed.get(self.columns.frames[0], pd.Series()).dropna()
        if len(asked) and not asked.isin([name for (name,) in context.members]).any():
            raise InputError(
                f"The context has {next(iter(context.members))[0]} and so on, and the targets have "
                f"{asked.iloc[0]} and so on. A frame is predicted from its own stations, so give times that "
                "match exactly."
            )
        days = {time[:10] for time in asked.unique()}
        if unused := sorted({name for (name,) in context.members if name[:10] in days} - set(asked.unique())):
            warn(
                f"The context has rows at other hours than the targets, such as {unused[0]}. They are unused."
            )

    def _map_query(self, maps: list[Source], context: Rows | None, request: Request) -> MapQuery:
        if request.is_scored and context is None:
            raise InputError("A map is scored on what the stations say of it. Give them with --context.")
        if unmapped := self.columns.unmapped:
            raise InputError(
                f"A map needs {listing(unmapped)} at every cell, and only the stations have that. "
                "Give a field that holds it, or predict at a table of places."
            )
        usable = [*self.target.names, *self.columns.inputs]
        for source in maps if self.columns.inputs else ():
            if (held := source.dataset.data_vars) and not any(find_axis(name, held) for name in usable):
                warn(
                    f"Only the grid of {source.name} is used, and not its {listing(held)}. If that is "
                    f"{listing(self.columns.inputs)}, rename it."
                )
        query = MapQuery(self, self.completer, request, maps, context)
        self._require_shared(query.labels, context)
        return query
