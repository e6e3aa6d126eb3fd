"""Opening netCDF files without reading their values."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import xarray as xr

from ppl_models.errors import InputError
from ppl_models.files import PathLike, is_netcdf


class Source(NamedTuple):
    """`name` is what messages call it, and `marks` are the user's codes for missing values."""

    name: str
    dataset: xr.Dataset
    marks: Sequence[str] = ()


def is_gridded(source: object) -> bool:
    return is_netcdf(source) or isinstance(source, xr.Dataset | xr.DataArray)


def several(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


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
                sources.append(Source(f"the {role}", dataset, marks))
        yield sources


@contextmanager
def reading(name: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError, IndexError) as error:
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise InputError(
            f"Cannot read {name} ({reason}). It may be cut off, or not netCDF. Copy or download it again."
        ) from None


def _open(given: PathLike) -> xr.Dataset:
    path = Path(given).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"There is no file at {given}. Check the path.")
    with reading(given):
        _require_whole(path)
        return xr.open_dataset(
            path, engine="netcdf4", cache=False, decode_coords="all", decode_timedelta=False
        )


def _require_whole(path: Path) -> None:
    """The netCDF library gives zeros for what a file in a classic format lacks; SciPy's reader objects."""
    with netCDF4.Dataset(path) as file:
        form = file.data_model
        if form == "NETCDF3_64BIT_DATA":
            if sum(own.size * own.dtype.itemsize for own in file.variables.values()) > path.stat().st_size:
                raise ValueError("it is shorter than its header says")
        elif form.startswith("NETCDF3"):
            try:
                xr.open_dataset(path, engine="scipy", decode_cf=False).close()
            except ValueError:
                raise ValueError("it is shorter than its header says") from None
