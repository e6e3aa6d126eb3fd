"""A variable whose grid is coarser or finer than the target's, read as if it lay on the target's cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer, Part
from ppl_models.data.io.netcdf import Source
from ppl_models.errors import InputError

Step = tuple[float, float]  # between a grid's rows, and between its columns

_CELLS_AT_ONCE = 2**22  # of the variable's own, which take 32 MB


@dataclass(frozen=True)
class Resampled(Layer):
    """A cell is the mean of the values around it, under a tent as wide as the wider grid's cells.

    So a coarser grid is interpolated bilinearly, and a finer one is averaged. Gaps have no weight.
    """

    real_values: Sequence[float] = ()

    @classmethod
    def of(cls, layer: Layer, real_values: Sequence[float]) -> Self:
        part = layer.parts[0]
        if part.positions().size or np.isnan(part.step).any() or not set(part.grid) <= set(part.array.coords):
            raise InputError(
                f"{layer.title} has a spacing of its own, and its axes do not say where its cells lie. "
                "Give it coordinates for at least two cells along each, or regrid it to the target's cells."
            )
        return cls(layer.name, layer.parts, layer.frames, real_values)

    def part_box(self, part: Part, lattice: Lattice) -> Box:
        ends = [
            lattice.position(values[[0, -1]] + np.array([-0.5, 0.5]) * step, axis)
            for axis, (values, step) in enumerate(zip(part.axes, part.step, strict=True))
        ]
        return Box(*(range(int(np.floor(first)), int(np.ceil(last)) + 1) for first, last in ends))

    def read(self, keys: Sequence[Key], box: Box, lattice: Lattice) -> np.ndarray:
        sides, weights = [], []
        for axis, coordinates in enumerate(lattice.coordinates(box)):
            cells = self.lattice.position(coordinates, axis)
            reach = max(lattice.step[axis] / self.lattice.step[axis], 1)
            sides.append(range(int(np.ceil(cells[0] - reach)), int(np.floor(cells[-1] + reach)) + 1))
            weights.append(np.maximum(1 - np.abs(np.subtract.outer(cells, sides[-1])) / reach, 0))
        around, values = Box(*sides), np.empty((len(keys), *box.shape))
        for start in range(0, len(keys), size := max(_CELLS_AT_ONCE // around.size, 1)):
            given = self._stored.read(keys[start : start + size], around, self.lattice)
            refuse_codes(given, self.title, self.real_values)  # An average would disguise them.
            total, mass = (
                weights[0] @ maps @ weights[1].T for maps in (np.nan_to_num(given), ~np.isnan(given))
            )
            values[start : start + size] = total / np.where(mass > 1e-6, mass, np.nan)
        return values

    @cached_property
    def _stored(self) -> Layer:
        return Layer(self.name, self.parts, self.frames)


def same_step(one: Step, other: Step) -> bool:
    """An axis of a single cell has any step."""
    return bool(np.all(np.isclose(one, other, rtol=2e-3, atol=0) | np.isnan(one) | np.isnan(other)))


def by_step(
    sources: Sequence[Source], targets: Sequence[str], axes: Sequence[str]
) -> dict[Step, list[Source]]:
    """The sources that hold a target, by the spacing of their grids, with the finest first."""
    groups: dict[Step, list[Source]] = {}
    for source in sources:
        for name in [name for name in targets if name in source.dataset.variables][:1]:
            step = Part(source, name, axes, None).step
            groups.setdefault(next((other for other in groups if same_step(step, other)), step), []).append(
                source
            )
    return dict(sorted(groups.items(), key=lambda group: group[0][0] * group[0][1]))


def without(sources: Sequence[Source], others: Sequence[Source]) -> list[Source]:
    return [source for source in sources if all(source is not other for other in others)]
