"""The map between the user's variables and the numbers that a process on a grid sees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.columns.units import require_units, same_units
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.slopes import Slopes
from ppl_models.data.grids.times import Interval
from ppl_models.errors import InputError

RAIN = "bernoulli-gamma"


class Variable(BaseModel, frozen=True):
    """Its statistics are those of the training frames, in the user's units.

    Attributes:
        about: Its `long_name` and `standard_name`, if it has them.
        trace: For rain, the greatest amount that counts as none.
        has_gaps: For a side input, whether it was missing at any cell that had a target.
        step: For a side input, the spacing of its grid if that is not the target's.
    """

    name: str
    units: str | None
    about: dict[str, str]
    centre: float
    scale: float
    low: float
    high: float
    trace: float | None = None
    is_static: bool = False
    has_gaps: bool = False
    step: tuple[float, float] | None = None

    def require_units(self, units: str | None, title: str) -> None:
        require_units(units, self.units, title)

    def to_model(self, values: np.ndarray) -> np.ndarray:
        if self.trace is not None:
            if (values < -2 * self.trace).any():
                raise InputError(
                    f"{self.name!r} goes down to {np.nanmin(values):g}, and under {RAIN} it cannot be "
                    "negative beyond rounding. Make such values 0 or NaN, or fit with "
                    "--set model.likelihood=gaussian."
                )
            values = np.where(values <= self.trace, 0, values)
        return ((values - self.centre) / self.scale).astype("float32")

    def scaled_as(self, earlier: Sequence["Variable"]) -> "Variable":
        """With the scaling of an `earlier` one that has its name, its units and about its range."""
        for other in earlier:
            ends = (np.array([self.low, self.high]) - other.centre) / other.scale
            is_same = other.name == self.name and same_units(self.units, other.units)
            if is_same and not other.is_far(ends).any() and other.scale < 20 * self.scale:
                return self.model_copy(update={"centre": other.centre, "scale": other.scale})
        return self

    def is_far(self, encoded: np.ndarray) -> np.ndarray:
        """Whether values lie so far outside those in training that their units may differ."""
        middle, width = (self.low + self.high) / 2, self.high - self.low
        far = np.abs(encoded * self.scale + self.centre - middle) > (1.5 if self.trace is None else 5) * width
        return far & (width > 0)


class ContextSet(BaseModel, frozen=True):
    """The targets `lag` frames earlier, which may be negative, or on a coarser grid of this `step`."""

    lag: int = 0
    step: tuple[float, float] | None = None


class FieldEncoding(BaseModel, frozen=True):
    """The training grid is the first `shape` cells of `lattice`. `dims` tell its frames apart.

    Attributes:
        calendar: That of the frames' dates, and `interval` the usual time between them.
        slopes: An entry for each target, unless they were not measured.
        others: The context sets beside a frame's own cells.
        lead: For a forecast, by how many frames its context ends before its target.
        cycles: Those of the year and the day that are inputs.
        georeference: The CF attributes of the two axes and of any grid mapping, by name.
    """

    lattice: Lattice
    shape: tuple[int, int]
    dims: tuple[str, ...]
    targets: tuple[Variable, ...]
    inputs: tuple[Variable, ...]
    likelihood: str
    rounding: float
    calendar: str | None = None
    interval: Interval | None = None
    slopes: tuple[Slopes, ...] = ()
    others: tuple[ContextSet, ...] = ()
    lead: int = 0
    cycles: tuple[str, ...] = ()
    georeference: dict[str, dict[str, Any]] = {}

    @property
    def box(self) -> Box:
        return Box.of(self.shape)

    @property
    def home(self) -> Box:
        """The same, continued round the globe if it goes round."""
        return self.lattice.joined(self.box)

    @property
    def names(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def is_rain(self) -> bool:
        """Whether the targets are amounts that may be exactly zero."""
        return self.targets[0].trace is not None

    @property
    def target(self) -> Numbers:
        common = {"fill": 0.0, "has_gaps": False, "standardized": True}
        return Numbers(
            columns=[Numeric(name=v.name, centre=v.centre, scale=v.scale, **common) for v in self.targets]
        )

    def positions(self, box: Box, lattice: Lattice) -> np.ndarray:
        """Rows × columns × 2, from -1 to 1 over the training grid."""
        cells = [self.lattice.position(along, axis) for axis, along in enumerate(lattice.coordinates(box))]
        if self.home != self.box:
            cells[1] = (cells[1] + 0.5) % self.lattice.period - 0.5
        lines = [(2 * line + 1) / size - 1 for line, size in zip(cells, self.shape, strict=True)]
        return np.stack(np.meshgrid(*lines, indexing="ij"), axis=-1).astype("float32")


class Background(NamedTuple):
    """What a run remembers of the training grid, each as rows × columns × channels, encoded.

    Attributes:
        climatology: Each target's mean, or no channels.
        static: The side inputs that do not vary in time.
        domain: Whether each target is defined there, which at sea it may not be.
        positions: The latitude and longitude of a curvilinear grid, or no channels.
        bias: By how much each target exceeds its value in each further context set, on average.
    """

    climatology: np.ndarray
    static: np.ndarray
    domain: np.ndarray
    positions: np.ndarray
    bias: np.ndarray


def cut(maps: np.ndarray, box: Box, fill: float | None, period: int | None = None) -> np.ndarray:
    """A box of maps of the training grid. Beyond it they are `fill`, or with None as at its edge.

    Columns come round again after a `period`.
    """
    rows, columns = (np.array(side) for side in box)
    if period:
        margin = max(period - maps.shape[1], 0) // 2
        columns = (columns + margin) % period - margin
    nearest = rows.clip(0, len(maps) - 1), columns.clip(0, maps.shape[1] - 1)
    inside = np.outer(nearest[0] == rows, nearest[1] == columns)[..., None]
    values = maps[np.ix_(*nearest)]
    return values if fill is None else np.where(inside, values, np.array(fill, maps.dtype))
