"""Values of a netCDF variable that stand for missing ones, and that xarray leaves as they are."""

from collections.abc import Sequence

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.errors import warn

_ROUNDING = 1e-6  # relative; a few times that of single precision


class _Packing:
    """How a variable's values were stored in its file."""

    def __init__(self, variable: xr.DataArray) -> None:
        get = variable.encoding.get
        self.scale, self.offset = float(get("scale_factor", 1)), float(get("add_offset", 0))
        self.dtype = np.dtype(get("dtype", variable.dtype))
        self.is_unsigned = str(get("_Unsigned")).lower() == "true"

    def unpacked(self, stored: np.ndarray) -> float:
        if self.is_unsigned and stored.dtype.kind == "i":
            stored = stored.view(f"u{stored.itemsize}")
        return float(stored.item()) * self.scale + self.offset


def without_codes(
    values: np.ndarray, variable: xr.DataArray, marks: Sequence[str], source: str
) -> np.ndarray:
    """Some of a variable's values, with NaN for the user's `marks` and for those outside its CF range."""
    low, high = _valid_range(variable)
    if (is_code := (values < low) | (values > high)).any():
        warn(
            f"{variable.name!r} in {source} has values outside its valid range of {low:.4g} to {high:.4g}, "
            "which count as missing. If they are real, remove its attributes valid_range, valid_min and "
            "valid_max."
        )
    codes = pd.to_numeric(pd.Series(marks), errors="coerce").dropna() if marks else ()
    # Without a `_FillValue`, netCDF fills with a default for each type, though bytes may use theirs as data.
    for code in (*codes, netCDF4.default_fillvals["f8"]):
        is_code |= np.isclose(values, code, rtol=_ROUNDING, atol=0)
    stored = (packing := _Packing(variable)).dtype
    if variable.encoding.get("_FillValue") is None and stored.kind in "iu" and stored.itemsize > 1:
        fill = packing.unpacked(np.array(netCDF4.default_fillvals[stored.str[1:]], stored))
        is_code |= np.abs(values - fill) < abs(packing.scale) / 2
    return np.where(is_code, np.nan, values) if is_code.any() else values


def _valid_range(variable: xr.DataArray) -> list[float]:
    if "dtype" not in variable.encoding:  # Arithmetic drops the encoding, and keeps a stale range.
        return [-np.inf, np.inf]
    if len(ends := list(np.ravel(variable.attrs.get("valid_range", ())))) != 2:
        ends = [variable.attrs.get("valid_min"), variable.attrs.get("valid_max")]
    packing = _Packing(variable)
    return sorted([_bound(np.ravel(ends[0]), -1, packing), _bound(np.ravel(ends[1]), 1, packing)])


def _bound(end: np.ndarray, side: int, packing: _Packing) -> float:
    """One end of the valid range, unpacked and moved outwards by the values' rounding error."""
    if end.size != 1 or end.dtype.kind not in "fiu":
        return side * packing.scale * np.inf
    is_integer = packing.dtype.kind != "f"
    is_unpacked = is_integer and end.dtype.kind == "f"  # CF asks for packed integers, but some files differ.
    value, sign = (float(end[0]), 1) if is_unpacked else (packing.unpacked(end), np.sign(packing.scale))
    return value + side * sign * (abs(packing.scale) / 2 * is_integer + _ROUNDING * abs(value))
