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
_MEAN_SLOPE = 0.75  # Under a normal column, a step's mean is about the tanh of minus this times its place.
_HEIGHT = 2.0  # of the term of a feature with two values, which then spans about as much as a step

Rows = TypeVar("Rows", np.ndarray, Array)


def term_features(is_graded: Sequence[bool] | np.ndarray) -> np.ndarray:
    """The feature of each term."""
    graded = np.asarray(is_graded, bool)
    return np.append(np.repeat(np.flatnonzero(graded), len(_PLACES)), np.flatnonzero(~graded))


def terms(is_graded: Sequence[bool]) -> list[dict[str, float]]:
    """`noise_basis` as numbers: each term is `height * tanh(slope * (x[feature] - place)) - level`."""
    steps = [(1.0, _STEEPNESS, place, float(np.tanh(-_MEAN_SLOPE * place))) for place in _PLACES]
    shapes = steps * sum(is_graded) + [(_HEIGHT, 1.0, 0.0, 0.0)] * (len(is_graded) - sum(is_graded))
    return [
        dict(zip(("feature", "height", "slope", "place", "level"), (feature, *shape), strict=True))
        for feature, shape in zip(term_features(is_graded).tolist(), shapes, strict=True)
    ]


def noise_basis(x: Rows, is_graded: Sequence[bool] | np.ndarray) -> Rows:
    """Rows × terms. `is_graded` says which features have many values."""
    xp, graded = x.__array_namespace__(), np.asarray(is_graded, bool)
    places = xp.asarray(_PLACES, dtype=x.dtype)
    means = xp.tanh(-_MEAN_SLOPE * places)
    steps = xp.tanh(_STEEPNESS * (x[:, np.flatnonzero(graded), None] - places)) - means
    others = _HEIGHT * xp.tanh(x[:, np.flatnonzero(~graded)])
    return xp.concat([xp.reshape(steps, (len(x), -1)), others], axis=1)
