"""What a target's values alone suggest of its likelihood."""

import numpy as np

from ppl_models.errors import InputError

_FEWEST_VALUES = 5  # distinct ones above zero, for a hurdle to learn their shape
_FEWEST_ZEROS = 3  # Fewer are taken for small values that were rounded.
_ZEROS_PER_SMALL_COUNT = 10  # Even very uneven counts have more ones and twos than that.
_LARGEST_COUNTS = 1000  # as a median. Rounding is nothing beside the noise of larger ones.


def have_zeros(columns: list[np.ndarray]) -> bool:
    """Whether some targets call for a hurdle, which all of them could have."""
    return any(np.sum(values == 0) >= _FEWEST_ZEROS for values in columns) and all(
        map(_suits_a_hurdle, columns)
    )


def may_be_counts(columns: list[np.ndarray]) -> bool:
    return all(map(_are_whole, columns)) and not (
        have_zeros(columns) and any(map(_zeros_stand_apart, columns))
    )


def require_a_hurdle(values: np.ndarray, name: str) -> None:
    if not _suits_a_hurdle(values):
        raise InputError(
            f"A hurdle is for amounts that are never negative and have at least {_FEWEST_VALUES} "
            f"different values above zero, unlike {name!r}. Choose another model.likelihood."
        )


def _are_whole(values: np.ndarray) -> bool:
    are_whole = values.min() >= 0 and not np.any(values % 1)
    return bool(are_whole and len(np.unique(values)) > 2 and np.median(values) <= _LARGEST_COUNTS)


def _zeros_stand_apart(values: np.ndarray) -> bool:
    return bool(np.sum(values == 0) > _ZEROS_PER_SMALL_COUNT * np.isin(values, (1, 2)).sum() + _FEWEST_ZEROS)


def _suits_a_hurdle(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and len(np.unique(values[values > 0])) >= _FEWEST_VALUES)
