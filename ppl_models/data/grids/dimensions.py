"""Which dimensions of a variable are its grid, and the labels of its frames along the others."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import cf_xarray  # noqa: F401  It adds `cf`.
import numpy as np
import xarray as xr

from ppl_models.errors import InputError, listing

TIME = "time"

Key = tuple[tuple[str, str], ...]  # A frame's label along each dimension. Dates are along TIME.

# A table's latitude is no place on a rotated or a projected grid, so those are not other spellings of it.
_ALIASES = (
    ("latitude", "lat"),
    ("longitude", "lon", "long"),
    ("elevation", "elev", "altitude", "alt", "surface_altitude", "orography", "orog"),
)
_CF_ROLES = (("Y", "latitude"), ("X", "longitude"))
GRIDS = (("latitude", "longitude"), ("rlat", "rlon"), ("y", "x"))


def find_axis(name: str, among: Iterable[Hashable]) -> str | None:
    """`name` itself, or another spelling of it."""
    spellings = next((group for group in _ALIASES if name.lower() in group), (name.lower(),))
    found = [str(other) for other in among if str(other).lower() in spellings]
    return name if name in found else found[0] if len(found) == 1 else None


def grid_dims(array: xr.DataArray, names: Sequence[str] | None, source: str) -> tuple[str, str]:
    """The grid's two dimensions: `names`, or those that a name or CF marks, or the last two but dates."""
    pairs = [[find_axis(name, array.dims) for name in pair] for pair in ([names] if names else GRIDS)]
    for row, column in pairs if names else [*pairs, _marked_axes(array)]:
        if row and column and row != column:
            return row, column
    spatial = [str(dim) for dim in array.dims if not holds_dates(array[dim])]
    if names or len(spatial) < 2:
        raise InputError(
            f"{array.name!r} in {source} has the dimensions {listing(array.dims) or 'of a scalar'}, and so "
            f"lies on no grid of {listing(names) if names else 'two axes'}. Rename them, or name the grid's "
            "axes with --coords when you fit."
        )
    return spatial[-2], spatial[-1]


def _marked_axes(array: xr.DataArray) -> list[str | None]:
    marked = [[*array.cf.axes.get(axis, ()), *array.cf.coordinates.get(role, ())] for axis, role in _CF_ROLES]
    return [next((name for name in names if name in array.dims), None) for names in marked]


def is_longitude(axis: xr.DataArray) -> bool:
    """Whether an axis is a longitude, perhaps a rotated one, and so comes round after 360 degrees."""
    is_named = str(axis.name).lower() in (*_ALIASES[1], "rlon")
    return is_named or axis.name in axis.cf.coordinates.get("longitude", ())


def curvilinear_coordinates(array: xr.DataArray, grid: Sequence[str]) -> list[xr.DataArray]:
    """The latitude and the longitude of each cell, if the variable has them as maps."""
    maps = {str(name): coord for name, coord in array.coords.items() if set(grid) <= set(coord.dims)}
    found = []
    for (_, role), pattern in zip(_CF_ROLES, ("lat", "lon"), strict=True):
        names = [*array.cf.coordinates.get(role, ()), *(name for name in maps if pattern in name.lower())]
        found += [maps[name] for name in names if name in maps][:1]
    return [m.isel(dict.fromkeys(set(m.dims) - set(grid), 0)) for m in found] if len(found) == 2 else []


def holds_dates(values: xr.DataArray) -> bool:
    is_cftime = values.dtype == object and values.size > 0 and hasattr(values.to_numpy().flat[0], "calendar")
    return values.dtype.kind == "M" or is_cftime


def time_of(array: xr.DataArray, dims: Sequence[str]) -> xr.DataArray | None:
    """The dates that frames along `dims` are of: for a forecast, when it is valid and not when it began."""
    dated = [coord for coord in array.coords.values() if set(coord.dims) <= set(dims) and holds_dates(coord)]

    def rank(coord: xr.DataArray) -> tuple:
        is_valid = coord.name == "valid_time" or coord.attrs.get("standard_name") == "time"
        is_complete = coord.size >= max(other.size for other in dated)
        return is_valid and is_complete, coord.name in dims, coord.ndim, str(coord.name)

    return max(dated, key=rank, default=None)


def frame_keys(array: xr.DataArray, dims: Sequence[str]) -> list[Key]:
    """Each frame's key, in the order of an array with those dimensions. Dates replace other labels."""
    along = {dim: array[dim] for dim in dims}
    if (time := time_of(array, dims)) is not None:
        dated = [d for d in time.dims if holds_dates(array[d]) or d not in array.coords or d == TIME]
        along = {dim: coord for dim, coord in along.items() if dim not in dated[:1]} | {TIME: time}
    sizes, columns = {dim: array.sizes[dim] for dim in dims}, []
    for name, coord in sorted(along.items()):
        text = xr.Variable(coord.dims, np.reshape(labels(coord.to_numpy().ravel()), coord.shape))
        columns.append([(name, label) for label in text.set_dims(sizes).to_numpy().ravel().tolist()])
    return list(zip(*columns, strict=True)) if along else [()]


def in_time(label: str) -> tuple[float, str]:
    """The key by which to sort the labels of `TIME`, which may be numbers."""
    return (0.0, label) if not re.fullmatch(r"-?[\d.]+", label) else (float(label), "")


def labels(values: np.ndarray) -> list[str]:
    """The same text for a date or a number, whatever its type. Dates sort in time."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values + np.timedelta64(500, "ms"), "s").tolist()
    if values.dtype.kind == "m":  # as a forecast's steps are stored
        values = values / np.timedelta64(1, "h")
    if values.dtype.kind == "f":
        return [np.format_float_positional(value, trim="-") for value in values]
    return [value.isoformat() if hasattr(value, "calendar") else str(value) for value in values.tolist()]


def describe(key: Key) -> str:
    return ", ".join(f"{dim} {label.removesuffix('T00:00:00')}" for dim, label in key) or "the only frame"


class Matcher:
    """Finds which of some frames answers for a frame of other data."""

    def __init__(self, keys: Iterable[Key], what: str) -> None:
        self.keys, self.what = list(keys), what
        self.labels: dict[str, set[str]] = {}
        self._groups: dict[tuple[str, ...], dict[Key, list[Key]]] = {}
        for key in self.keys:
            for dim, label in key:
                self.labels.setdefault(dim, set()).add(label)

    def __call__(self, key: Key) -> Key | None:
        """The one frame that agrees with `key` along all the dimensions that both have."""
        shared = tuple(pair for pair in key if pair[0] in self.labels)
        if (dims := tuple(dim for dim, _ in shared)) not in self._groups:
            self._groups[dims] = defaultdict(list)
            for frame in self.keys:
                self._groups[dims][tuple(pair for pair in frame if pair[0] in dims)].append(frame)
        if shared not in self._groups[dims]:
            return None
        first, *others = self._groups[dims][shared]
        if others:
            dim = next(one[0] for one, other in zip(first, others[0], strict=True) if one != other)
            raise InputError(
                f"{self.what} varies along {dim}, and the targets do not say which of its "
                f"{len(self.labels[dim]):,} values is meant. Give them a {dim}, or select one."
            )
        return first
