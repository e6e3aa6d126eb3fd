"""Predictions from stations as a field, a part at a time."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.targets import Numbers
from ppl_models.data.columns.units import require_units
from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.field_results import FieldResults, summary_names
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.template import Template
from ppl_models.data.io.netcdf import Source
from ppl_models.data.preprocessor import Request
from ppl_models.data.query import TEST, TRAINING, Batch, Columns, PredictFn, Probed, Query
from ppl_models.data.series.encoding import Rows
from ppl_models.data.series.preprocessor import SeriesPreprocessor, SeriesQuery
from ppl_models.data.stations.columns import Completer
from ppl_models.data.stations.templates import frame_labels, map_template
from ppl_models.errors import InputError

_CELLS_AT_ONCE = 2**17  # As rows with a dozen inputs, they take some tens of megabytes.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MapQuery(Query):
    """A cell's index counts through the template's frames, rising rows and rising columns.

    Attributes:
        completer: That of the `preprocessor`, with the fields that were given.
        maps: The fields that gave the template, and hold any true values.
        bases: That of each part which has been scored.
    """

    preprocessor: SeriesPreprocessor
    completer: Completer
    request: Request
    maps: list[Source]
    context: Rows | None
    bases: list[str] = field(default_factory=list)

    @property
    def target(self) -> Numbers:
        assert isinstance(self.preprocessor.target, Numbers)
        return self.preprocessor.target

    @property
    def axes(self) -> tuple[str, str]:
        return self.completer.columns.axes

    @cached_property
    def template(self) -> Template:
        return map_template(self.maps, self.completer, self.preprocessor.encoding, self.context)

    @cached_property
    def labels(self) -> pd.DataFrame:
        return frame_labels(self.template, self.completer.columns)

    def truth(self) -> list[Layer]:
        units, middle = dict(self.request.settings.units), self.completer.columns.middle
        found = [
            Layer.require(name, self.maps, self.completer.columns.grid_axes, "target", middle)
            for name in self.target.names
        ]
        for layer in found:
            require_units(layer.units, units.get(layer.name), layer.title)
        return found

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.labels), *map(len, self.template.layer.parts[0].axes)

    @property
    def variables(self) -> list[Variable]:
        units = dict(self.request.settings.units)
        return [
            Variable(
                name=one.name,
                units=units.get(one.name, one.unit) or None,
                about={},
                centre=one.centre,
                scale=one.scale,
                low=0,
                high=0,
                trace=0 if self.target.has_zeros else None,
            )
            for one in self.target.columns
        ]

    @property
    def rows(self) -> pd.DataFrame:
        return self.template.rows

    def result(self, predict: PredictFn) -> xr.Dataset:
        results = FieldResults.blank(summary_names(self.request.model), predict, self.variables, self.shape)
        filled = 0
        for cells, query in self._queries(range(math.prod(self.shape))):
            filled, columns = filled + len(cells), query.columns(predict)
            for name, maps in results.by_name.items():
                frames, rows, across = np.unravel_index(cells, self.shape)
                maps[:, frames, rows, across] = columns[name].T
        if left_out := math.prod(self.shape) - filled:
            logger.info(
                "%.2g%% of the cells have no input, as at sea, and are left empty. To fill them, set "
                "score.everywhere=true.",
                min(100 * left_out / math.prod(self.shape), 99),
            )
        return results.as_dataset(self.template, self.request.model.name)

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        wanted = self._cell_of_each_row[slice(None) if rows is None else rows]
        cells, back = np.unique(wanted, return_inverse=True)
        return {name: values[back] for name, values in self.at(predict, cells).items()}

    def at(self, predict: PredictFn, cells: np.ndarray) -> Columns:
        """At cells in rising order."""
        names = [*summary_names(self.request.model), *(f"draw_{index}" for index in range(predict.draws))]
        columns = {name: np.full((len(cells), len(self.target.names)), np.nan, "f4") for name in names}
        for some, query in self._queries(cells):
            found = query.columns(predict)
            for name, values in columns.items():
                values[np.searchsorted(cells, some)] = found[name]
        return columns

    def batches(self) -> Iterator[Batch]:
        for _, query in self._queries(range(math.prod(self.shape))):
            self.bases.append(query.basis())
            yield from query.batches()
        if not self.bases:
            raise InputError("There is nothing to score: every target is NaN. Give the true values.")

    def basis(self) -> str:
        return TRAINING if TRAINING in self.bases else self.bases[0] if self.bases else TEST

    def candidates(self) -> list[np.ndarray]:
        frames = self.sites()[0]
        return list(pd.Series(frames).groupby(frames).indices.values())

    def sites(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(self._cell_of_each_row, math.prod(self.shape[1:]))

    def probed(self, *, at_rows: bool) -> list[Probed]:
        raise InputError("A latent is probed at places, and not on a map. Give them as a table.")

    @cached_property
    def _cell_of_each_row(self) -> np.ndarray:
        return (
            self.template.variable(np.arange(math.prod(self.shape)).reshape(self.shape), {})
            .to_numpy()
            .ravel()
        )

    def _queries(self, cells: range | np.ndarray) -> Iterator[tuple[np.ndarray, SeriesQuery]]:
        """Some of the cells at a time, in whole frames if those fit, without any that cannot be predicted."""
        template, area, request = self.template.layer, math.prod(self.shape[1:]), self.request
        truth = self.truth() if request.is_scored else []
        for start in range(0, len(cells), size := _CELLS_AT_ONCE // area * area or _CELLS_AT_ONCE):
            some = np.array(cells[start : start + size])
            frames, *places = np.unravel_index(some, self.shape)
            coordinates = zip(self.axes, template.parts[0].axes, places, strict=True)
            table = self.labels.iloc[frames].reset_index(drop=True)
            table = table.assign(**{name: axis[at] for name, axis, at in coordinates})
            if truth:
                keys, lattice = list(template.frames)[frames[0] : frames[-1] + 1], template.lattice
                maps = {layer.name: layer.read(keys, template.box(lattice), lattice) for layer in truth}
                table = table.assign(**{name: one[frames - frames[0], *places] for name, one in maps.items()})
                is_known = table[list(maps)].notna().any(axis=1).to_numpy()
                some, table = some[is_known], table[is_known]
            table = self.completer(table, request.settings)
            if (kept := ~self.completer.lacks_input(table) | request.everywhere).any():
                rows = self.preprocessor.encoding.encode(
                    table[kept], request.settings, observed=request.is_scored
                )
                tasks = self.preprocessor.tasks(request, rows, self.context)
                yield (
                    some[kept],
                    SeriesQuery(self.preprocessor, request, table[kept], rows, self.context, tasks),
                )
