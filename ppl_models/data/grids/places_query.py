"""Predictions at scattered places, interpolated between the four cells around each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.interpolation import Corners, corners_of, interpolated
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.stations import Places
from ppl_models.data.io.netcdf import is_gridded
from ppl_models.data.query import Columns, PredictFn
from ppl_models.errors import warn
from ppl_models.files import is_path, several


class PlacesQuery(GridQuery):
    @property
    def places(self) -> Places:
        assert isinstance(self.scene.targets, Places)
        return self.scene.targets

    @property
    def rows(self) -> pd.DataFrame:
        """A file's cells are text, so its coordinates are restored to numbers."""
        table = self.places.table
        if any(is_path(source) and not is_gridded(source) for source in several(self.request.data)):
            return table.assign(**{name: as_numbers(table[name]) for name in self.places.columns})
        return table

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        scene, shape = self.scene, (len(self.places.table), len(self.target.names))
        names = [*self.summaries, *(f"draw_{index}" for index in range(predict.draws))]
        columns = {name: np.full(shape, np.nan) for name in names}
        if blank := shape[0] - sum(map(len, self.places.members.values())):
            warn(f"{blank} row(s) lack a coordinate or a date, so their predictions are empty.")
        for keys, context in self.contexts():
            (members, corners), asked = self._corners(keys), np.zeros_like(context.live)
            for cells, _ in corners:
                asked[cells] = True
            found = {}
            for name, maps in self.maps(predict, keys, context, asked):
                found[name] = interpolated(maps, corners)
                if name == "mean":
                    sides = np.where(np.isnan(maps).all(axis=-1, keepdims=True), np.nan, context.side)
            if scene.encoding.inputs:
                self._move_to_given_inputs(members, interpolated(sides, corners), found, predict.level)
            for name, values in found.items():
                columns[name][members] = values
        return {name: values if rows is None else values[rows] for name, values in columns.items()}

    def _by_row(self, maps: np.ndarray) -> np.ndarray:
        """From the nearest cell, and zero for a row that has no place."""
        values, cells = np.zeros(len(self.places.table), maps.dtype), self.places.cells(self.scene.lattice)
        for frame, rows in zip(maps, self.places.members.values(), strict=True):
            nearest = np.round(cells[rows]).astype(int) - [side.start for side in self.scene.box]
            values[rows] = frame[tuple(nearest.T)]
        return values

    def _corners(self, keys: Sequence[Key]) -> tuple[np.ndarray, Corners]:
        """The rows of some frames, and the cells around each."""
        members = [self.places.members[key] for key in keys]
        rows, frame = np.concatenate(members), np.repeat(np.arange(len(keys)), list(map(len, members)))
        cells = self.places.cells(self.scene.lattice)[rows].round(3) - [side.start for side in self.box]
        return rows, corners_of(frame, cells)

    def _move_to_given_inputs(
        self, rows: np.ndarray, grid: np.ndarray, columns: Columns, level: float | None
    ) -> None:
        """From the side inputs of the `grid` to those in the table, allowing for doubt about the slopes."""
        scene, given = self.scene, []
        for variable in scene.encoding.inputs:
            values = self.places.side_input(variable)
            refuse_codes(
                values, f"Column {variable.name!r}", scene.real_values, (variable.low, variable.high)
            )
            given.append(variable.to_model(values[rows]))
        offsets, rng = np.nan_to_num(np.column_stack(given) - grid), np.random.default_rng(self.request.seed)
        for index, target in enumerate(scene.encoding.targets):
            if not (slopes := scene.slopes(index, offsets)):
                return
            views = {
                name: values[:, index]
                for name, values in columns.items()
                if name not in self.request.model.extra_summaries
            }
            doubt = slopes.doubt(offsets) * target.scale
            normals = rng.normal(size=(len(views), offsets.shape[1]))
            for (name, values), normal in zip(views.items(), normals, strict=True):
                centre = 0 if name.startswith("sd") else target.centre
                moved = slopes.moved(
                    (values - centre) / target.scale, offsets, is_spread=name.startswith("sd")
                )
                error = (offsets * slopes.spread) @ normal if name.startswith("draw") else 0
                values[:] = (moved + error) * target.scale + centre
            for name in ("sd", "sd_function"):
                views[name][:] = np.hypot(views[name], doubt)
            if level and not slopes.is_relative:
                for name, side in (("lower", -1), ("upper", 1)):
                    half = np.hypot(views[name] - views["mean"], ndtri((1 + level) / 2) * doubt)
                    views[name][:] = views["mean"] + side * half
