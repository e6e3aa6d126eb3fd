"""The task, which is all that a model sees of the data: predict at these points, given those."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import itemgetter
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Values: TypeAlias = Any  # an array of NumPy or of JAX, which have no static type in common
Index: TypeAlias = int | slice | Sequence[int] | np.ndarray | jax.Array | tuple[slice | np.ndarray, ...]


class Points(NamedTuple):
    """A scattered set. Each array is any batch axes × points × a last axis of its own.

    Attributes:
        x: The coordinates, or a table's features.
        side: The side inputs, of which there may be none.
        y: One value for each target column.
        error: The known sd of each value's noise, or zero.
        live: Which values of `y` belong to the set. The others are padding or gaps, and may hold anything.
        baseline: For a long series, its trend and seasons at each value, on the scale that a network sees.
        drift: At targets, the sd by which the series may have wandered beyond what a network allows for.
    """

    x: Values
    side: Values
    y: Values
    error: Values
    live: Values
    baseline: Values | None = None
    drift: Values | None = None

    @classmethod
    def of(cls, x: Values, y: Values, live: Values | bool = True) -> Self:
        """Points with no side input and no error bar."""
        return cls(x, x[..., :0], y, jnp.zeros_like(y), jnp.broadcast_to(live, y.shape))

    @property
    def present(self) -> Values:
        """Which points have a live value."""
        return self.live.any(axis=-1)

    @property
    def measured(self) -> Values:
        """Which entries of `y` hold a measurement."""
        return self.live

    def cleaned(self) -> "Points":
        """With zeros for all that is not live, so that no NaN there reaches a result or a gradient."""
        live = self.live & ~jnp.isnan(self.y)
        present = live.any(axis=-1, keepdims=True)
        x, side = (jnp.where(present, values, 0) for values in (self.x, self.side))
        y, error, baseline = jax.tree.map(
            lambda values: jnp.where(live, values, 0), (self.y, self.error, self.baseline)
        )
        return Points(x, side, y, error, live, baseline)

    def union(self, other: "Points") -> "Points":
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), self, other)

    def at(self, index: Index) -> "Points":
        return jax.tree.map(itemgetter(index), self)

    def only(self, live: Values) -> "Points":
        """With just these values, of one task."""
        return self._replace(live=live).at(live.any(axis=-1))


class Cells(NamedTuple):
    """A gridded set. Each array is any batch axes × rows × columns × a last axis of its own.

    Attributes:
        x: Where each cell is, from -1 to 1 over the training grid.
        side: The side inputs, NaN where they are missing.
        climatology: Each target's mean there in training, NaN if unknown. It has no channels if it is unused.
        y: One value for each target, NaN where none was measured.
        live: Which values of `y` belong to the set.
        known: In a target set, the values that the context holds too, if they are to be their own prediction.
        error: None, since cells have no error bars.
        others: The targets in any further context sets, such as earlier frames, one set after another. They
            are NaN where a set has no value.
        phases: Where the frame falls in any cycles of the year and the day, NaN if that is unknown.
        offset: For a value that a station gave, how many cells it lies from the centre of its own: along the
            rows for each target, and then along the columns. It is NaN for the value of a whole cell.
    """

    x: Values
    side: Values
    climatology: Values
    y: Values
    live: Values
    known: Values | None = None
    error: None = None
    others: Values | None = None
    phases: Values | None = None
    offset: Values | None = None

    @property
    def exact(self) -> Values:
        """Which values are those of their cells. A station has noise, and lies off the centre."""
        if self.offset is None:
            return self.live
        return self.live & ~(abs(self.offset[..., : self.y.shape[-1]]) < 1)

    @property
    def measured(self) -> Values:
        """Which entries of `y` hold a measurement, whether or not they belong to this set."""
        return ~np.isnan(self.y)

    def cleaned(self) -> "Cells":
        """With zeros for the values that are not live."""
        return self._replace(y=jnp.where(self.live, self.y, 0))

    def union(self, other: "Cells") -> "Cells":
        """With another set on the same cells."""
        return self._replace(y=jnp.where(other.live, other.y, self.y), live=self.live | other.live)

    def at(self, index: Index) -> "Cells":
        return jax.tree.map(lambda values: values[index], self)

    def only(self, live: Values) -> "Cells":
        """With just these values."""
        return self._replace(live=live)


Set = TypeVar("Set", Points, Cells)


class Seed(NamedTuple):
    """The seed of one task. A `name` sets it apart, so that its result does not depend on the other tasks."""

    base: int
    name: str | None = None

    def value(self, draw: int = 0) -> int:
        if self.name is None and not draw:
            return self.base
        entropy = [self.base, zlib.crc32((self.name or "").encode()), draw]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0] // 2)


class LatentDraws(NamedTuple):
    """Draws of one task's latent from its posterior, which a process then uses in place of its own.

    Attributes:
        standard: Draws × the latent's shape, in the units in which its prior is a standard normal.
        is_encoded: Which values of the context gave that prior. The others were observed.
        placement: On points, the origin and the shape of any grid that the latent lies on.
    """

    standard: np.ndarray
    is_encoded: np.ndarray
    placement: tuple[np.ndarray, tuple[int, ...]] | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task(Generic[Set]):
    """Encoded arrays for one table, series or frame or, with a leading axis, for a batch in training.

    Attributes:
        contexts: The sets that the model is given. A table's task has none.
        target: The set to predict. Its `y` matters only for training and scoring.
        seed: The source of any random numbers in a prediction.
        corner: On a grid, the row and the column of the first cell, counted from the training grid's.
        latent: If a backend has inferred the latent of a process, its draws.
    """

    contexts: tuple[Set, ...]
    target: Set
    seed: Seed = field(default=Seed(0), metadata={"static": True})
    corner: tuple[int, int] = field(default=(0, 0), metadata={"static": True})
    latent: LatentDraws | None = None

    @property
    def context(self) -> Set:
        """All the context sets as one."""
        return reduce(lambda first, second: first.union(second), self.contexts)

    def with_context(self, further: Set) -> "Task[Set]":
        """With a further context set."""
        return replace(self, contexts=self.contexts + (further,))  # noqa: RUF005

    def map(self, function: Callable[[Set], Set]) -> "Task[Set]":
        """With a function applied to every set."""
        return replace(self, contexts=tuple(map(function, self.contexts)), target=function(self.target))


def table_task(x: np.ndarray, y: np.ndarray | None = None, seed: int = 0) -> Task[Points]:
    """A table's rows as a task. Each row is one value, however many targets it has."""
    y = np.zeros(len(x)) if y is None else y
    return Task((), Points(x, x[:, :0], y, x[:, :0], np.ones(len(x), bool)), Seed(seed))


def starts(tasks: Sequence[Task]) -> np.ndarray:
    """Where each task starts, and the last one ends, when their targets' values are laid end to end.

    A *position* is an index into that sequence, in which values that are not live keep their places.
    """
    return np.cumsum([0, *(task.target.live.size for task in tasks)])


def target_values(tasks: Sequence[Task]) -> np.ndarray:
    """The targets' `y` by position."""
    targets = [task.target for task in tasks]
    return np.concatenate(
        [np.reshape(one.y, (one.live.size, *one.y.shape[one.live.ndim :])) for one in targets]
    )


def stacked(sets: Sequence[Points], size: int) -> Points:
    """Ragged sets as one batch in single precision, each padded to `size` points."""

    def stack(*arrays: np.ndarray) -> np.ndarray:
        batch = np.zeros((len(arrays), size, arrays[0].shape[1]), bool if arrays[0].dtype == bool else "f4")
        for row, array in zip(batch, arrays, strict=True):
            row[: len(array)] = array
        return batch

    return jax.tree.map(stack, *sets)


def unstacked(batch: Task[Set]) -> list[Task[Set]]:
    """A batch as single tasks, each with its index as its seed."""
    return [
        replace(jax.tree.map(itemgetter(row), batch), seed=Seed(row)) for row in range(len(batch.target.x))
    ]


def shifted(task: Task[Points], origin: np.ndarray) -> Task[Points]:
    """With coordinates that count from another `origin`."""
    return task.map(lambda points: points._replace(x=points.x - origin))
