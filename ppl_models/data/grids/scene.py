"""The targets, the context and the side inputs of one query, brought onto one grid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle

import numpy as np

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.context_sets import ContextSources, Reader, calendar_of
from ppl_models.data.grids.dimensions import TIME, Key
from ppl_models.data.grids.encoding import Background, FieldEncoding, Variable, cut
from ppl_models.data.grids.interpolation import corners_of, interpolated
from ppl_models.data.grids.lattice import MOST_CELLS, Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Resampled
from ppl_models.data.grids.slopes import Slopes
from ppl_models.data.grids.stations import Places, Stations
from ppl_models.data.grids.template import Template
from ppl_models.data.grids.times import phases
from ppl_models.data.task import Cells
from ppl_models.errors import InputError, listing

NEARBY = 64  # cells from the targets, within which a source counts. No default network reaches further.
_WHOLE_FRAME = 100  # cells, which a few places in a gap do not come to
_SHADOWED = "Some stations lie in cells for which the field has a value. That counts there, and they do not."

Readings = tuple[np.ndarray, np.ndarray | None]  # the `y` and the `offset` of some `Cells`


@dataclass(frozen=True)
class Scene:
    """`truth` has an entry for each target, and `sides` for each input; None if not given.

    Attributes:
        targets: A field, or a table of places.
        real_values: Numbers that are no codes for a missing value.
        extrapolates: Whether values far outside those in training are taken as they are.
        takes_stations: Whether the network does, and so is told where in its cell each lies.
        extent: The cells to cover, if not those around the targets.
        remarks: How many cells or frames gave each reason for a warning, so far.
    """

    encoding: FieldEncoding
    background: Background
    targets: Template | Places
    truth: Sequence[Reader | None]
    context: ContextSources
    sides: Sequence[Layer | None]
    lattice: Lattice
    real_values: Sequence[float] = ()
    extrapolates: bool = False
    takes_stations: bool = False
    extent: Box | None = None
    remarks: Counter[str] = field(default_factory=Counter)

    @property
    def keys(self) -> list[Key]:
        return list(self.targets.members if isinstance(self.targets, Places) else self.targets.layer.frames)

    @cached_property
    def box(self) -> Box:
        targets = self.targets if isinstance(self.targets, Places) else self.targets.layer
        return self.extent or targets.box(self.lattice)

    @cached_property
    def is_at_home(self) -> bool:
        """Whether every target lies on the training grid, or within a cell of it."""
        return self.lattice == self.encoding.lattice and self.box & self.encoding.home.grown(1) == self.box

    @cached_property
    def unused_times(self) -> list[str]:
        """Those of the context that no target has, if the run takes no earlier frames."""
        asked = {dict(key).get(TIME) for key in self.keys}
        if None in asked or self.context.takes_earlier:
            return []
        return sorted(
            {time for one in self.context.readers for time in one.match.labels.get(TIME, ())} - asked
        )

    def surroundings(self, reach: int | None, stride: int) -> Box:
        """The targets' cells, and as much around them as is both known and within the network's reach."""
        readers = filter(None, (*self.context.readers, *self.sides))
        # Training read a resampled grid only as far as the target's, and a network comes to know that edge.
        known = [
            one.box(self.lattice) for one in readers if not (self.is_at_home and isinstance(one, Resampled))
        ]
        known += [self.encoding.box] * (
            self.is_at_home and (reach is not None or isinstance(self.targets, Places))
        )
        if reach is not None:
            known = [self.lattice.joined(box) for box in (self.box, *known)]
        whole = Box.around(
            [self.box, *(box for box in known if (box & self.box.grown(reach or NEARBY)).size)]
        )
        box = (whole & self.box.grown(NEARBY if reach is None else reach + stride)).rounded(stride)
        if box.size > MOST_CELLS:
            raise InputError(
                f"The targets span {' × '.join(map(str, self.box.shape))} cells, which is too many for one "
                "frame. Check the units of their coordinates, or predict a part at a time."
            )
        return box

    def context_cells(self, keys: Sequence[Key], box: Box) -> Cells:
        """The context of some frames, along a first axis."""
        sides = self.side_inputs(keys, box)
        encoding, period = self.encoding, self.lattice.period

        def read(readers: Sequence[Reader | None], frames: Sequence[Key], *, snaps: bool) -> Readings:
            values, offset = self.read(readers, frames, box, sides, snaps=snaps)
            for index, variable in enumerate(encoding.targets):
                self.require_familiar(variable, values[..., index])
            if self.is_at_home and climatology.size:  # Training never saw a value without its cell's mean.
                is_near = np.zeros(values.shape, bool)
                is_near[(box & encoding.home.grown(1)).within(box)] = True
                values[~is_near] = np.nan
            return values, offset

        def repeated(maps: np.ndarray) -> np.ndarray:
            return np.broadcast_to(maps, (len(keys), *box.shape, maps.shape[-1]))

        if_at_home = np.float32(0 if self.is_at_home else np.nan)
        climatology = cut(self.background.climatology, box, None, period) + if_at_home
        y, offset = read(() if encoding.lead else self.context.fine, keys, snaps=not self.takes_stations)
        cells = Cells(
            repeated(encoding.positions(box, self.lattice)),
            sides,
            repeated(climatology),
            y,
            ~np.isnan(y),
            offset=offset,
        )
        if (others := self.context.others(keys, lambda *given: read(*given, snaps=True)[0])) is not None:
            cells = cells._replace(others=others + self.bias(box))
        if encoding.cycles:
            turns = (
                phases(keys, calendar_of(getattr(self.targets, "layer", None)), encoding.cycles) + if_at_home
            )
            cells = cells._replace(phases=repeated(turns[:, None, None]))
        return cells

    def bias(self, box: Box) -> np.ndarray:
        """What is added to the further sets, which off the training grid is nothing."""
        return self.is_at_home * cut(self.background.bias, box, None, self.lattice.period)

    def side_inputs(self, keys: Sequence[Key], box: Box) -> np.ndarray:
        static = iter(np.moveaxis(self._remembered(self.background.static, box, np.nan), -1, 0))
        sides = np.empty((len(keys), *box.shape, len(self.sides)), "f4")
        for index, (variable, layer) in enumerate(zip(self.encoding.inputs, self.sides, strict=True)):
            side = next(static) if variable.is_static else np.float32(np.nan)
            if layer is not None:
                is_fixed = variable.is_static and len(layer.frames) == 1
                given = self._encoded(variable, layer, list(layer.frames) if is_fixed else keys, box)
                # The range in training is of the cells that had a target.
                self.require_familiar(
                    variable,
                    np.where(self._remembered(self.background.domain, box, True).any(axis=-1), given, np.nan),
                )
                side = np.where(np.isnan(given), side, given)
            sides[..., index] = side
        return sides

    def read(
        self,
        readers: Sequence[Reader | None],
        keys: Sequence[Key],
        box: Box,
        sides: np.ndarray,
        *,
        snaps: bool,
    ) -> Readings:
        """Encoded targets, NaN where there is no value. Where two readers have one, the first counts.

        A station's value is moved to the grid's side inputs at its place or, if it `snaps`, at its cell.
        """
        targets = self.encoding.targets
        values = np.full((len(keys), *box.shape, len(targets)), np.nan, "f4")
        offsets = None
        for (index, variable), reader in zip(cycle(enumerate(targets)), readers):
            if reader is None:
                continue
            found, is_free = self._encoded(variable, reader, keys, box), np.isnan(values[..., index])
            if isinstance(reader, Stations):
                offset = None if snaps else reader.offsets(keys, box, self.lattice)
                found = self._moved(found, index, reader, keys, box, _at(sides, offset))
                self.remarks[_SHADOWED] += int(np.sum(~np.isnan(found) & ~is_free))
                if offset is not None:
                    offsets = np.tile(values + np.nan, 2) if offsets is None else offsets
                    offsets[..., index :: len(targets)] = np.where(is_free[..., None], offset, np.nan)
            values[..., index] = np.where(is_free, found, values[..., index])
        return values, offsets

    def true_values(self, keys: Sequence[Key], box: Box, sides: np.ndarray) -> Readings:
        """Each cell once, though `box` may go round the globe and further."""
        values, offset = self.read(self.truth, keys, box, sides, snaps=False)
        is_here = np.zeros(values.shape, bool)
        is_here[self.box.within(box)] = True
        return np.where(is_here, values, np.nan), offset

    def _moved(
        self,
        values: np.ndarray,
        target: int,
        stations: Stations,
        keys: Sequence[Key],
        box: Box,
        sides: np.ndarray,
    ) -> np.ndarray:
        """From the stations' own side inputs to these."""
        if not self.encoding.inputs:
            return values
        own = [self._encoded(side, stations.beside(side), keys, box) for side in self.encoding.inputs]
        slopes = self.slopes(target, changes := np.nan_to_num(sides - np.stack(own, axis=-1)))
        return slopes.moved(values, changes) if slopes else values

    def slopes(self, target: int, offsets: np.ndarray) -> Slopes | None:
        """None if the side inputs of some places differ from the grid's by no `offsets` to speak of."""
        if np.abs(offsets).max(initial=0) < 1e-4:
            return None
        for variable, offset in zip(self.encoding.inputs, np.moveaxis(offsets, -1, 0), strict=True):
            if (
                np.abs(offset).max() * variable.scale > 2 * (variable.high - variable.low) > 0
                and not self.extrapolates
            ):
                raise InputError(
                    f"The table's {variable.name!r} is far from the grid's, which ran from "
                    f"{variable.low:.4g} to {variable.high:.4g} in training. Check its units, or add --set "
                    "score.extrapolate=true."
                )
        if not self.encoding.slopes:
            raise InputError(
                f"The table has its own {listing(side.name for side in self.encoding.inputs)}, and this run "
                "did not measure what difference that makes. Fit it again, or leave those columns out."
            )
        return self.encoding.slopes[target]

    def require_familiar(self, variable: Variable, encoded: np.ndarray) -> None:
        if not self.extrapolates and (far := variable.is_far(encoded)).any():
            raise InputError(
                f"{variable.name!r} has values far outside its range in training, {variable.low:.4g} to "
                f"{variable.high:.4g}, such as {encoded[far][0] * variable.scale + variable.centre:.4g}, "
                "where intervals would mean little. Check their units, or add --set score.extrapolate=true."
            )

    def domain(self, context: Cells, box: Box) -> np.ndarray:
        """The cells that had values in training and, off its grid, those that have some side input."""
        is_known = self._remembered(np.ones_like(self.background.domain), box, False)
        has_input = ~np.isnan(context.side).all(axis=-1, keepdims=True) | (not self.sides)
        return (
            np.where(is_known, self._remembered(self.background.domain, box, True), has_input) | context.live
        )

    def predictable(self, context: Cells, asked: np.ndarray, *, everywhere: bool) -> np.ndarray:
        """The values `asked` for, without those that lack a side input, unless training had such cells."""
        is_told = context.live.any(axis=(1, 2, 3))
        is_told |= context.others is not None and ~np.isnan(context.others).all(axis=(1, 2, 3))
        if empty := int(np.sum(~is_told)):
            if self.unused_times:
                raise InputError(
                    f"{empty:,} frame(s) have no context at their own time, and this run cannot use that of "
                    f"other times, such as {self.unused_times[0]}. Fit it with --set model.lags=2, or leave "
                    "those out of the context to get the model's prior."
                )
            self.remarks["{:,} frame(s) have no context within reach, and get the model's prior."] += empty
        unknown = (asked & ~context.live).any(axis=-1)
        for variable, side in zip(self.encoding.inputs, np.moveaxis(context.side, -1, 0), strict=True):
            lacking = np.isnan(side) & unknown & (not everywhere)
            if variable.has_gaps:  # Training showed what some gaps mean, but not what a frame of them does.
                least = np.maximum(unknown.sum(axis=(1, 2), keepdims=True), _WHOLE_FRAME)
                lacking &= lacking.sum(axis=(1, 2), keepdims=True) >= least
            asked = asked & (~lacking[..., None] | context.live)
            self.remarks[
                f"{{:,}} cell(s) lack the input {_inert(variable.name)}, unlike those in training, and are "
                "not predicted."
            ] += int(lacking.sum())
        return asked

    def _remembered(self, maps: np.ndarray, box: Box, fill: float) -> np.ndarray:
        part = cut(maps, box, fill, self.lattice.period)
        return part if self.lattice == self.encoding.lattice else np.full_like(part, fill)

    def _encoded(self, variable: Variable, reader: Reader, keys: Sequence[Key], box: Box) -> np.ndarray:
        values = reader.values if isinstance(reader, Stations) else reader.read(keys, box, self.lattice)
        refuse_codes(values, f"{variable.name!r}", self.real_values, (variable.low, variable.high))
        return variable.to_model(
            reader.read(keys, box, self.lattice) if isinstance(reader, Stations) else values
        )


def _at(maps: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
    """Frames of maps, with each cell that has an `offset` interpolated to there."""
    if offset is None:
        return maps
    cells, maps = np.nonzero(~np.isnan(offset[..., 0])), maps.copy()
    places = (np.transpose(cells[1:]) + offset[cells]).clip(0, np.subtract(maps.shape[1:3], 1))
    maps[cells] = interpolated(maps, corners_of(cells[0], places))
    return maps


def _inert(name: str) -> str:
    return repr(name).replace("{", "{{").replace("}", "}}")
