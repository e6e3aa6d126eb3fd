"""What is wanted, what has been seen and the side inputs, brought onto one grid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.encoding import Background, FieldEncoding, Variable, cut
from ppl_models.data.grids.frames import Frames
from ppl_models.data.grids.lattice import MOST_CELLS, Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.slopes import Slopes
from ppl_models.data.grids.stations import Places, Stations
from ppl_models.data.grids.template import Template
from ppl_models.errors import InputError, listing

Reader = Layer | Stations

_WHOLE_FRAME = 100  # cells, which a few places in a gap do not come to


@dataclass(frozen=True)
class Scene:
    """`context` and `truth` have an entry for each target, and `sides` for each input; None if not given.

    Attributes:
        wanted: A field, or a table of places.
        real_values: Numbers that are no codes for a missing value.
        extrapolates: Whether values far outside those in training are taken as they are.
        extent: The cells to cover, if not those around `wanted`.
        remarks: How many cells or frames gave each reason for a warning, so far.
    """

    encoding: FieldEncoding
    background: Background
    wanted: Template | Places
    truth: Sequence[Reader | None]
    context: Sequence[Reader | None]
    sides: Sequence[Layer | None]
    lattice: Lattice
    real_values: Sequence[float] = ()
    extrapolates: bool = False
    extent: Box | None = None
    remarks: Counter[str] = field(default_factory=Counter)

    @property
    def keys(self) -> list[Key]:
        return list(self.wanted.members if isinstance(self.wanted, Places) else self.wanted.layer.frames)

    @cached_property
    def box(self) -> Box:
        own = self.wanted if isinstance(self.wanted, Places) else self.wanted.layer
        return self.extent or own.box(self.lattice)

    @cached_property
    def is_at_home(self) -> bool:
        """Whether all that is wanted lies on the training grid, or within a cell of it."""
        return self.lattice == self.encoding.lattice and self.box & self.encoding.home.grown(1) == self.box

    def canvas(self, reach: int | None, stride: int) -> Box:
        """What is wanted, and as much around it as is both known and within the network's reach."""
        known = [own.box(self.lattice) for own in (*self.context, *self.sides) if own]
        known += [self.encoding.box] * (
            self.is_at_home and (reach is not None or isinstance(self.wanted, Places))
        )
        if reach is not None:
            known = [self.lattice.joined(own) for own in (self.box, *known)]
        whole = Box.around([self.box, *(own for own in known if (own & self.box.grown(reach or 64)).size)])
        box = (whole & self.box.grown(64 if reach is None else reach + stride)).rounded(stride)
        if box.size > MOST_CELLS:
            raise InputError(
                f"The targets span {' × '.join(map(str, self.box.shape))} cells, which is too many for one "
                "frame. Check the units of their coordinates, or predict a part at a time."
            )
        return box

    def frames(self, keys: Sequence[Key], box: Box) -> Frames:
        """With the context, and nothing wanted yet."""
        sides = self.side_inputs(keys, box)
        y, usual = (
            self.read(self.context, keys, box, sides),
            cut(self.background.usual, box, None, self.lattice.period),
        )
        for index, variable in enumerate(self.encoding.targets):
            self.require_familiar(variable, y[..., index])
        if usual.size and self.is_at_home:  # Training never saw a value without its cell's mean.
            is_near = np.zeros(y.shape, bool)
            is_near[(box & self.encoding.home.grown(1)).within(box)] = True
            y = np.where(is_near, y, np.float32(np.nan))
        x, usual = (
            np.broadcast_to(own, (*y.shape[:3], own.shape[-1]))
            for own in (
                self.encoding.positions(box, self.lattice),
                usual + (0 if self.is_at_home else np.nan),
            )
        )
        return Frames(x, sides, usual, y, ~np.isnan(y), np.zeros(y.shape, bool))

    def side_inputs(self, keys: Sequence[Key], box: Box) -> np.ndarray:
        static = iter(np.moveaxis(self._remembered(self.background.static, box, np.nan), -1, 0))
        sides = np.empty((len(keys), *box.shape, len(self.sides)), "f4")
        for index, (variable, layer) in enumerate(zip(self.encoding.inputs, self.sides, strict=True)):
            own = next(static) if variable.is_static else np.float32(np.nan)
            if layer is not None:
                is_fixed = variable.is_static and len(layer.frames) == 1
                given = self._encoded(variable, layer, list(layer.frames) if is_fixed else keys, box)
                # The range in training is of the cells that had a target.
                self.require_familiar(
                    variable,
                    np.where(self._remembered(self.background.domain, box, True).any(axis=-1), given, np.nan),
                )
                own = np.where(np.isnan(given), own, given)
            sides[..., index] = own
        return sides

    def read(
        self, readers: Sequence[Reader | None], keys: Sequence[Key], box: Box, sides: np.ndarray
    ) -> np.ndarray:
        """Encoded targets, NaN where there is no value. A station's is moved to its cell's side inputs."""
        values = np.full((len(keys), *box.shape, len(readers)), np.nan, "float32")
        for index, (variable, reader) in enumerate(zip(self.encoding.targets, readers, strict=True)):
            if reader is not None:
                values[..., index] = self._encoded(variable, reader, keys, box)
            if isinstance(reader, Stations) and self.encoding.inputs:
                own = [self._encoded(side, reader.beside(side), keys, box) for side in self.encoding.inputs]
                offsets = np.nan_to_num(sides - np.stack(own, axis=-1))
                if slopes := self.slopes(index, offsets):
                    values[..., index] = slopes.moved(values[..., index], offsets)
        return values

    def true_values(self, keys: Sequence[Key], box: Box, sides: np.ndarray) -> np.ndarray:
        """Each cell once, though `box` may go round the globe and further."""
        here, values = self.box.within(box), np.full((len(keys), *box.shape, len(self.truth)), np.nan, "f4")
        values[here] = self.read(self.truth, keys, self.box, sides[here])
        return values

    def slopes(self, target: int, offsets: np.ndarray) -> Slopes | None:
        """None if the side inputs of some places differ from the grid's by no `offsets` to speak of."""
        if np.abs(offsets).max(initial=0) < 1e-4:
            return None
        for variable, own in zip(self.encoding.inputs, np.moveaxis(offsets, -1, 0), strict=True):
            if (
                np.abs(own).max() * variable.scale > 2 * (variable.high - variable.low) > 0
                and not self.extrapolates
            ):
                raise InputError(
                    f"The table's {variable.name!r} is far from the grid's, which ran from "
                    f"{variable.low:.4g} to {variable.high:.4g} in training. Check its units, or add --set "
                    "score.extrapolate=true."
                )
        if not self.encoding.slopes:
            raise InputError(
                f"The table has its own {listing(own.name for own in self.encoding.inputs)}, and this run "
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

    def domain(self, frames: Frames, box: Box) -> np.ndarray:
        """The cells that had values in training and, off its grid, those that have some side input."""
        is_known = self._remembered(np.ones_like(self.background.domain), box, False)
        has_input = ~np.isnan(frames.side).all(axis=-1, keepdims=True) | (not self.sides)
        return (
            np.where(is_known, self._remembered(self.background.domain, box, True), has_input) | frames.seen
        )

    def unseen(self) -> tuple[np.ndarray, np.ndarray]:
        """For each wanted cell or row, whether the context lacks some target there, and its frame."""
        lacks = np.array([~self.frames([key], self.box).seen[0].all(axis=-1) for key in self.keys])
        if not isinstance(places := self.wanted, Places):
            return lacks, np.indices(lacks.shape)[0]
        is_new, frames = np.zeros(len(places.table), bool), np.zeros(len(places.table), int)
        cells = places.cells(self.lattice)
        for frame, rows in enumerate(places.members.values()):
            nearest = np.round(cells[rows]).astype(int) - [side.start for side in self.box]
            is_new[rows], frames[rows] = lacks[frame][tuple(nearest.T)], frame
        return is_new, frames

    def settle_wanted(self, frames: Frames, *, everywhere: bool) -> None:
        """Take out of the wanted cells those that lack a side input, unless training had such cells."""
        if blind := int(np.sum(~frames.seen.any(axis=(1, 2, 3)))):
            self.remarks["{:,} frame(s) have no context within reach, and get the model's prior."] += blind
        asked = (frames.wanted & ~frames.seen).any(axis=-1)
        for variable, own in zip(self.encoding.inputs, np.moveaxis(frames.side, -1, 0), strict=True):
            lacking = np.isnan(own) & asked & (not everywhere)
            if variable.has_gaps:  # Training showed what some gaps mean, but not what a frame of them does.
                lacking &= lacking.sum(axis=(1, 2), keepdims=True) >= np.maximum(
                    asked.sum(axis=(1, 2), keepdims=True), _WHOLE_FRAME
                )
            frames.wanted[...] &= ~lacking[..., None] | frames.seen
            self.remarks[
                f"{{:,}} cell(s) lack the input {_inert(variable.name)}, unlike those in training, and are "
                "not predicted."
            ] += int(lacking.sum())

    def _remembered(self, maps: np.ndarray, box: Box, fill: float) -> np.ndarray:
        own = cut(maps, box, fill, self.lattice.period)
        return own if self.lattice == self.encoding.lattice else np.full_like(own, fill)

    def _encoded(self, variable: Variable, reader: Reader, keys: Sequence[Key], box: Box) -> np.ndarray:
        values = reader.values if isinstance(reader, Stations) else reader.read(keys, box, self.lattice)
        refuse_codes(values, f"{variable.name!r}", self.real_values, (variable.low, variable.high))
        return variable.to_model(
            reader.read(keys, box, self.lattice) if isinstance(reader, Stations) else values
        )


def _inert(name: str) -> str:
    return repr(name).replace("{", "{{").replace("}", "}}")
