"""Completing a table of places: with its frames' names, what grids say there, and the time of year."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.cells import as_labels
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_quantities
from ppl_models.data.columns.units import require_units
from ppl_models.data.grids.dimensions import TIME, Key, describe, find_axis
from ppl_models.data.grids.interpolation import at_places, is_within
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Step, same_step, without
from ppl_models.data.grids.stations import date_columns, points_of, times_of
from ppl_models.data.grids.times import phases
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.io.netcdf import Source
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations.terrain import TERRAIN, Terrain, compressed
from ppl_models.errors import InputError, listing, warn

MIDNIGHT, COMPRESSED = "T00:00:00", " (compressed)"


class Gridded(BaseModel, frozen=True):
    """The `variable` of a field that gives the side input `name`, and the spacing that it had in training."""

    name: str
    variable: str
    units: str | None
    step: Step
    is_static: bool

    @classmethod
    def of(cls, name: str, layer: Layer, *, is_static: bool) -> Self:
        return cls(
            name=name, variable=layer.name, units=layer.units, step=layer.lattice.step, is_static=is_static
        )


class StationColumns(BaseModel, frozen=True):
    """What was learned of the stations' table in training.

    Attributes:
        axes: The two coordinates, with any longitude second, and `middle` the one that others are taken near.
        grid_axes: What a field calls them.
        frames: The columns that name a frame. If it `is_dated`, there is one, and it holds dates.
        inputs: The side inputs that the user named.
        bends: For each of them that is a property of the place, where its `compressed` form bends.
        terrain: For those of them that had a map in training, the range at the stations of each measure of
            their surroundings. Elsewhere the measures are held to it.
        gap: The typical distance between stations, in the units of each axis.
        cycles: Those of the year and the day that are inputs.
        has_replicates: Whether places were often read twice in one frame.
    """

    axes: tuple[str, str]
    grid_axes: tuple[str, str]
    middle: float | None
    frames: tuple[str, ...]
    is_dated: bool
    inputs: tuple[str, ...]
    grids: tuple[Gridded, ...] = ()
    bends: dict[str, float] = {}
    terrain: dict[str, list[list[float]]] = {}
    gap: tuple[float, float] = (1.0, 1.0)
    cycles: tuple[str, ...] = ()
    has_replicates: bool = False

    @property
    def derived(self) -> list[str]:
        """The names of the further side inputs that `Completer` adds."""
        names = [grid.name for grid in self.grids if grid.name not in self.inputs]
        names += [name + COMPRESSED for name in self.bends]
        names += [f"{name} ({what})" for name in self.terrain for what in TERRAIN]
        return names + [f"{cycle} ({wave})" for wave in ("sine", "cosine") for cycle in self.cycles]

    @property
    def unmapped(self) -> list[str]:
        """The inputs that only a table gives."""
        known = {*self.axes, *self.frames, *(grid.name for grid in self.grids)}
        return [name for name in self.inputs if name not in known]

    def frame_columns(self, table: pd.DataFrame) -> list[str]:
        """Those that the table has. Its dates may go by another of their usual names."""
        found = [name for name in self.frames if name in table]
        return found or (date_columns(table)[:1] if self.is_dated else [])

    def placed(self, table: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
        """With its coordinates, inputs and dates named and written as in training."""
        columns = {name: table[found] for name in self.inputs if (found := find_axis(name, table.columns))}
        columns |= zip(self.axes, points_of(table, self.axes, self.middle, settings)[1].T, strict=True)
        for name in self.frame_columns(table) if self.is_dated else ():
            times = times_of(table[[name]].set_axis(["date"], axis=1), settings, must_parse=True)
            labels = pd.Series("" if times is None else times, table.index, "str").str.removesuffix(MIDNIGHT)
            columns[self.frames[0]] = labels.mask(labels == "").to_numpy()
        return table.assign(**columns)

    def keys(self, table: pd.DataFrame) -> tuple[np.ndarray, list[Key]]:
        """Of a `placed` table: each row's frame, and the frames as a field would name them."""
        if not (names := self.frame_columns(table)):
            return np.zeros(len(table), int), [()]
        labels = table[names] if self.is_dated else table[names].apply(as_labels)
        frames, found = pd.MultiIndex.from_frame(labels.fillna("")).factorize()
        if self.is_dated:
            return frames, [((TIME, time if "T" in time else time + MIDNIGHT),) for (time,) in found]
        return frames, [tuple(sorted(zip(names, values, strict=True))) for values in found]


@dataclass(frozen=True)
class Completer:
    """It takes side inputs from the table itself, then from the fields `given`, then from those `stored`.

    Attributes:
        context: The fields that may hold the target on a coarser grid.
    """

    columns: StationColumns
    stored: Sequence[Source] = ()
    given: Sequence[Source] = ()
    context: Sequence[Source] = ()
    _terrain: dict[tuple[str, int], Terrain] = field(default_factory=dict)

    def __call__(self, table: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
        columns, table = self.columns, self.columns.placed(table, settings)
        points, (frames, keys) = table[list(columns.axes)].to_numpy(float), columns.keys(table)
        added = {grid.name: self._filled(grid, table, keys, frames, settings) for grid in columns.grids}
        table = table.assign(**added)
        require_columns(table, columns.inputs, "input")
        derived = [values for name, values in added.items() if name not in columns.inputs]
        derived += [compressed(as_quantities(table[name])[0], bend) for name, bend in columns.bends.items()]
        for name, (low, high) in columns.terrain.items():
            derived += list(self.around(name, points, settings).clip(low, high).T)
        derived += list(phases(keys, "standard", columns.cycles)[frames].T) if columns.cycles else []
        return table.assign(**dict(zip(columns.derived, derived, strict=True)))

    @property
    def coarse(self) -> list[Layer]:
        """The fields of the target in the context."""
        return [
            one for name, found in self.layers.items() if name not in self.columns.inputs for one in found
        ]

    def lacks_input(self, table: pd.DataFrame) -> np.ndarray:
        """Which rows of a completed table have no value from some grid, as at sea."""
        return table[[grid.name for grid in self.columns.grids]].isna().any(axis=1).to_numpy()

    @cached_property
    def layers(self) -> dict[str, list[Layer]]:
        return {grid.name: list(self._layers(grid)) for grid in self.columns.grids}

    def _layers(self, grid: Gridded) -> Iterator[Layer]:
        """A coarse field of the target may have its own copy of a static input, which is not used."""
        coarse = {one.variable for one in self.columns.grids if one.name not in self.columns.inputs}
        fine = without(self.given, [one for one in self.context if coarse & set(one.dataset.data_vars)])
        groups = [[one] for one in (*fine, *self.stored)] if grid.is_static else [self.given]
        for sources in groups if grid.name in self.columns.inputs else [self.context]:
            names = [name for source in sources for name in source.dataset.data_vars]
            name = find_axis(grid.variable, dict.fromkeys(names)) or grid.variable
            if layer := Layer.find(name, sources, self.columns.grid_axes, self.columns.middle):
                require_units(layer.units, grid.units, layer.title)
                if grid.name not in self.columns.inputs and not same_step(layer.lattice.step, grid.step):
                    raise InputError(
                        f"{layer.title} had cells of {grid.step[0]:g} × {grid.step[1]:g} in training. "
                        "Give it as it was then."
                    )
                yield layer

    def _filled(
        self, grid: Gridded, table: pd.DataFrame, keys: list[Key], frames: np.ndarray, settings: DataSettings
    ) -> np.ndarray:
        values, unit = (
            as_quantities(table[grid.name]) if grid.name in table else (np.full(len(table), np.nan), None)
        )
        require_units(unit, grid.units, f"Column {grid.name!r}")
        if grid.name not in table and not self.layers[grid.name]:
            raise InputError(f"This run takes {grid.variable!r} from a field. Add its file to the context.")
        points, is_label = table[list(self.columns.axes)].to_numpy(float), grid.name in settings.categorical
        refuse_codes(values, f"Column {grid.name!r}", settings.real_values)
        alike = [name for name in table if re.search(f"{re.escape(grid.name[:4])}|height|^alt", name, re.I)]
        if grid.name in self.columns.bends and grid.name not in table and alike:
            warn(
                f"{grid.name!r} is taken from the map, and not from {listing(alike)}. To use that, rename it."
            )
        is_open = np.isnan(values)
        for index, layer in enumerate(self.layers[grid.name]):
            if index and not is_open.any():
                break
            own = (list(layer.frames)[:1], 0 * frames) if grid.is_static else (keys, frames)
            if len(table) and not any(map(layer.has, own[0])):
                raise InputError(
                    f"{layer.title} has {describe(next(iter(layer.frames)))} and so on, and the rows have "
                    f"{describe(keys[0])} and so on. They share no frame; give times that match exactly."
                )
            found = at_places(layer, own[0], own[1], points, settings.real_values, nearest=is_label)
            _require_agreement(values, found, grid.name, layer)
            values = np.where(is_open, found, values)
            is_open &= ~is_within(layer, points)
        return values

    def around(self, name: str, points: np.ndarray, settings: DataSettings) -> np.ndarray:
        """The measures of the terrain, from the map that was trained on wherever that reaches."""
        values = np.full((len(points), len(TERRAIN)), np.nan)
        for index, layer in enumerate(self.layers[name][::-1]):
            if len(rows := np.flatnonzero(np.isnan(values[:, 0]) & ~np.isnan(points).any(axis=1))):
                if (name, index) not in self._terrain:
                    bend = self.columns.bends[name]
                    self._terrain[name, index] = Terrain.of(
                        layer, bend, self.columns.gap, settings.real_values
                    )
                values[rows] = self._terrain[name, index].at(points[rows])
        return values


def _require_agreement(own: np.ndarray, mapped: np.ndarray, name: str, layer: Layer) -> None:
    """Feet are three times metres, and a geopotential ten times. No valley differs so from its cells."""
    both = ~np.isnan(own + mapped)
    pairs = np.unique(np.c_[own[both], mapped[both]][:: both.sum() // 10_000 + 1], axis=0)
    if len(pairs) >= 10 and np.ptp(pairs, axis=0).all() and np.corrcoef(pairs.T)[0, 1] > 0.7:
        sizes = np.abs(pairs).mean(axis=0)
        if sizes.max() > 2.5 * sizes.min():
            raise InputError(
                f"{name!r} averages {sizes[0]:.4g} at places where {layer.title} averages {sizes[1]:.4g}. "
                "Give both in the same units."
            )
