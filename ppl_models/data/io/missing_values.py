"""Values of a netCDF variable that stand for missing ones, and that xarray leaves as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import warn

_ROUNDING = 1e-6  # relative, in single precision


def without_codes(
    values: np.ndarray, variable: xr.DataArray, marks: Sequence[str], source: str
) -> np.ndarray:
    """Some of a variable's values, with NaN for the user's own `marks` and for those outside its CF range."""
    low, high = _valid_range(variable)
    if (is_code := (values < low) | (values > high)).any():
        warn(
            f"{variable.name!r} in {source} has values outside its valid range of {low:.4g} to {high:.4g}, "
            "which count as missing. If they are real, remove its attributes valid_range, valid_min and "
            "valid_max."
        )
    own = pd.to_numeric(pd.Series(marks), errors="coerce").dropna() if marks else ()
    for mark in own:
        is_code |= np.isclose(values, mark, rtol=_ROUNDING, atol=0)
    is_code |= _is_unwritten(values, variable)
    return np.where(is_code, np.nan, values) if is_code.any() else values


def _is_unwritten(values: np.ndarray, variable: xr.DataArray) -> np.ndarray:
    """Without a `_FillValue`, netCDF fills with a default for each type, though bytes may use theirs."""
    packing = variable.encoding
    stored, is_default = np.dtype(packing.get("dtype", variable.dtype)), packing.get("_FillValue") is None
    unwritten = np.isclose(values, netCDF4.default_fillvals["f8"], rtol=_ROUNDING, atol=0)
    if is_default and stored.kind in "iu" and stored.itemsize > 1:
        fill = np.array(netCDF4.default_fillvals[stored.str[1:]], stored)
        if str(packing.get("_Unsigned")).lower() == "true":
            fill = fill.view(f"u{stored.itemsize}")
        scale, offset = float(packing.get("scale_factor", 1)), float(packing.get("add_offset", 0))
        unwritten |= np.abs(values - (float(fill) * scale + offset)) < abs(scale) / 2
    return unwritten


def _valid_range(variable: xr.DataArray) -> list[float]:
    """Arithmetic on an xarray object drops its encoding, and keeps a range that may no longer hold."""
    if "dtype" not in variable.encoding:
        return [-np.inf, np.inf]
    ends = np.ravel(variable.attrs.get("valid_range", ()))
    given: Any = ends if len(ends) == 2 else [variable.attrs.get(name) for name in ("valid_min", "valid_max")]
    return sorted(
        _unpacked(np.ravel(end), side, variable.encoding) for end, side in zip(given, (-1, 1), strict=True)
    )


def _unpacked(end: np.ndarray, side: int, packing: Mapping[Any, Any]) -> float:
    """CF gives the range of a packed variable in its integers. Some files give floats, already unpacked."""
    scale, offset = float(packing.get("scale_factor", 1)), float(packing.get("add_offset", 0))
    if end.size != 1 or end.dtype.kind not in "fiu":
        return side * scale * np.inf
    stored = np.dtype(packing["dtype"])
    slack = abs(scale) / 2 * (stored.kind != "f")
    if end.dtype.kind == "f" and stored.kind != "f":
        scale, offset = 1.0, 0.0
    if end.dtype.kind == "i" and str(packing.get("_Unsigned")).lower() == "true":
        end = end.view(f"u{end.itemsize}")
    value = float(end[0]) * scale + offset
    return value + side * np.sign(scale) * (slack + _ROUNDING * abs(value))
