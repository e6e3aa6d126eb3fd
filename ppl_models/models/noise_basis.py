"""The few functions of the inputs in which the logarithm of the noise is linear.

A feature with many values has a soft step at each of four places, and one with two values is its own term.
All are bounded, so that the noise cannot explode far from the rows.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Array

_PLACES = (-1.2, -0.4, 0.4, 1.2)  # in sds; they cut a normal column into five like parts
_STEEPNESS = 2.0  # Neighbouring steps then overlap, so that their sum can be a straight line.

Rows = TypeVar("Rows", np.ndarray, Array)


def term_features(is_graded: Sequence[bool] | np.ndarray) -> np.ndarray:
    """The feature of each term."""
    graded = np.asarray(is_graded, bool)
    return np.append(np.repeat(np.flatnonzero(graded), len(_PLACES)), np.flatnonzero(~graded))


def noise_basis(x: Rows, is_graded: Sequence[bool] | np.ndarray) -> Rows:
    """Rows × terms. `is_graded` says which features have many values."""
    xp, graded = x.__array_namespace__(), np.asarray(is_graded, bool)
    places = xp.asarray(_PLACES, dtype=x.dtype)
    means = xp.tanh(-0.75 * places)  # about each step's mean under a normal column
    steps = xp.tanh(_STEEPNESS * (x[:, np.flatnonzero(graded), None] - places)) - means
    return xp.concat([xp.reshape(steps, (len(x), -1)), 2 * xp.tanh(x[:, np.flatnonzero(~graded)])], axis=1)
