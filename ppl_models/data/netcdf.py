"""Opening netCDF files and xarray objects: without reading their values, or as rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import pandas as pd
import xarray as xr

from ppl_models.data.columns import folded, warn
from ppl_models.data.missing_values import without_codes
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, is_netcdf

_PACKING = {"_FillValue", "missing_value", "scale_factor", "add_offset"}


class Source(NamedTuple):
    """`name` is what messages call it, and `marks` are the user's codes for missing values."""

    name: str
    dataset: xr.Dataset
    marks: Sequence[str] = ()


def is_gridded(source: object) -> bool:
    return is_netcdf(source) or isinstance(source, xr.Dataset | xr.DataArray)


@contextmanager
def opened(
    given: Sequence[Any], role: str, unnamed: str = "value", marks: Sequence[str] = ()
) -> Iterator[list[Source]]:
    """Paths and xarray objects alike. A DataArray without a name is the variable `unnamed`."""
    with ExitStack() as stack:
        sources = []
        for own in given:
            if is_netcdf(own):
                sources.append(Source(os.fspath(own), stack.enter_context(_open(own)), marks))
            else:
                dataset = own if isinstance(own, xr.Dataset) else own.to_dataset(name=own.name or unnamed)
                sources.append(Source(f"the {role}", _decoded(dataset), marks))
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
            remedy = (
                "Count its times in days, or in Python pass xarray.open_dataset(..., decode_times=False)."
            )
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
    numbers = {name: own for name, own in dataset.data_vars.items() if own.dtype.kind in "fiu"}
    dataset = dataset.assign(
        {name: (own.dims, without_codes(own.to_numpy(), own, (), source)) for name, own in numbers.items()}
    )
    for name, index in dataset.indexes.items():
        if getattr(index, "calendar", None) in ("360_day", "all_leap"):  # Not all of its dates exist.
            dataset = dataset.assign_coords({name: index.asi8 / 86_400e6})
    return dataset.to_dataframe().reset_index().drop(columns=list(set(dataset.dims) - set(dataset.coords)))


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    """An object may have been opened without unpacking, or built by hand."""
    if not (raw := [name for name, own in dataset.data_vars.items() if _PACKING & set(own.attrs)]):
        return dataset
    decoded = xr.decode_cf(dataset[raw], decode_times=False, decode_timedelta=False, decode_coords=False)
    return dataset.assign({name: decoded[name].variable for name in raw})


def _open(given: PathLike) -> xr.Dataset:
    path = Path(given).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no file at {given}. Check the path.")
    with reading(given):
        _require_whole_data(path)
        return xr.open_dataset(
            path, engine="netcdf4", cache=False, decode_coords="all", decode_timedelta=False
        )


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
