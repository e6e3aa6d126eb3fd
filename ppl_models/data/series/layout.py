"""What a neural process needs to know of its tasks before it is built."""

from dataclasses import dataclass
from typing import Self

from ppl_models.data.datasets.processes import Process


@dataclass(frozen=True)
class Layout:
    """Lengths are in encoded coordinates, one for each axis.

    Attributes:
        span: The greatest extent of a task.
        gap: The typical distance from a point to its nearest neighbour.
        unit: An encoded unit, in the user's units.
        level_sd: How much the mean of a task varies, for each target column.
        rounding: The sd of the targets' rounding error.
        most_points: In a task, context and targets together.
    """

    span: tuple[float, ...]
    gap: tuple[float, ...]
    unit: tuple[float, ...]
    most_points: int
    level_sd: tuple[float, ...] = (1.0,)
    sides: int = 0
    known_noise: bool = False
    rounding: float = 0.0
    is_table: bool = False

    @classmethod
    def of_process(cls, process: Process) -> Self:
        span, points = process.extent[1] - process.extent[0], process.context[1] + process.targets[1]
        return cls(span=(span,), gap=(span / points / 3,), unit=(1.0,), most_points=points)

    @property
    def targets(self) -> int:
        return len(self.level_sd)
