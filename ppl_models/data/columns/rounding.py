"""Telling a column that varies from one that differs only by the rounding errors of arithmetic."""

import numpy as np

_DOUBLE, _SINGLE = np.finfo("f8").eps, np.finfo("f4").eps


def is_constant(values: np.ndarray) -> bool:
    """Whether numbers, with NaN for missing ones, differ by no more than rounding error."""
    if not len(values := values[~np.isnan(values)]):
        return True
    size, spread = np.abs(values).max(), np.ptp(values)
    if spread <= 64 * _DOUBLE * size:
        return True
    # Larger errors leave only a few different values. Whole numbers, such as timestamps, are exact.
    if spread <= 1e-4 * size and np.any(values % 1) and len(distinct := np.unique(values)) <= 24:
        are_differences = spread <= 1e-10 * size  # of larger numbers in double precision
        is_in_two_precisions = spread <= 2 * _SINGLE * size and len(distinct) <= 3
        repeats = len(distinct) < len(values)
        return bool(are_differences or is_in_two_precisions or (repeats and _are_single_steps(distinct)))
    # What is left of a difference that should be zero is tiny, and has only a few significant bits.
    if size >= 1e-12:
        return False
    bits = np.frexp(values)[0] * 2**8
    return np.allclose(bits, bits.round(), rtol=1e-9, atol=0)


def _are_single_steps(distinct: np.ndarray) -> bool:
    """Whether sorted values are the steps between evenly spaced numbers that were in single precision."""
    ends, size = distinct[[0, -1]], np.abs(distinct).max()
    surround_a_round_number = ends[0] < float(f"{size:.3g}") * np.sign(ends[0]) < ends[1]
    look_typed = np.allclose(distinct, [float(f"{x:.6g}") for x in distinct], rtol=0, atol=_SINGLE * size)
    # The larger numbers were rounded to multiples of a power of two, and so are their differences.
    power = 2.0 ** (np.frexp(np.ptp(ends))[1] - 4)
    are_multiples = np.allclose(ends, power * (ends / power).round(), rtol=0, atol=_SINGLE * size / 2)
    return surround_a_round_number and not look_typed and are_multiples
