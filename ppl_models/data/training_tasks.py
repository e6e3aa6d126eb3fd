"""What series and grids alike give to the training of a neural process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol, Self

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field, model_validator

from ppl_models.compilation import jit
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.settings import DataSettings
from ppl_models.data.task import Task
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count, Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
VALIDATION_KEY, TEST_KEY = 1, 2  # One draw of held-out tasks chooses the parameters, and another checks them.


class TaskSettings(Settings):
    """The settings under `train` that say how tasks are made."""

    validation_share: float = Field(
        0.15, gt=0, lt=1, description="the share of series, frames and stations held out"
    )
    window: Count = Field(
        32, ge=4, description="on a grid, the most cells along each side of a training task"
    )
    mirror: bool = Field(
        False,
        description="on a grid, flip training tasks at random, which helps if data are few or places new",
    )
    context_share: tuple[Fraction, Fraction] | None = Field(
        None,
        description="on a grid, the least and the greatest share of cells that a training task sees, as in "
        "[0.01, 0.5]. Unset, a mixture of scattered cells, clouds and blocks",
    )

    @model_validator(mode="after")
    def _shares_rise(self) -> Self:
        low, high = self.context_share or (0, 1)
        if not (low <= high and low < 1 and high > 0):
            raise ValueError("context_share should be a lower and a higher share, as in [0.01, 0.5]")
        return self


class TaskSampler(Protocol):
    """An endless supply of tasks, which can be drawn inside a compiled loop."""

    @property
    def needs_double_precision(self) -> bool: ...

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task: ...


@dataclass(frozen=True)
class Layout:
    """The sizes of the tasks, from which a network is built.

    Attributes:
        most_points: The points or cells in a task, context and targets together.
        targets, sides: How many target columns and side features a point has.
        rounding: The sd of the targets' rounding error.
        likelihood: The one that suits the targets.
        offset, classes: For series, what the likelihood's head has to know of the targets.
        span: For series, the greatest extent of a task along each encoded coordinate.
        gap: Likewise, the typical distance from a point to its nearest neighbour.
        unit: Likewise, an encoded unit in the user's units.
        level_sd: For series, how much the mean of a task varies, for each target column.
        known_noise: Whether values have error bars.
        has_baseline: Whether they come with the trend and the seasons of their series.
        has_stations: Whether its series are the frames of a network of stations or, on a grid, whether some
            contexts are of stations.
        is_synthetic: Whether the tasks are those of a `Process`.
        has_climatology: On a grid, whether each cell's mean in training is known.
        others, cycles: On a grid, how many further context sets and cycles of time a frame has.
        context_share: On a grid, the setting of that name.
    """

    most_points: int
    targets: int = 1
    sides: int = 0
    rounding: float = 0.0
    likelihood: str = "gaussian"
    offset: tuple[float, ...] = ()
    classes: int = 0
    span: tuple[float, ...] = ()
    gap: tuple[float, ...] = ()
    unit: tuple[float, ...] = ()
    level_sd: tuple[float, ...] = (1.0,)
    known_noise: bool = False
    has_baseline: bool = False
    has_stations: bool = False
    is_synthetic: bool = False
    has_climatology: bool = False
    others: int = 0
    cycles: int = 0
    context_share: tuple[float, float] | None = None


class StationCounts(NamedTuple):
    trained: int
    held_out: int


@dataclass(frozen=True)
class TrainingTasks:
    """Data that are ready for training.

    Attributes:
        settings: The user's, with what the files showed of themselves.
        sampler: Of training tasks. If the data are too large to hold, it is a function that gives a sampler
            on part of them for each stretch of steps.
        validation: A batch of held-out tasks, by which the parameters are chosen.
        test: Other held-out tasks, by which the result is checked.
        enough: How many training tasks are enough for this much data, or None if the data have no end.
        description, held_out: What the training tasks and the others are made of, in words.
        rows, fingerprint: How many rows or values there are, and their digest.
        stations: If the data are of stations, how many there are.
    """

    preprocessor: Preprocessor
    settings: DataSettings
    layout: Layout
    sampler: TaskSampler | Callable[[int], TaskSampler]
    validation: Task
    test: list[Task]
    enough: float | None
    description: str
    held_out: str
    rows: int
    fingerprint: str
    stations: StationCounts | None = None


def held_out_tasks(sampler: TaskSampler, count: int, seed: int, purpose: int) -> Task:
    """A batch for `VALIDATION_KEY` or `TEST_KEY`, from a key that no training step has."""
    with jax.enable_x64(sampler.needs_double_precision):
        return jax.device_get(
            jit(_held_out, static_argnums=1)(sampler, count, jax.random.key(seed), np.uint32(2**31 + purpose))
        )


def _held_out(sampler: TaskSampler, count: int, key: PRNGKeyArray, number: np.uint32) -> Task:
    return sampler.draw(jax.random.fold_in(quick_key(key), number), count)
