"""The dimensions and coordinates of the field to predict, which a prediction takes over unchanged."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.grids.dimensions import TIME, find_axis, holds_dates, time_of
from ppl_models.data.grids.layers import Layer
from ppl_models.data.io.conventions import decoded
from ppl_models.data.io.netcdf import Source
from ppl_models.errors import InputError, listing


@dataclass(frozen=True)
class Template:
    """`layer` has the grid and the frames, whatever its values. `dims` are in the user's order."""

    layer: Layer
    coords: xr.Dataset
    dims: tuple[Hashable, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(
        cls, sources: Sequence[Source], targets: Sequence[str], names: Sequence[str], middle: float | None
    ) -> Self:
        """Copy a target, or else the first file's variable with most dimensions, or its coordinates.

        `names` are those of the grid's axes, and any longitudes are taken near the `middle`.
        """
        first = sources[0].dataset
        gridded = [v for v in first.data_vars.values() if all(find_axis(name, v.dims) for name in names)]
        fullest = [str(array.name) for array in sorted(gridded, key=lambda array: -array.ndim)]
        found = [name for name in targets if any(name in file.dataset for file in sources)] or fullest
        if not found:
            if not all(find_axis(name, first.dims) for name in names):
                raise InputError(
                    f"{sources[0].name} has the dimensions {listing(first.dims)}, and no grid of "
                    f"{listing(names)} as in training. Rename them."
                )
            sizes = {dim: len(index) for dim, index in first.indexes.items()}
            blank = xr.Variable(list(sizes), np.broadcast_to(np.float32(np.nan), list(sizes.values())))
            found = list(targets)
            sources = [Source(sources[0].name, decoded(first.assign({found[0]: blank})))]
        layer = Layer.require(found[0], sources, names, "target", middle)
        array, dims = layer.parts[0].array, layer.parts[0].frame_dims
        holders = [file.dataset for file in sources if found[0] in file.dataset][: len(layer.parts)]
        coords = [_coordinates(part.array, holder) for part, holder in zip(layer.parts, holders, strict=True)]
        joined = coords[0]
        try:
            if len(coords) > 1:
                joined = xr.concat(coords, dims[0], coords="minimal", compat="override", join="exact")
        except (ValueError, IndexError):
            raise InputError(
                f"The files that hold {found[0]!r} do not follow each other on one grid. Predict each alone."
            ) from None
        lengths = {dim: sum(part.array.sizes[dim] for part in layer.parts) for dim in dims[:1]}
        sizes = dict(array.sizes) | lengths
        return cls(layer, joined, array.dims, tuple(sizes[dim] for dim in array.dims))

    def at_times(self, times: np.ndarray, called: str = TIME) -> Self:
        """The same grid, with frames at these times in place of any that it has."""
        part = self.layer.parts[0]
        time = time_of(part.array, part.frame_dims)
        dated = () if time is None else time.dims
        name, about = (called, {}) if time is None else (str(time.name), time.attrs)
        dims = [name, *(dim for dim in self.dims if dim not in (*dated, name))]
        coords = self.coords.drop_dims([*dated, name], errors="ignore")
        coords = coords.drop_vars([key for key in coords.coords if holds_dates(coords[key])])
        shape = len(times), *(part.array.sizes[dim] for dim in dims[1:])
        blank = xr.Variable(dims, np.broadcast_to(np.float32(np.nan), shape), None, part.array.encoding)
        dataset = coords.assign_coords({name: (name, times, about)}).assign({self.layer.name: blank})
        return self.of([Source(part.source, dataset)], [self.layer.name], part.grid, part.middle)

    @property
    def rows(self) -> pd.DataFrame:
        """The coordinates of each cell, in the user's order."""
        cells = xr.Variable(self.dims, np.zeros(self.shape, bool))
        field = self.coords.assign({"": cells}).reset_coords(drop=True)
        return field.to_dataframe(list(self.dims)).reset_index().drop(columns="")

    def variable(self, values: np.ndarray, attributes: dict[str, Any], *outer: str) -> xr.Variable:
        """Lay out an array of `outer` axes × frames × rising rows × rising columns as the user's is."""
        part, sizes = self.layer.parts[0], dict(zip(self.dims, self.shape, strict=True))
        for axis, order in zip((-2, -1), part.orders, strict=True):
            if (np.diff(order) != 1).any():
                is_falling = (np.diff(order) == -1).all()
                values = np.flip(values, axis) if is_falling else values.take(np.argsort(order), axis)
        dims = [*part.frame_dims, *part.grid]
        shaped = values.reshape(*values.shape[: len(outer)], *map(sizes.__getitem__, dims))
        mapping = {key: value for key, value in part.array.encoding.items() if key == "grid_mapping"}
        return xr.Variable([*outer, *dims], shaped, attributes, mapping).transpose(*outer, *self.dims)


def _coordinates(array: xr.DataArray, holder: xr.Dataset) -> xr.Dataset:
    bounds = [name for c in array.coords.values() if (name := c.encoding.get("bounds")) in holder.coords]
    coords = xr.Dataset(coords={name: holder.variables[name] for name in (*array.coords, *bounds)})
    coords = coords.compute().copy(deep=True)
    for coord in coords.variables.values():
        kept = {key: coord.encoding[key] for key in ("units", "calendar", "bounds") if key in coord.encoding}
        if "units" in kept and np.dtype(coord.encoding.get("dtype", "O")).kind in "if":
            kept["dtype"] = coord.encoding["dtype"]
        coord.encoding = kept | ({"_FillValue": None} if coord.dtype.kind in "fM" else {})
    return coords
