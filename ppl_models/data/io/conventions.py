"""What the CF conventions say a dataset means, beyond what xarray decodes by itself."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.errors import InputError

_MAPPING_MARKS = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
_KIND, _UNPROJECTED = "grid_mapping_name", "latitude_longitude"
_PACKING = {"scale_factor", "add_offset"}
_SINCE = re.compile(r"(\w+?)s? since (.*)", re.IGNORECASE)
_FEATURES = re.compile(r"point|station|profile|(timeseries|trajectory)(profile)?", re.IGNORECASE)


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Decode a file's raw variables, or an object that may be decoded in part or built by hand."""
    dataset = dataset.copy()
    for name, variable in dataset.variables.items():
        if not (found := _SINCE.fullmatch(str(variable.attrs.get("units")))):
            continue
        unit, epoch = found[1].lower(), found[2]
        if not re.search(r"\d", epoch):  # Days since sowing are a duration.
            variable.attrs["units"] = unit
        elif unit in ("month", "year") and "360" not in variable.attrs.get("calendar", ""):
            dataset[name] = _months_as_dates(variable, epoch, 12 if unit == "year" else 1)
    in_memory = []
    for name, variable in dataset.variables.items():
        for key in set(variable.attrs) & set(variable.encoding):
            del variable.encoding[key]
        if not variable.encoding and not _PACKING & set(variable.attrs):
            in_memory.append(name)
    with warnings.catch_warnings(action="ignore"):  # of bounds that were not kept, and of dates before 1678
        dataset = xr.decode_cf(dataset, decode_coords="all", decode_timedelta=False)
    for name in in_memory:  # They were never stored, so they have no stored type.
        dataset[name].encoding.pop("dtype", None)
    return _unragged(_with_coordinates(dataset))


def holds_stations(dataset: xr.Dataset) -> bool:
    """Whether it is of scattered places, which CF calls a discrete sampling geometry, and not of a grid."""
    import cf_xarray  # noqa: F401  It adds `cf`.

    if _FEATURES.fullmatch(str(dataset.attrs.get("featureType"))):
        return True
    lists = [name for name, array in dataset.data_vars.items() if array.ndim == 1]
    marked = dataset.set_coords(lists).cf.guess_coord_axis().cf.coordinates
    dims = {dataset[name].dims for role in ("latitude", "longitude") for name in marked.get(role, ())}
    return {"latitude", "longitude"} <= set(marked) and len(dims) == 1 and len(*dims) == 1


def grid_mapping(array: xr.DataArray) -> dict[str, Any]:
    """The parameters of a variable's map projection, as far as it states them."""
    if (name := array.encoding.get("grid_mapping")) not in array.coords:
        return {}
    given = array[name].attrs
    text = str(given.get("crs_wkt", given.get("spatial_ref", "")))
    kind = str(given.get(_KIND, _UNPROJECTED if text.startswith("GEOG") else ""))
    if kind == _UNPROJECTED:
        return {_KIND: kind}
    arrays = {key: np.ravel(value) for key, value in given.items()}
    numbers = {key: item.astype(float).tolist() for key, item in arrays.items() if item.dtype.kind in "fiu"}
    return {key: words for key, words in ((_KIND, kind), ("crs_wkt", text)) if words} | numbers


def georeference(array: xr.DataArray, axes: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The attributes of a variable's axes and of its grid mapping, as plain values."""
    names = [str(name) for name in (*axes, array.encoding.get("grid_mapping")) if name in array.coords]
    return {
        name: {key: np.asarray(value).tolist() for key, value in array[name].attrs.items() if key != "bounds"}
        for name in names
    }


def mapping_difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """In words, the first parameter that both state and on which they disagree."""
    shared = [key for key in first if key in second]
    if first and second and not shared:
        return "one has only CF attributes and the other only a crs_wkt, which cannot be compared"
    for key in shared:
        one, other = first[key], second[key]
        if one == other or (key == "crs_wkt" and _KIND in shared):  # One projection has many such texts.
            continue
        if not isinstance(one, str) and len(one) == len(other):
            turns = np.round(np.subtract(one, other) / 360) * ("longitude" in key)
            if np.allclose(one, other + 360 * turns, 1e-6):
                continue
        return f"{key} is {str(one).strip('[]')[:60]} in one, and {str(other).strip('[]')[:60]} in the other"
    return None


def _months_as_dates(variable: xr.Variable, epoch: str, months: int) -> xr.Variable:
    """xarray refuses these units, but files that have them mean the calendar's months and years."""
    start, values = pd.Timestamp(epoch), variable.to_numpy().ravel()
    values = np.where(values == variable.attrs.get("_FillValue"), np.nan, values)
    codes, counts = pd.factorize(values * months)
    dates = [start + pd.DateOffset(months=int(n // 1)) + pd.Timedelta(days=30 * (n % 1)) for n in counts]
    values = pd.DatetimeIndex([*dates, pd.NaT]).to_numpy()[codes]
    spent = ("units", "calendar", "bounds", "_FillValue")
    attributes = {key: value for key, value in variable.attrs.items() if key not in spent}
    return xr.Variable(variable.dims, values.reshape(variable.shape), attributes)


def _with_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Maps of latitude and longitude are coordinates, as is a lone grid mapping, even if nothing says so.

    Arithmetic on an xarray object drops the attributes that point to them.
    """
    maps = [name for name, array in dataset.data_vars.items() if array.ndim == 2 and _is_position(array)]
    names = [name for name, v in dataset.variables.items() if _MAPPING_MARKS & set(v.attrs) and not v.ndim]
    dataset = dataset.set_coords(maps)
    if len(names) == 1:
        dataset = dataset.set_coords(names)
        for array in dataset.data_vars.values():
            array.encoding.setdefault("grid_mapping", names[0])
    return dataset


def _is_position(array: xr.DataArray) -> bool:
    name = str(array.attrs.get("standard_name", array.name)).lower()
    is_named = name in ("lat", "lon", "latitude", "longitude")
    return is_named or bool(re.fullmatch(r"degrees?_?(north|east|N|E)", str(array.attrs.get("units"))))


def _unragged(dataset: xr.Dataset) -> xr.Dataset:
    """Each observation of a ragged array takes the variables of its own station or profile."""
    for attribute in ("sample_dimension", "instance_dimension"):
        for name in [name for name, array in dataset.variables.items() if attribute in array.attrs]:
            (dim,), other = dataset[name].dims, dataset[name].attrs[attribute]
            values = np.nan_to_num(dataset[name].to_numpy(), nan=-1).astype(int)
            if attribute == "sample_dimension":
                samples, instances, owner = other, dim, np.repeat(np.arange(len(values)), values.clip(0))
            else:
                samples, instances, owner = dim, other, values
            if len(owner) > dataset.sizes.get(samples, 0) or owner.max() >= dataset.sizes.get(instances, 0):
                raise InputError(
                    f"The ragged array's variable {name!r} does not fit its dimension {other!r}. Give a "
                    "whole file."
                )
            used = np.flatnonzero(owner >= 0)
            dataset = dataset.drop_vars([name]).isel({samples: used})
            dataset = dataset.isel({instances: xr.DataArray(owner[used], dims=samples)})
            dataset.attrs.setdefault("featureType", "timeSeries")
    return dataset
