"""The dimensions and coordinates of the field that is wanted, which a prediction takes over unchanged."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from ppl_models.data.grids.dimensions import find_axis
from ppl_models.data.grids.encoding import FieldEncoding
from ppl_models.data.grids.layers import Layer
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
    def of(cls, sources: Sequence[Source], encoding: FieldEncoding) -> Self:
        """That of a target; else of the first file's fullest variable; else of its bare coordinates."""
        names, first = encoding.lattice.names, sources[0].dataset
        gridded = [
            own for own in first.data_vars.values() if all(find_axis(name, own.dims) for name in names)
        ]
        fullest = [str(own.name) for own in sorted(gridded, key=lambda own: -own.ndim)]
        found = [name for name in encoding.names if any(name in own.dataset for own in sources)] or fullest
        if not found:
            if not all(find_axis(name, first.dims) for name in names):
                raise InputError(
                    f"{sources[0].name} has the dimensions {listing(first.dims)}, and no grid of "
                    f"{listing(names)} as in training. Rename them."
                )
            sizes = {dim: len(own) for dim, own in first.indexes.items()}
            blank = xr.Variable(list(sizes), np.broadcast_to(np.float32(np.nan), list(sizes.values())))
            found, sources = (
                encoding.names,
                [Source(sources[0].name, first.assign({encoding.names[0]: blank}))],
            )
        layer = Layer.require(found[0], sources, names, "target", encoding.lattice.middle)
        array, dims = layer.parts[0].array, layer.parts[0].frame_dims
        holders = [own.dataset for own in sources if found[0] in own.dataset][: len(layer.parts)]
        coords = [_coordinates(part.array, holder) for part, holder in zip(layer.parts, holders, strict=True)]
        try:
            joined = (
                coords[0]
                if len(coords) == 1
                else xr.concat(coords, dims[0], coords="minimal", compat="override", join="exact")
            )
        except (ValueError, IndexError):
            raise InputError(
                f"The files that hold {found[0]!r} do not follow each other on one grid. Predict each alone."
            ) from None
        sizes = dict(array.sizes) | {
            dim: sum(own.array.sizes[dim] for own in layer.parts) for dim in dims[:1]
        }
        return cls(layer, joined, array.dims, tuple(sizes[dim] for dim in array.dims))

    def variable(self, values: np.ndarray, attributes: dict[str, Any], *outer: str) -> xr.Variable:
        """From any `outer` axes × frames × rising rows × rising columns."""
        part, sizes = self.layer.parts[0], dict(zip(self.dims, self.shape, strict=True))
        own = values
        for axis, order in zip((-2, -1), part.orders, strict=True):
            if (np.diff(order) != 1).any():
                own = (
                    np.flip(own, axis) if (np.diff(order) == -1).all() else own.take(np.argsort(order), axis)
                )
        dims = [*part.frame_dims, *part.grid]
        shaped = own.reshape(*own.shape[: len(outer)], *map(sizes.__getitem__, dims))
        mapping = {key: value for key, value in part.array.encoding.items() if key == "grid_mapping"}
        return xr.Variable([*outer, *dims], shaped, attributes, mapping).transpose(*outer, *self.dims)


def _coordinates(array: xr.DataArray, holder: xr.Dataset) -> xr.Dataset:
    bounds = [name for own in array.coords.values() if (name := own.encoding.get("bounds")) in holder.coords]
    coords = xr.Dataset(coords={name: holder.variables[name] for name in (*array.coords, *bounds)})
    coords = coords.compute().copy(deep=True)
    for own in coords.variables.values():
        kept = {key: own.encoding[key] for key in ("units", "calendar", "bounds") if key in own.encoding}
        if "units" in kept and np.dtype(own.encoding.get("dtype", "O")).kind in "if":
            kept["dtype"] = own.encoding["dtype"]
        own.encoding = kept | ({"_FillValue": None} if own.dtype.kind in "fM" else {})
    return coords
