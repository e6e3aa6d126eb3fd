"""Opening netCDF files, Zarr stores and xarray objects: without reading their values, or as rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import folded, warn
from ppl_models.data.io.conventions import decoded, holds_stations
from ppl_models.data.io.missing_values import without_codes
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, as_path, is_netcdf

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
    """Gridded, and not of stations."""
    if not is_gridded(source):
        return False
    with opened([source], "data") as (own,):
        return not holds_stations(own.dataset)


@contextmanager
def opened(
    given: Sequence[Any], role: str, unnamed: str = "value", marks: Sequence[str] = ()
) -> Iterator[list[Source]]:
    """Paths and xarray objects alike. A DataArray without a name is the variable `unnamed`."""
    with ExitStack() as stack:
        sources = []
        for own in given:
            if is_stored(own):
                name, dataset = os.fspath(own), stack.enter_context(_open(own))
            else:
                name = f"the {role}"
                dataset = own if isinstance(own, xr.Dataset) else own.to_dataset(name=own.name or unnamed)
            with reading(name):
                sources.append(Source(name, decoded(dataset), marks))
        yield sources


@contextmanager
def reading(name: PathLike) -> Iterator[None]:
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
    """Without the dimensions that no `known` variable has, along which every row would be repeated."""
    dataset, wanted = source.dataset, set(map(folded, known))
    named = [own for name, own in dataset.variables.items() if folded(str(name)) in wanted]
    dims = {dim for own in named or dataset.data_vars.values() for dim in own.dims} or set(dataset.dims)
    kept = dataset.drop_dims(set(dataset.dims) - dims)
    if left_out := [name for name in dataset.data_vars if name not in kept]:
        warn(f"Left out {listing(left_out)} of {source.name}, for having dimensions that the rows lack.")
    return kept


def as_rows(dataset: xr.Dataset, source: str) -> pd.DataFrame:
    units = {name: str(own.attrs.get("units", "")) for name, own in dataset.variables.items()}
    numbers = {name: own for name, own in dataset.data_vars.items() if own.dtype.kind in "fiu"}
    dataset = dataset.assign(
        {name: (own.dims, without_codes(own.to_numpy(), own, (), source)) for name, own in numbers.items()}
    )
    mappings = {own.encoding.get("grid_mapping") for own in numbers.values()} & set(dataset.coords)
    frame = dataset.drop_vars(mappings).to_dataframe().reset_index()
    for name in frame.columns[frame.dtypes == "object"]:
        if pd.api.types.infer_dtype(frame[name]) == "bytes":
            frame[name] = frame[name].str.decode("utf-8", "replace")
    frame = frame.drop(columns=list(set(dataset.dims) - set(dataset.coords)))
    frame.attrs[UNITS] = [units[name] for name in frame.columns]
    return frame


def _is_zarr(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path = as_path(source)
    return path.suffix.lower() == ".zarr" or any(
        os.path.exists(path / own) for own in ("zarr.json", ".zgroup")
    )


def _open(given: PathLike) -> xr.Dataset:
    """Undecoded, and with no value read."""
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
            if sum(own.size * own.dtype.itemsize for own in file.variables.values()) > path.stat().st_size:
                raise ValueError("it is shorter than its header says")
        elif form.startswith("NETCDF3"):
            try:
                xr.open_dataset(path, engine="scipy", decode_cf=False).close()
            except ValueError:
                raise ValueError("it is shorter than its header says") from None
