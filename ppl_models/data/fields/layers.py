"""One variable on a grid, perhaps spread over several files, and read a piece at a time."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from ppl_models.data.fields.dimensions import Key, Matcher, describe, frame_keys, grid_dims
from ppl_models.data.fields.lattice import Box, Lattice, even_step
from ppl_models.data.fields.units import same_units
from ppl_models.data.missing_values import without_codes
from ppl_models.data.netcdf import Source, reading
from ppl_models.errors import InputError, listing, nearest


class Part(NamedTuple):
    """What one file holds. `axes` are its grid's coordinates, rising; `falling` marks any stored reversed."""

    source: str
    array: xr.DataArray
    grid: tuple[str, str]
    axes: tuple[np.ndarray, ...]
    falling: tuple[bool, ...]
    marks: Sequence[str]

    @classmethod
    def of(cls, holder: Source, name: str, names: Sequence[str] | None) -> Self:
        source, array = holder.name, holder.dataset[name]
        grid = grid_dims(array, names, source)
        for own in (array, *(array[dim] for dim in grid)):
            if own.dtype.kind not in "fiub" or not own.size:
                raise InputError(
                    f"{own.name!r} in {source} should hold numbers, and "
                    f"{f'holds {own.dtype}' if own.size else 'is empty'}. Choose or convert it."
                )
        axes = [array[dim].to_numpy().astype(float) for dim in grid]
        falling = [even_step(own, dim, source) < 0 for own, dim in zip(axes, grid, strict=True)]
        return cls(source, array, grid, tuple(map(np.sort, axes)), tuple(falling), holder.marks)

    @property
    def frame_dims(self) -> list[str]:
        return [str(dim) for dim in self.array.dims if dim not in self.grid]

    def read(self, frames: np.ndarray, piece: tuple[slice, ...]) -> np.ndarray:
        """Frames × rows × columns, both rising. `frames` are neighbours along the last dimension."""
        index: dict[str, int | slice] = {}
        for dim, side, falls in zip(self.grid, piece, self.falling, strict=True):
            size = self.array.sizes[dim]
            index[dim] = slice(size - side.stop, size - side.start) if falls else side
        if dims := self.frame_dims:
            *outer, first = np.unravel_index(frames[0], [self.array.sizes[dim] for dim in dims])
            index |= dict(zip(dims, [*map(int, outer), slice(first, first + len(frames))], strict=True))
        with reading(self.source):
            values = self.array.variable.isel(index).compute().transpose(..., *self.grid).to_numpy()
        values = without_codes(values, self.array, self.marks, self.source)
        flipped = np.flip(values, tuple(axis - 2 for axis in (0, 1) if self.falling[axis]))
        return flipped.reshape(len(frames), *values.shape[-2:])


@dataclass(frozen=True)
class Layer:
    """`frames` gives each frame's part, and its place among that part's frames."""

    name: str
    parts: tuple[Part, ...]
    frames: dict[Key, tuple[int, int]]

    @classmethod
    def find(cls, name: str, sources: Sequence[Source], names: Sequence[str] | None) -> Self | None:
        parts: list[Part] = []
        frames: dict[Key, tuple[int, int]] = {}
        for source in sources:
            if name not in source.dataset.variables:
                continue
            part = Part.of(source, name, names or (parts[0].grid if parts else None))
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
    def require(cls, name: str, sources: Sequence[Source], names: Sequence[str] | None, role: str) -> Self:
        if layer := cls.find(name, sources, names):
            return layer
        known = list(dict.fromkeys(str(own) for source in sources for own in source.dataset.data_vars))
        raise InputError(
            f"The {role} {name!r} is not among the variables of "
            f"{' and '.join(dict.fromkeys(source.name for source in sources))}: {listing(known, 40)}. "
            + (f"Did you mean {nearest(name, known)!r}? Otherwise add" if known else "Add")
            + " the file that holds it."
        )

    @property
    def title(self) -> str:
        return f"{self.name!r} in {self.parts[0].source}"

    @property
    def units(self) -> str | None:
        return _units(self.parts[0])

    @property
    def quantum(self) -> float:
        """The step between values that were packed as integers, or zero."""
        return max(abs(float(part.array.encoding.get("scale_factor", 0))) for part in self.parts)

    def box(self, lattice: Lattice) -> Box:
        return Box.around(self._box(part, lattice) for part in self.parts)

    @cached_property
    def match(self) -> Matcher:
        return Matcher(self.frames, self.title)

    def has(self, key: Key) -> bool:
        return self.match(key) in self.frames

    def read(self, keys: Sequence[Key], box: Box, lattice: Lattice) -> np.ndarray:
        """Frames × rows × columns, with NaN for all that the layer lacks."""
        values, chosen = np.full((len(keys), *box.shape), np.nan), defaultdict(list)
        for row, key in enumerate(keys):
            if found := self.frames.get(self.match(key)):
                chosen[found[0]].append((row, found[1]))
        for index, pairs in chosen.items():
            part, (rows, places) = self.parts[index], np.transpose(pairs)
            own = self._box(part, lattice)
            if not (shared := own & box).size:
                continue
            distinct, back = np.unique(places, return_inverse=True)
            length = part.array.sizes[part.frame_dims[-1]] if part.frame_dims else 1
            breaks = np.flatnonzero((np.diff(distinct) > 1) | (distinct[1:] % length == 0)) + 1
            blocks = [part.read(run, shared.within(own)[1:]) for run in np.split(distinct, breaks)]
            values[rows, *shared.within(box)[1:]] = np.concatenate(blocks)[back]
        if (np.abs(values) > 1e30).any():
            raise InputError(
                f"{self.title} has infinite values, or huge ones that look like a mark for missing. Make "
                "them NaN, or list the mark in data.na_values."
            )
        return values

    def _box(self, part: Part, lattice: Lattice) -> Box:
        return lattice.box(part.axes, f"{self.name!r} in {part.source}")


def _units(part: Part) -> str | None:
    return str(part.array.attrs["units"]) if "units" in part.array.attrs else None


def _continues(part: Part, keys: list[Key], first: Part, frames: dict[Key, tuple[int, int]]) -> bool:
    """Whether a later file adds frames. Each may carry its own copy of a static variable."""
    name = part.array.name
    if not same_units(_units(part), _units(first)):
        raise InputError(
            f"{name!r} is in {_units(first)} in {first.source}, and in {_units(part)} in {part.source}. "
            "Convert one of them."
        )
    if [dim for dim, _ in keys[0]] != [dim for dim, _ in next(iter(frames))]:
        raise InputError(
            f"{name!r} has the dimensions {listing(first.array.dims)} in {first.source}, and "
            f"{listing(part.array.dims)} in {part.source}. Give files that agree."
        )
    return keys != [()] or not np.array_equal(part.array, first.array, equal_nan=True)
