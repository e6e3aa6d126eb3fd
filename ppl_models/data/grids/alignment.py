"""Whether grids with the same coordinates are of the same places and days."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ppl_models.data.columns.cells import MODEL_CALENDARS
from ppl_models.data.grids.lattice import TURN, Box, Lattice
from ppl_models.data.grids.layers import Layer, Part
from ppl_models.data.io.conventions import grid_mapping, mapping_difference
from ppl_models.errors import InputError

_TOLERANCE = 0.25  # cells


class Georeference(NamedTuple):
    """Where the cells of a `box` lie: by any map projection, and by each one's `positions` if known."""

    title: str
    box: Box
    mapping: dict[str, Any]
    positions: np.ndarray

    @classmethod
    def of(cls, part: Part, lattice: Lattice) -> Self:
        return cls(part.title, lattice.box(part.axes, part.title), grid_mapping(part.array), part.positions())

    def difference(self, other: "Georeference") -> str | None:
        if fault := mapping_difference(self.mapping, other.mapping):
            return f"their grid mappings differ: {fault}"
        if not (self.positions.size and other.positions.size and (shared := self.box & other.box).size):
            return None
        one, another = (own.positions[shared.within(own.box)[1:]] for own in (self, other))
        steps = [
            np.nanmedian(_degrees(np.diff(self.positions, axis=axis)))
            for axis in (0, 1)
            if self.positions.shape[axis] > 1
        ]
        if (apart := _degrees(one - another) > max(_TOLERANCE * min(steps, default=0), 1e-3)).mean() > 0.01:
            first, second = (", ".join(f"{value:.5g}" for value in own[apart][0]) for own in (one, another))
            return f"a cell at latitude and longitude {first} in one is at {second} in the other"
        return None


def require_aligned(layers: Sequence[Layer], lattice: Lattice) -> list[Georeference]:
    """Refuse files that disagree. The result has one entry for each different grid among them."""
    parts, found = [part for layer in layers for part in layer.parts], list[Georeference]()
    for own in (Georeference.of(part, lattice) for part in parts):
        for other in found:
            if fault := other.difference(own):
                raise InputError(
                    f"The grids of {other.title} and {own.title} do not align: {fault}. Regrid one to the "
                    "other, or cut both from one grid in the same way."
                )
        if not any(
            (own.box, own.mapping, own.positions.size) == (o.box, o.mapping, o.positions.size) for o in found
        ):
            found.append(own)
    calendars = {
        part.calendar: part.title for layer in layers if len(layer.frames) > 1 for part in layer.parts
    }
    if len(dated := [own for own in calendars if own]) > 1 and set(dated) & set(MODEL_CALENDARS):
        raise InputError(
            f"{calendars[dated[0]]} has the {dated[0]} calendar, and {calendars[dated[1]]} the {dated[1]} "
            "one, so their dates are not the same days. Convert one, as with xarray's convert_calendar."
        )
    return found


def _degrees(offsets: np.ndarray) -> np.ndarray:
    return np.hypot(offsets[..., 0], (offsets[..., 1] + TURN / 2) % TURN - TURN / 2)
