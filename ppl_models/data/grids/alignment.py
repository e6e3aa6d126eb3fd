"""Whether grids with the same coordinates are of the same places and days."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl_models.data.columns.cells import MODEL_CALENDARS
from ppl_models.data.grids.lattice import TURN, Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.io.conventions import grid_mapping, mapping_difference
from ppl_models.errors import InputError

_TOLERANCE = 0.25  # cells; it lets rounded positions pass, but not a shift of half a cell


class Georeference(NamedTuple):
    """Where the cells of a `box` lie: by any map projection, and by each one's `positions` if known."""

    title: str
    box: Box
    mapping: dict[str, Any]
    positions: np.ndarray

    def difference(self, other: "Georeference") -> str | None:
        """In words, how two grids disagree about where their cells lie, or None if they do not."""
        if fault := mapping_difference(self.mapping, other.mapping):
            return f"their grid mappings differ: {fault}"
        if not (self.positions.size and other.positions.size and (shared := self.box & other.box).size):
            return None
        one, another = (grid.positions[shared.within(grid.box)[1:]] for grid in (self, other))
        axes = [axis for axis in (0, 1) if self.positions.shape[axis] > 1]
        steps = [np.nanmedian(_degrees(np.diff(self.positions, axis=axis))) for axis in axes]
        if (apart := _degrees(one - another) > max(_TOLERANCE * min(steps, default=0), 1e-3)).mean() > 0.01:
            first, second = (", ".join(f"{value:.5g}" for value in at[apart][0]) for at in (one, another))
            return f"a cell at latitude and longitude {first} in one is at {second} in the other"
        return None


def require_aligned(layers: Sequence[Layer], lattice: Lattice) -> list[Georeference]:
    """Refuse files that disagree. The result has one entry for each different grid among them."""
    found: list[Georeference] = []
    for layer, part in ((one, part) for one in layers for part in one.parts):
        grid = Georeference(
            part.title, layer.part_box(part, lattice), grid_mapping(part.array), part.positions()
        )
        for other in found:
            if fault := other.difference(grid):
                raise InputError(
                    f"The grids of {other.title} and {grid.title} do not align: {fault}. Regrid one to the "
                    "other, or cut both from one grid in the same way."
                )
        known = [(other.box, other.mapping, other.positions.size) for other in found]
        if (grid.box, grid.mapping, grid.positions.size) not in known:
            found.append(grid)
    varying = [part for layer in layers if len(layer.frames) > 1 for part in layer.parts]
    calendars = {part.calendar: part.title for part in varying}
    if len(dated := list(filter(None, calendars))) > 1 and set(dated) & set(MODEL_CALENDARS):
        raise InputError(
            f"{calendars[dated[0]]} has the {dated[0]} calendar, and {calendars[dated[1]]} the {dated[1]} "
            "one, so their dates are not the same days. Convert one, as with xarray's convert_calendar."
        )
    return found


def _degrees(offsets: np.ndarray) -> np.ndarray:
    return np.hypot(offsets[..., 0], (offsets[..., 1] + TURN / 2) % TURN - TURN / 2)
