"""Numbers such as -9999 that stand for a missing value, though nothing declares them so."""

from collections.abc import Sequence

import numpy as np

from ppl_models.errors import InputError

_NINES = [10.0**digits - 1 for digits in range(3, 11)]
_LONG = [
    *(nines + tail for nines in _NINES for tail in (0, 0.9, 0.99, 0.999, -1, -2)),
    *(99.9, 99.99, 99.999, 888.8, 999.25, 6999, 7777, 7999, 8888, 32767, 32768, 65535, 2**31 - 1),
    *(1e20, 1e30, 1e32, 1e33, 9.99e33, 1e34, 1e35, 1e36, 9.96921e36, 1e37, 1e38, 3.4028235e38),
]
# These are often measurements too, so one alone is evidence only if it has the wrong sign.
_SHORT = np.array([-888.0, -777, -200, -99, 99])
_CODES = np.sort([*_SHORT, *_LONG, *np.negative(_LONG)])

_ROUNDING = 2e-7  # relative, in single precision
_TAIL = 10  # distinct values that show how fast a tail thins
# A code lies this many times the others' range beyond them. A value of the usual sign needs more room.
_RANGES_BELOW, _RANGES_ABOVE = 1, 3
_WILD, _RANGES_OF_BULK = 3, 200  # values at either end, and the room needed without them
# A power-law tail leaps this many times its Hill index, on a log scale, in one sample of fifty.
_LEAP = 4


def undeclared_code(
    values: np.ndarray, real: Sequence[float] = (), known: Sequence[float] = ()
) -> float | None:
    """A customary code for a missing value that stands apart from the other `values`, if there is one.

    `real` are numbers that the user says were measured. `known` are values from training, such as the least
    and the greatest, against which new ones are judged.
    """
    if not (values := np.ravel(values)).size:
        return None
    ends = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], float)
    if not np.isfinite(ends).all() or not _among(ends, _CODES).any():
        return None
    distinct, counts = np.unique(values[np.isfinite(values)].astype(float), return_counts=True)
    is_code = _among(distinct, _CODES) & ~_among(distinct, np.sort(real))
    others = np.union1d(distinct[~is_code], known)
    for code, count in zip(distinct[is_code], counts[is_code], strict=True):
        if len(others) and (_stands_apart(code, count, others) or _dwarfs_the_bulk(code, others)):
            return float(_CODES[np.abs(_CODES - code).argmin()])
    return None


def refuse_codes(
    values: np.ndarray, subject: str, real: Sequence[float] = (), known: Sequence[float] = ()
) -> None:
    """`subject` names the values in the message, as in "Column 'x'"."""
    if (code := undeclared_code(values, real, known)) is not None:
        raise InputError(
            f"{subject} holds {code:.12g}, far from its other values, which looks like a "
            f"code for a missing value. If it is one, add --set data.na_values={code:.12g}. If it was "
            f"measured, add --set data.real_values={code:.12g}."
        )


def _among(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Whether each value is one of the sorted `codes`, to single precision."""
    slack = _ROUNDING * np.abs(np.nan_to_num(values))
    return np.searchsorted(codes, values - slack) < np.searchsorted(codes, values + slack, "right")


def _dwarfs_the_bulk(code: float, others: np.ndarray) -> bool:
    """A few wild values, which may be codes that are not listed here, must not hide one that is."""
    bulk = others[_WILD:-_WILD]
    return len(bulk) >= 2 * _TAIL and max(bulk[0] - code, code - bulk[-1]) > _RANGES_OF_BULK * np.ptp(bulk)


def _stands_apart(code: float, count: int, others: np.ndarray) -> bool:
    """Whether a `code` that occurs `count` times is too far from the sorted `others` to be one of them."""
    low, high = others[0], others[-1]
    gap, is_short = max(low - code, code - high), bool(_among(np.array([code]), _SHORT)[0])
    if gap <= 0:
        return False
    if code < 0 <= low:
        if not is_short:
            return True
        # The lowest step of an even design, such as -200, 0 and 200, is no wider than the next ones.
        step = np.median(np.diff(others[:_TAIL])) if len(others) > 1 else np.inf
        return bool(gap > _RANGES_ABOVE * step and (count > 1 or gap > high - low))
    if (is_short and count == 1 and code > 0) or _are_prices(others):
        return False
    is_plain = not is_short or (count > 1 and len(others) >= 2 * _TAIL)
    ranges = _RANGES_BELOW if code < 0 and is_plain else _RANGES_ABOVE
    if gap <= ranges * (high - low if len(others) > 1 else abs(high)):
        return False
    far_end = low if code > 0 else high
    tail = np.log(np.sort(np.abs(others - far_end))[1:][-_TAIL:])
    # A few levels, as in a design or a rating, have no tail: the code need only outrun their widest step.
    usual = _LEAP * np.mean(tail[1:] - tail[0]) if len(tail) == _TAIL else 2 * np.diff(tail).max(initial=0)
    return not len(tail) or bool(np.log(abs(code - far_end)) - tail[-1] > usual)


def _are_prices(values: np.ndarray) -> bool:
    """Among 4.99 and 19.99, or 49 and 199, another number that ends in nines is no surprise."""
    some = values[:: len(values) // 100 + 1]
    return bool(np.mean([f"{value:.7g}".endswith("9") for value in some]) > 0.5)
