"""What the CF conventions say a dataset means, beyond what xarray decodes by itself."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.errors import InputError

_MAPPING_MARKS = {"grid_mapping_name", "crs_wkt", "spatial_ref"}
_PACKING = {"scale_factor", "add_offset"}
_IN_MONTHS = r"(month|year)s? since (.*)"


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Of a file's raw variables, or of an object, which may be decoded in part or built by hand."""
    dataset = dataset.copy()
    for name, own in dataset.variables.items():
        if (found := re.fullmatch(_IN_MONTHS, str(own.attrs.get("units")))) and "360" not in own.attrs.get(
            "calendar", ""
        ):
            dataset[name] = _months_as_dates(own, found[2], 12 if found[1] == "year" else 1)
    for own in dataset.variables.values():
        for key in set(own.attrs) & set(own.encoding):
            del own.encoding[key]
    in_memory = [
        name for name, own in dataset.variables.items() if not own.encoding and not _PACKING & {*own.attrs}
    ]
    with warnings.catch_warnings(action="ignore"):  # of bounds that were not kept, and of dates before 1678
        dataset = xr.decode_cf(dataset, decode_coords="all", decode_timedelta=False)
    for name in in_memory:  # They were never stored, so they have no stored type.
        dataset[name].encoding.pop("dtype", None)
    return _unragged(_with_grid_mapping(dataset))


def holds_stations(dataset: xr.Dataset) -> bool:
    """Whether it is of scattered places, which CF calls a discrete sampling geometry, and not of a grid."""
    import cf_xarray  # noqa: F401  It adds `cf`.

    if "featureType" in dataset.attrs:
        return True
    lists = [name for name, own in dataset.data_vars.items() if own.ndim == 1]
    marked = dataset.set_coords(lists).cf.guess_coord_axis().cf.coordinates
    dims = {dataset[name].dims for role in ("latitude", "longitude") for name in marked.get(role, ())}
    return {"latitude", "longitude"} <= set(marked) and len(dims) == 1 and len(*dims) == 1


def grid_mapping(array: xr.DataArray) -> dict[str, Any]:
    """The parameters of a variable's map projection; none for plain latitudes and longitudes."""
    if (name := array.encoding.get("grid_mapping")) not in array.coords:
        return {}
    given = array[name].attrs
    if given.get("grid_mapping_name") == "latitude_longitude":
        return {}
    if "grid_mapping_name" not in given:
        return {"crs_wkt": str(given.get("crs_wkt", given.get("spatial_ref")))}
    numbers = {key: np.ravel(own) for key, own in given.items() if np.asarray(own).dtype.kind in "fiu"}
    return {"grid_mapping_name": str(given["grid_mapping_name"])} | {
        key: own.astype(float).tolist() for key, own in numbers.items()
    }


def mapping_difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """In words, the first parameter that both state and on which they disagree."""
    for key in first:
        one, other = first[key], second.get(key, first[key])
        if one != other and (
            isinstance(one, str) or len(one) != len(other) or not np.allclose(one, other, 1e-6)
        ):
            return (
                f"{key} is {str(one).strip('[]')[:60]} in one, and {str(other).strip('[]')[:60]} in the other"
            )
    return None


def _months_as_dates(variable: xr.Variable, epoch: str, months: int) -> xr.Variable:
    """xarray refuses these units, but files that have them mean the calendar's months and years."""
    start, counts = pd.Timestamp(epoch), variable.to_numpy().ravel() * float(months)
    dates = [
        start + pd.DateOffset(months=int(own // 1)) + pd.Timedelta(days=30 * (own % 1)) for own in counts
    ]
    about = {key: own for key, own in variable.attrs.items() if key not in ("units", "calendar", "bounds")}
    return xr.Variable(variable.dims, pd.DatetimeIndex(dates).to_numpy().reshape(variable.shape), about)


def _with_grid_mapping(dataset: xr.Dataset) -> xr.Dataset:
    """Arithmetic on an xarray object keeps its one mapping, but not the attribute that points to it."""
    names = [
        name for name, own in dataset.variables.items() if _MAPPING_MARKS & set(own.attrs) and not own.ndim
    ]
    if len(names) == 1:
        dataset = dataset.set_coords(names)
        for own in dataset.data_vars.values():
            own.encoding.setdefault("grid_mapping", names[0])
    return dataset


def _unragged(dataset: xr.Dataset) -> xr.Dataset:
    """Each observation of a ragged array takes the variables of its own station or profile."""
    for attribute in ("sample_dimension", "instance_dimension"):
        for name in [name for name, own in dataset.variables.items() if attribute in own.attrs]:
            (own_dim,), other = dataset[name].dims, dataset[name].attrs[attribute]
            values = np.nan_to_num(dataset[name].to_numpy(), nan=-1).astype(int)
            if attribute == "sample_dimension":
                samples, instances, owner = other, own_dim, np.repeat(np.arange(len(values)), values.clip(0))
            else:
                samples, instances, owner = own_dim, other, values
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
