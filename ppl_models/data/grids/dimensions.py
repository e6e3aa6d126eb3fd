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
    spellings = next((own for own in _ALIASES if name.lower() in own), (name.lower(),))
    found = [str(own) for own in among if str(own).lower() in spellings]
    return name if name in found else found[0] if len(found) == 1 else None


def grid_dims(array: xr.DataArray, names: Sequence[str] | None, source: str) -> tuple[str, str]:
    """Those of `names`; by default those that a name or CF marks as such, or the last two but dates."""
    pairs = [[find_axis(name, array.dims) for name in own] for own in ([names] if names else GRIDS)]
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
    """Or any other angle that comes round after 360 degrees."""
    is_named = str(axis.name).lower() in (*_ALIASES[1], "rlon")
    return is_named or axis.name in axis.cf.coordinates.get("longitude", ())


def curvilinear_coordinates(array: xr.DataArray, grid: Sequence[str]) -> list[xr.DataArray]:
    """The latitude and the longitude of each cell, if the variable has them as maps."""
    maps = {str(name): own for name, own in array.coords.items() if set(grid) <= set(own.dims)}
    found = []
    for (_, role), pattern in zip(_CF_ROLES, ("lat", "lon"), strict=True):
        names = [*array.cf.coordinates.get(role, ()), *(name for name in maps if pattern in name.lower())]
        found += [maps[name] for name in names if name in maps][:1]
    return [own.isel(dict.fromkeys(set(own.dims) - set(grid), 0)) for own in found] if len(found) == 2 else []


def holds_dates(values: xr.DataArray) -> bool:
    return values.dtype.kind == "M" or (
        values.dtype == object and values.size > 0 and hasattr(values.to_numpy().flat[0], "calendar")
    )


def time_of(array: xr.DataArray, dims: Sequence[str]) -> xr.DataArray | None:
    """The dates that frames along `dims` are of: for a forecast, when it is valid and not when it began."""
    dated = [own for own in array.coords.values() if set(own.dims) <= set(dims) and holds_dates(own)]

    def rank(own: xr.DataArray) -> tuple:
        is_valid = own.name == "valid_time" or own.attrs.get("standard_name") == "time"
        return (
            is_valid and own.size >= max(other.size for other in dated),
            own.name in dims,
            own.ndim,
            str(own.name),
        )

    return max(dated, key=rank, default=None)


def frame_keys(array: xr.DataArray, dims: Sequence[str]) -> list[Key]:
    """In the order of an array with those dimensions. A date is a label in place of its dimension's."""
    time, sizes = time_of(array, dims), {dim: array.sizes[dim] for dim in dims}
    along: dict[str, xr.DataArray] = {dim: array[dim] for dim in dims}
    if time is not None:
        dated = [
            dim for dim in time.dims if holds_dates(array[dim]) or dim not in array.coords or dim == TIME
        ]
        along = {dim: own for dim, own in along.items() if dim not in dated[:1]} | {TIME: time}
    columns = [
        xr.Variable(own.dims, np.reshape(labels(own.to_numpy().ravel()), own.shape))
        .set_dims(sizes)
        .to_numpy()
        .ravel()
        .tolist()
        for _, own in sorted(along.items())
    ]
    return (
        [tuple(zip(sorted(along), own, strict=True)) for own in zip(*columns, strict=True)] if along else [()]
    )


def in_time(label: str) -> tuple[float, str]:
    """To sort the labels of `TIME` by, which may be numbers."""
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
        shared = tuple(own for own in key if own[0] in self.labels)
        if (dims := tuple(dim for dim, _ in shared)) not in self._groups:
            self._groups[dims] = defaultdict(list)
            for own in self.keys:
                self._groups[dims][tuple(pair for pair in own if pair[0] in dims)].append(own)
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
