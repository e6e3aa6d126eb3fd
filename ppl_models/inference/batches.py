"""Minibatches, drawn afresh at every step so that each gradient is unbiased for the whole table."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.models.model import Model
from ppl_models.settings import Count, Settings

# In multiplications. Up to the first, a step takes the whole table and has no noise from subsampling.
# Beyond it, a minibatch costs about the second.
_FULL_BATCH_WORK, _BATCH_WORK = 1e7, 2e6


class BatchSettings(Settings):
    batch_size: Count | None = Field(
        None, description="rows in each step. Unset, all of a small table, and 32 to 512 of a large one"
    )


class Batch(NamedTuple):
    """NumPy's arrays or JAX's. `weight` is how many rows of the table each stands for, or one for all."""

    x: Any
    y: Any
    weight: Any


def bucket(rows: int) -> int:
    """Round the rows up, so that a table that grows by a row seldom needs a new compilation."""
    step = max(2 ** (rows.bit_length() - 4), 16)
    return int(-(-rows // step) * step)


def filled_up(x: np.ndarray, y: np.ndarray, size: int) -> Batch:
    """A batch of `size`: all the rows, and then repeats that have no weight."""
    rows = np.arange(size) % len(y)
    return Batch(x[rows], y[rows], (np.arange(size) < len(y)).astype("float32"))


def batch_size(model: Model, rows: int, asked: int | None = None) -> int:
    if asked is None and rows * model.work > _FULL_BATCH_WORK:
        asked = int(np.clip(_BATCH_WORK // model.work, 32, 512))
    return min(asked or rows, rows)


def minibatch(key: PRNGKeyArray, x: Array, y: Array, size: int) -> tuple[Array, Array]:
    """Rows drawn with replacement, or all of them once."""
    if size >= len(y):
        return x, y
    rows = jax.random.randint(key, (size,), 0, len(y))
    return x[rows], y[rows]
