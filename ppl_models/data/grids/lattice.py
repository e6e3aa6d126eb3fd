"""An endless even grid, and rectangles of its cells."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from ppl_models.errors import InputError

MOST_CELLS = 2**26  # in a frame, which is then half a gigabyte in double precision

TURN = 360.0
TOLERANCE = 0.02  # cells; coordinates are often rounded, or in single precision


class Box(NamedTuple):
    rows: range
    columns: range

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        return cls(*map(range, shape))

    @classmethod
    def around(cls, boxes: Iterable["Box"]) -> Self:
        sides = zip(*(box for box in boxes if box.size), strict=True)
        return cls(*(range(min(r.start for r in side), max(r.stop for r in side)) for side in sides))

    @classmethod
    def holding(cls, cells: np.ndarray) -> Self:
        """The cells around some places, which have fractional rows and columns."""
        return cls(*(range(int(np.floor(side.min())), int(np.ceil(side.max())) + 1) for side in cells.T))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def __and__(self, other: "Box") -> "Box":
        pairs = zip(self, other, strict=True)
        return Box(*(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs))

    def grown(self, cells: int) -> "Box":
        return Box(*(range(side.start - cells, side.stop + cells) for side in self))

    def rounded(self, stride: int) -> "Box":
        """The box grown until its edges are multiples of `stride`."""
        return Box(*(range(side.start // stride * stride, -(-side.stop // stride) * stride) for side in self))

    def within(self, outer: "Box") -> tuple[slice, ...]:
        """The index of this box in an array of frames that covers `outer`."""
        pairs = zip(self, outer, strict=True)
        return slice(None), *(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


class Lattice(BaseModel, frozen=True):
    """Cell 0 of each axis is centred on `origin`, and the coordinates rise by `step`.

    Attributes:
        middle: If the second axis is a longitude, the one within half a turn of which others are taken.
        mapping: The parameters of its map projection, if any was stated.
        is_elsewhere: Whether the same coordinates were other places in training.
    """

    names: tuple[str, str]
    origin: tuple[float, float]
    step: tuple[float, float]
    middle: float | None = None
    mapping: dict[str, Any] = {}
    is_elsewhere: bool = False

    @property
    def period(self) -> int | None:
        """The columns in a whole turn, if they come round to the first again."""
        cells = TURN / self.step[1]
        is_whole = abs(cells - round(cells)) < 10 * TOLERANCE
        return round(cells) if self.middle is not None and is_whole else None

    def turns(self, box: Box) -> list[Box]:
        """A box, and the same cells a turn to the west and to the east."""
        shifts = (0, -self.period, self.period) if self.period else (0,)
        return [Box(box.rows, range(box.columns.start + shift, box.columns.stop + shift)) for shift in shifts]

    def joined(self, box: Box) -> Box:
        """A box that goes round the globe has no edge to the west or the east."""
        return Box.around(self.turns(box)) if len(box.columns) >= (self.period or np.inf) else box

    def position(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Coordinates along an axis, counted in cells from the origin."""
        return (np.asarray(values, float) - self.origin[axis]) / self.step[axis]

    def cells(self, points: np.ndarray) -> np.ndarray:
        """Each point's row and column, with fractions."""
        return (points - self.origin) / self.step

    def coordinates(self, box: Box) -> list[np.ndarray]:
        return [self.origin[axis] + self.step[axis] * np.array(side) for axis, side in enumerate(box)]

    def holds(self, axes: Sequence[np.ndarray]) -> bool:
        """Whether rising coordinates are a run of its cells."""
        return all(self._misfit(values, axis) <= TOLERANCE for axis, values in enumerate(axes))

    def box(self, axes: Sequence[np.ndarray], what: str) -> Box:
        """The cells that rising coordinates cover. `what` names their owner if they do not align."""
        if not self.holds(axes):
            axis = int(np.argmax([self._misfit(values, axis) for axis, values in enumerate(axes)]))
            given = axes[axis]
            nearest = self.origin[axis] + self.step[axis] * round(float(self.position(given[0], axis)))
            raise InputError(
                f"The grids do not align: along {self.names[axis]}, {what} has cells at "
                f"{', '.join(f'{value:g}' for value in given[:3])}, where they should be at {nearest:g}, "
                f"{nearest + self.step[axis]:g} and so on. Regrid it, as with xarray's interp, or give "
                "scattered points as a CSV file."
            )
        starts = [round(float(self.position(values[0], axis))) for axis, values in enumerate(axes)]
        return Box(*(range(start, start + len(values)) for start, values in zip(starts, axes, strict=True)))

    def _misfit(self, values: np.ndarray, axis: int) -> float:
        cells = self.position(values, axis)
        return float(np.abs(cells - np.round(cells[0]) - np.arange(len(cells))).max())


def rising(values: np.ndarray, name: str, source: str) -> tuple[np.ndarray, np.ndarray]:
    """An axis' evenly spaced coordinates in rising order, and where each is stored."""
    values = values[order := np.argsort(values, kind="stable")]
    if not _is_even(values):
        gaps = np.diff(values)
        raise InputError(
            f"The grid of {source} is uneven: the steps of {name} run from {gaps.min():g} to {gaps.max():g}. "
            "Regrid it to even steps, as with xarray's interp."
        )
    return values, order


def unwrapped(longitudes: np.ndarray, middle: float | None) -> np.ndarray:
    """Longitudes moved by whole turns, to run on across any meridian and to lie near `middle`."""
    if not _is_even(np.sort(longitudes)):
        around = np.sort(longitudes % TURN)
        west = around[(np.diff(around, append=around[0] + TURN).argmax() + 1) % len(around)]
        longitudes = longitudes - TURN * np.floor((longitudes - west) / TURN + 1e-9)
    if middle is None:
        return longitudes
    step = np.ptp(longitudes) / max(len(longitudes) - 1, 1)
    is_global = abs(len(longitudes) * step - TURN) < step / 2
    centres = longitudes if is_global else longitudes.mean()
    return longitudes - TURN * np.round((centres - middle) / TURN + 1e-9)


def _is_even(values: np.ndarray) -> bool:
    step = float(values[-1] - values[0]) / max(len(values) - 1, 1)
    misfit = np.abs(values - values[0] - step * np.arange(len(values))).max()
    return len(values) == 1 or misfit < TOLERANCE * step
