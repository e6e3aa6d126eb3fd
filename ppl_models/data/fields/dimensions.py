"""Which dimensions of a variable are its grid, and the labels of its frames along the others."""

import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import product

import numpy as np
import xarray as xr

from ppl_models.errors import InputError, listing

TIME = "time"

Key = tuple[tuple[str, str], ...]  # A frame's label along each dimension. Dates are along TIME.

# A table's latitude is no place on a rotated or a projected grid, so those are not other spellings of it.
_ALIASES = (("latitude", "lat"), ("longitude", "lon", "long"))
GRIDS = (("latitude", "longitude"), ("rlat", "rlon"), ("y", "x"))
_CF_MARKS = (
    "Y|degrees?_?(north|N)|(grid_)?latitude|projection_y_coordinate",
    "X|degrees?_?(east|E)|(grid_)?longitude|projection_x_coordinate",
)


def find_axis(name: str, among: Iterable[Hashable]) -> str | None:
    """`name` itself, or another spelling of it."""
    spellings = next((own for own in _ALIASES if name.lower() in own), (name.lower(),))
    found = [str(own) for own in among if str(own).lower() in spellings]
    return name if name in found else found[0] if len(found) == 1 else None


def grid_dims(array: xr.DataArray, names: Sequence[str] | None, source: str) -> tuple[str, str]:
    """Those of `names`; by default those that a name or CF marks as such, or the last two but dates."""
    pairs = [[find_axis(name, array.dims) for name in own] for own in ([names] if names else GRIDS)]
    for row, column in pairs if names else [*pairs, [_marked_axis(array, own) for own in _CF_MARKS]]:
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


def _marked_axis(array: xr.DataArray, pattern: str) -> str | None:
    def is_marked(dim: Hashable) -> bool:
        marks = (array[dim].attrs.get(key) for key in ("axis", "units", "standard_name"))
        return any(re.fullmatch(pattern, str(own)) for own in marks)

    return next(map(str, filter(is_marked, array.dims)), None)


def holds_dates(values: xr.DataArray) -> bool:
    return values.dtype.kind == "M" or (
        values.dtype == object and values.size > 0 and hasattr(values.to_numpy().flat[0], "calendar")
    )


def frame_keys(array: xr.DataArray, dims: Sequence[str]) -> list[Key]:
    """In the order of an array with those dimensions. A scalar date is a label too."""
    dated = [dim for dim in dims if holds_dates(array[dim])][-1:]
    axes = [[(TIME if dim in dated else dim, label) for label in labels(array[dim].values)] for dim in dims]
    scalars = sorted(str(name) for name, own in array.coords.items() if not own.ndim and holds_dates(own))
    if scalars and not dated:
        axes.append([(TIME, labels(array[scalars[-1]].values.reshape(1))[0])])
    return [tuple(sorted(key)) for key in product(*axes)]


def labels(values: np.ndarray) -> list[str]:
    """The same text for a date or a number, whatever its type. Dates sort in time."""
    if values.dtype.kind == "M":
        return np.datetime_as_string(values + np.timedelta64(500, "ms"), "s").tolist()
    if values.dtype.kind == "f":
        return [np.format_float_positional(value, trim="-") for value in values]
    return [value.isoformat() if hasattr(value, "calendar") else str(value) for value in values.tolist()]


def describe(key: Key) -> str:
    return ", ".join(f"{dim} {label.removesuffix('T00:00:00')}" for dim, label in key) or "the only frame"


class Matcher:
    """Finds which of some frames answers for a frame of other data."""

    def __init__(self, keys: Iterable[Key], what: str) -> None:
        self.what = what
        self.labels: dict[str, set[str]] = {}
        for key in keys:
            for dim, label in key:
                self.labels.setdefault(dim, set()).add(label)

    def __call__(self, key: Key) -> Key:
        given = dict(key)
        for dim, own in self.labels.items():
            if dim not in given and len(own) > 1:
                raise InputError(
                    f"{self.what} varies along {dim}, and the targets do not say which of its {len(own):,} "
                    f"values is meant. Give them a {dim}, or select one."
                )
        return tuple((dim, given.get(dim) or min(own)) for dim, own in self.labels.items())
