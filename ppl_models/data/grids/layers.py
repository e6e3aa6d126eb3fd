"""One variable on a grid, perhaps spread over several files, and read a piece at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from ppl_models.data.columns.units import same_units
from ppl_models.data.grids.dimensions import (
    Key,
    Matcher,
    curvilinear_coordinates,
    describe,
    frame_keys,
    grid_dims,
    is_longitude,
    time_of,
)
from ppl_models.data.grids.lattice import TURN, Box, Lattice, rising, unwrapped
from ppl_models.data.io.missing_values import without_codes
from ppl_models.data.io.netcdf import Source, reading
from ppl_models.errors import InputError, listing, nearest


class Part:
    """What one file holds. `axes` are its grid's coordinates, rising, and `orders` where each is stored."""

    def __init__(self, file: Source, name: str, names: Sequence[str] | None, middle: float | None) -> None:
        """The variable `name`, on the grid `names`, with its longitudes near `middle`."""
        source, array = file.name, file.dataset[name]
        grid = grid_dims(array, names, source)
        for data in (array, *(array[dim] for dim in grid)):
            if data.dtype.kind not in "fiub" or not data.size:
                raise InputError(
                    f"{data.name!r} in {source} should hold numbers, and "
                    f"{f'holds {data.dtype}' if data.size else 'is empty'}. Choose or convert it."
                )
        rows, columns = (array[dim].to_numpy().astype(float) for dim in grid)
        if _is_angle(array, grid[1]):
            columns = unwrapped(columns, middle)
        ordered = rising(rows, grid[0], source), rising(columns, grid[1], source)
        self.axes, self.orders = zip(*ordered, strict=True)
        self.source, self.array, self.grid, self.marks = source, array, grid, file.marks

    @property
    def title(self) -> str:
        return f"{self.array.name!r} in {self.source}"

    @property
    def units(self) -> str | None:
        return str(self.array.attrs["units"]) if "units" in self.array.attrs else None

    @property
    def step(self) -> tuple[float, float]:
        """NaN along an axis of one cell."""
        rows, columns = (np.ptp(axis) / (len(axis) - 1) if axis[1:].size else np.nan for axis in self.axes)
        return float(rows), float(columns)

    @property
    def frame_dims(self) -> list[str]:
        return [str(dim) for dim in self.array.dims if dim not in self.grid]

    @property
    def middle(self) -> float | None:
        return float(self.axes[1].mean()) if _is_angle(self.array, self.grid[1]) else None

    @property
    def calendar(self) -> str | None:
        time = time_of(self.array, self.frame_dims)
        return None if time is None else getattr(time.to_numpy().flat[0], "calendar", "standard")

    def positions(self) -> np.ndarray:
        """Rows × columns × the latitude and longitude of a curvilinear grid, or no channels."""
        with reading(self.source):
            coords = curvilinear_coordinates(self.array, self.grid)
            maps = [coord.transpose(*self.grid).to_numpy() for coord in coords]
        if not maps:
            return np.zeros((*map(len, self.axes), 0), "f4")
        return np.stack(maps, axis=-1, dtype="f4")[np.ix_(*self.orders)]

    def read(self, frames: np.ndarray, piece: tuple[slice, ...]) -> np.ndarray:
        """Frames × rows × columns, both rising. `frames` are neighbours along the last dimension."""
        stored = [order[side] for order, side in zip(self.orders, piece, strict=True)]
        spans = [slice(at.min(), at.max() + 1) for at in stored]
        index: dict[str, int | slice] = dict(zip(self.grid, spans, strict=True))
        if dims := self.frame_dims:
            *outer, first = np.unravel_index(frames[0], [self.array.sizes[dim] for dim in dims])
            index |= dict(zip(dims, [*map(int, outer), slice(first, first + len(frames))], strict=True))
        with reading(self.source):
            values = self.array.variable.isel(index).compute().transpose(..., *self.grid).to_numpy()
        for axis, at in zip((-2, -1), stored, strict=True):
            values = values if (np.diff(at) == 1).all() else values.take(at - at.min(), axis)
        values = without_codes(values, self.array, self.marks, self.source)
        return values.reshape(len(frames), *values.shape[-2:])


@dataclass(frozen=True)
class Layer:
    """`frames` gives each frame's part, and its place among that part's frames."""

    name: str
    parts: tuple[Part, ...]
    frames: dict[Key, tuple[int, int]]

    @classmethod
    def find(
        cls, name: str, sources: Sequence[Source], names: Sequence[str] | None, middle: float | None = None
    ) -> Self | None:
        """Gather the variable `name` from the sources that have it, or return None."""
        parts: list[Part] = []
        frames: dict[Key, tuple[int, int]] = {}
        for source in sources:
            if name not in source.dataset.variables:
                continue
            if parts and middle is None:
                names, middle = names or parts[0].grid, parts[0].middle
            part = Part(source, name, names, middle)
            keys = frame_keys(part.array, part.frame_dims)
            if parts and not _continues(part, keys, parts[0], frames):
                continue
            for place, key in enumerate(keys):
                if key in frames:
                    raise InputError(
                        f"{name!r} has {describe(key)} twice, the second time in {source.name}. "
                        "Give each frame once."
                    )
                frames[key] = (len(parts), place)
            parts.append(part)
        return cls(name, tuple(parts), frames) if parts else None

    @classmethod
    def require(
        cls,
        name: str,
        sources: Sequence[Source],
        names: Sequence[str] | None,
        role: str,
        middle: float | None = None,
    ) -> Self:
        if layer := cls.find(name, sources, names, middle):
            return layer
        known = list(dict.fromkeys(str(key) for source in sources for key in source.dataset.data_vars))
        raise InputError(
            f"The {role} {name!r} is not among the variables of "
            f"{' and '.join(dict.fromkeys(source.name for source in sources))}: {listing(known, 40)}. "
            + (f"Did you mean {nearest(name, known)!r}? Otherwise add" if known else "Add")
            + " the file that holds it."
        )

    @property
    def title(self) -> str:
        return self.parts[0].title

    @property
    def units(self) -> str | None:
        return self.parts[0].units

    @property
    def quantum(self) -> float:
        """The step between values that were packed as integers, or zero."""
        return max(abs(float(part.array.encoding.get("scale_factor", 0))) for part in self.parts)

    @cached_property
    def lattice(self) -> Lattice:
        """That of its own cells."""
        part = self.parts[0]
        origin = part.axes[0][0], part.axes[1][0]
        return Lattice(names=part.grid, origin=origin, step=part.step, middle=part.middle)

    def box(self, lattice: Lattice) -> Box:
        return Box.around(self.part_box(part, lattice) for part in self.parts)

    def part_box(self, part: Part, lattice: Lattice) -> Box:
        return lattice.box(part.axes, part.title)

    @cached_property
    def match(self) -> Matcher:
        return Matcher(self.frames, self.title)

    def has(self, key: Key) -> bool:
        return self.match(key) is not None

    def read(self, keys: Sequence[Key], box: Box, lattice: Lattice) -> np.ndarray:
        """Frames × rows × columns, with NaN for all that the layer lacks."""
        values, chosen = np.full((len(keys), *box.shape), np.nan), defaultdict(list)
        for row, key in enumerate(keys):
            if (found := self.match(key)) is not None:
                index, place = self.frames[found]
                chosen[index].append((row, place))
        for index, pairs in chosen.items():
            part, (rows, places) = self.parts[index], np.transpose(pairs)
            distinct, back = np.unique(places, return_inverse=True)
            length = part.array.sizes[part.frame_dims[-1]] if part.frame_dims else 1
            breaks = np.flatnonzero((np.diff(distinct) > 1) | (distinct[1:] % length == 0)) + 1
            for turn in lattice.turns(lattice.box(part.axes, part.title))[::-1]:
                if (shared := turn & box).size:
                    blocks = [part.read(run, shared.within(turn)[1:]) for run in np.split(distinct, breaks)]
                    values[rows, *shared.within(box)[1:]] = np.concatenate(blocks)[back]
        if (np.abs(values) > 1e30).any():
            raise InputError(
                f"{self.title} has infinite values, or huge ones that look like a mark for missing. Make "
                "them NaN, or list the mark in data.na_values."
            )
        return values


def _is_angle(array: xr.DataArray, dim: str) -> bool:
    return dim in array.coords and is_longitude(array[dim]) and np.ptp(array[dim].to_numpy()) <= TURN + 1e-3


def _continues(part: Part, keys: list[Key], first: Part, frames: dict[Key, tuple[int, int]]) -> bool:
    """Whether a later file adds frames. Each may carry its own copy of a static variable."""
    name = part.array.name
    if not same_units(part.units, first.units):
        raise InputError(
            f"{name!r} is in {first.units} in {first.source}, and in {part.units} in {part.source}. "
            "Convert one of them."
        )
    if [dim for dim, _ in keys[0]] != [dim for dim, _ in next(iter(frames))]:
        raise InputError(
            f"{name!r} has the dimensions {listing(first.array.dims)} in {first.source}, and "
            f"{listing(part.array.dims)} in {part.source}. Give files that agree."
        )
    return keys != [()] or not np.array_equal(part.array, first.array, equal_nan=True)
