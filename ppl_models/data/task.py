"""What a neural process sees: sets of points, padded to one size, and tasks made of two such sets."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray


class Points(NamedTuple):
    """Each array is any batch axes × points × its own last axis, in NumPy or in JAX.

    Attributes:
        x: The coordinates.
        side: The side inputs, of which there may be none.
        y: One value for each target column.
        error: The known sd of each value's noise, or zero.
        live: Which values of `y` count. The others are padding or gaps, and may hold anything.
    """

    x: Any
    side: Any
    y: Any
    error: Any
    live: Any

    @classmethod
    def of(cls, x: Any, y: Any, live: Any = True) -> Self:
        """Points with no side input and no error bar."""
        return cls(x, x[..., :0], y, jnp.zeros_like(y), jnp.broadcast_to(live, y.shape))

    @property
    def present(self) -> Any:
        """Which points have a live value."""
        return self.live.any(axis=-1)

    @property
    def count(self) -> Any:
        return self.live.sum(axis=(-2, -1))

    def cleaned(self) -> "Points":
        """With zeros for all that is not live, so that no NaN there reaches a result or a gradient."""
        live = self.live & ~jnp.isnan(self.y)
        present = live.any(axis=-1, keepdims=True)
        x, side = (jnp.where(present, values, 0) for values in (self.x, self.side))
        return Points(x, side, jnp.where(live, self.y, 0), jnp.where(live, self.error, 0), live)

    def joined(self, other: "Points") -> "Points":
        return jax.tree.map(lambda *parts: jnp.concatenate(parts, axis=-2), self, other)

    def at(self, rows: Any) -> "Points":
        """Some entries of the first axis."""
        return Points(*(values[rows] for values in self))


class Task(NamedTuple):
    context: Points
    target: Points


class Source(Protocol):
    """An endless supply of tasks, which can be drawn inside a compiled loop."""

    @property
    def needs_double_precision(self) -> bool: ...

    def draw(self, key: PRNGKeyArray, tasks: int) -> Any: ...


def stacked(sets: Sequence[Points], size: int) -> Points:
    """Ragged sets as one batch in single precision, each padded to `size` points."""

    def stack(*arrays: np.ndarray) -> np.ndarray:
        batch = np.zeros((len(arrays), size, arrays[0].shape[1]), bool if arrays[0].dtype == bool else "f4")
        for row, array in zip(batch, arrays, strict=True):
            row[: len(array)] = array
        return batch

    return Points(*map(stack, *sets))


def unstacked(batch: Task) -> list[Task]:
    """A batch as ragged tasks, without the padding."""
    host = jax.device_get(batch)
    return [
        Task(*(points.at(index).at(points.present[index]) for points in host))
        for index in range(len(host.context.x))
    ]
