"""Opening netCDF files, Zarr stores and xarray objects: without reading their values, or as rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import folded
from ppl_models.data.io.conventions import decoded, holds_stations
from ppl_models.data.io.missing_values import without_codes
from ppl_models.errors import InputError, listing, warn
from ppl_models.files import PathLike, as_path, is_netcdf, is_path

UNITS = "declared_units"  # the key, in a DataFrame's attrs, of each column's `units` attribute


class Source(NamedTuple):
    """`name` is what messages call it, and `marks` are the user's codes for missing values."""

    name: str
    dataset: xr.Dataset
    marks: Sequence[str] = ()


def is_gridded(source: object) -> bool:
    return is_stored(source) or isinstance(source, xr.Dataset | xr.DataArray)


def is_stored(source: object) -> bool:
    return is_netcdf(source) or _is_zarr(source)


def is_field(source: object) -> bool:
    """Whether it is netCDF, Zarr or xarray data on a grid, and not at stations."""
    with opened([source] if is_gridded(source) else [], "data") as files:
        return any(not holds_stations(file.dataset) for file in files)


@contextmanager
def opened(
    given: Sequence[Any], role: str, unnamed: str = "value", marks: Sequence[str] = ()
) -> Iterator[list[Source]]:
    """Open paths and xarray objects alike. A DataArray without a name is the variable `unnamed`."""
    with ExitStack() as stack:
        sources = []
        for item in given:
            if is_stored(item):
                name, dataset = os.fspath(item), stack.enter_context(_open(item))
            else:
                name = f"the {role}"
                dataset = item if isinstance(item, xr.Dataset) else item.to_dataset(name=item.name or unnamed)
            with reading(name):
                sources.append(Source(name, decoded(dataset), marks))
        yield sources


@contextmanager
def reading(name: PathLike) -> Iterator[None]:
    """Turn what the libraries raise for a damaged file into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, IndexError) as error:
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        remedy = "It may be cut off, or not netCDF. Copy or download it again."
        if "decode time" in reason:
            remedy = "Correct the units of its times, as to 'days since 1970-01-01'."
        raise InputError(f"Cannot read {name} ({reason}). {remedy}") from None


def for_rows(source: Source, known: Sequence[str]) -> xr.Dataset:
    """Drop the dimensions that no `known` variable has, along which every row would be repeated."""
    dataset, names = source.dataset, set(map(folded, known))
    named = [array for name, array in dataset.variables.items() if folded(str(name)) in names]
    dims = {dim for array in named or dataset.data_vars.values() for dim in array.dims} or set(dataset.dims)
    kept = dataset.drop_dims(set(dataset.dims) - dims)
    if left_out := [name for name in dataset.data_vars if name not in kept]:
        warn(f"Left out {listing(left_out)} of {source.name}, for having dimensions that the rows lack.")
    return kept


def as_rows(dataset: xr.Dataset, source: str) -> pd.DataFrame:
    units = {name: str(array.attrs.get("units", "")) for name, array in dataset.variables.items()}
    numbers = {name: array for name, array in dataset.data_vars.items() if array.dtype.kind in "fiu"}
    values = {name: without_codes(array.to_numpy(), array, (), source) for name, array in numbers.items()}
    dataset = dataset.assign({name: (array.dims, values[name]) for name, array in numbers.items()})
    mappings = {array.encoding.get("grid_mapping") for array in numbers.values()} & set(dataset.coords)
    frame = dataset.drop_vars(mappings).to_dataframe().reset_index()
    for name in frame.columns[frame.dtypes == "object"]:
        if pd.api.types.infer_dtype(frame[name]) == "bytes":
            frame[name] = frame[name].str.decode("utf-8", "replace")
    frame = frame.drop(columns=list(set(dataset.dims) - set(dataset.coords)))
    frame.attrs[UNITS] = [units[name] for name in frame.columns]
    return frame


def _is_zarr(source: object) -> bool:
    if not is_path(source):
        return False
    path, markers = as_path(source), ("zarr.json", ".zgroup")
    return path.suffix.lower() == ".zarr" or any(os.path.exists(path / name) for name in markers)


def _open(given: PathLike) -> xr.Dataset:
    """Open a file without decoding it or reading any value."""
    path = as_path(given).absolute()
    if not (path.is_dir() if _is_zarr(path) else path.is_file()):
        raise InputError(f"There is no file at {given}. Check the path.")
    with reading(given):
        if _is_zarr(path):
            return xr.open_dataset(path, engine="zarr", cache=False, decode_cf=False, consolidated=False)
        _require_whole_data(path)
        return xr.open_dataset(path, engine="netcdf4", cache=False, decode_cf=False)


def _require_whole_data(path: Path) -> None:
    """The netCDF library gives zeros for what a file in a classic format lacks; SciPy's reader objects."""
    with netCDF4.Dataset(path) as file:
        if "inference_library" in file.ncattrs():
            raise InputError(f"{path.name} holds a run, not data. Give the data's own file.")
        form = file.data_model
        if form == "NETCDF3_64BIT_DATA":
            if sum(data.size * data.dtype.itemsize for data in file.variables.values()) > path.stat().st_size:
                raise ValueError("it is shorter than its header says")
        elif form.startswith("NETCDF3"):
            try:
                xr.open_dataset(path, engine="scipy", decode_cf=False).close()
            except ValueError:
                raise ValueError("it is shorter than its header says") from None
