"""The grid and the frames of a map that is made from stations."""

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.grids.dimensions import TIME, find_axis
from ppl_models.data.grids.template import Template
from ppl_models.data.io.netcdf import Source
from ppl_models.data.series.encoding import Name, Rows, SeriesEncoding
from ppl_models.data.stations.columns import MIDNIGHT, Completer, StationColumns
from ppl_models.errors import InputError, listing

_CELLS_TO_A_GAP, _MOST_CELLS = 3, 200  # in a map that was given no grid, and along each of its sides
_CF_AXES = {"latitude": ("degrees_north", "Y"), "longitude": ("degrees_east", "X")}


def map_template(
    maps: list[Source], completer: Completer, encoding: SeriesEncoding, context: Rows | None
) -> Template:
    """The grid is that of the `maps`, or else of a static input, or else an even one over the stations.

    If it has no frames, it takes those of the context.
    """
    columns = completer.columns
    static = [
        source
        for source in completer.given
        if any(find_axis(name, source.dataset.data_vars) for name in columns.bends)
    ]
    sources = maps or [*static, *completer.stored, _even_grid(columns, encoding)][:1]
    template = Template.of(sources, encoding.target.names, columns.grid_axes, columns.middle)
    dims = [TIME] if columns.is_dated else list(columns.frames)
    is_static = any(
        grid.is_static and find_axis(grid.variable, [template.layer.name]) for grid in columns.grids
    )
    if not dims or (maps and not is_static and set(dims) <= set(template.layer.match.labels)):
        return template
    labels = [name for name, *_ in frame_names(completer, context)]
    if not labels or dims[1:]:
        raise InputError(
            f"The map has no dimension {listing(dims)}, and so no frames. Give it one"
            + (", or give stations as the context." if not dims[1:] else " for each.")
        )
    if columns.is_dated:
        return template.at_times(np.array(labels, "datetime64[s]"))
    is_number = pd.to_numeric(pd.Index(labels), errors="coerce").notna().all()
    return template.at_times(np.sort(pd.to_numeric(labels)) if is_number else np.array(labels), dims[0])


def frame_names(completer: Completer, context: Rows | None) -> list[Name]:
    """Those of the context's stations, or else of its fields."""
    if context and context.members:
        return list(context.members)
    dims = [TIME] if completer.columns.is_dated else completer.columns.frames
    varying = [
        one for grid in completer.columns.grids if not grid.is_static for one in completer.layers[grid.name]
    ]
    keys = [dict(key) for layer in varying for key in layer.frames]
    return sorted(
        {tuple(key[dim].removesuffix(MIDNIGHT) for dim in dims) for key in keys if set(dims) <= set(key)}
    )


def frame_labels(template: Template, columns: StationColumns) -> pd.DataFrame:
    """A row for each frame, with the columns that would name it in a table."""
    labels = pd.DataFrame(
        [dict(key) for key in template.layer.frames], index=range(len(template.layer.frames))
    )
    if not columns.is_dated:
        return labels[list(columns.frames)]
    return pd.DataFrame({columns.frames[0]: labels[TIME].str.removesuffix(MIDNIGHT)})


def _even_grid(columns: StationColumns, encoding: SeriesEncoding) -> Source:
    coordinates, axes = {axis.name: axis for axis in encoding.coordinates}, {}
    for column, name, gap in zip(columns.axes, columns.grid_axes, columns.gap, strict=True):
        low, high = coordinates[column].low - gap, coordinates[column].high + gap
        step = float(f"{max(gap / _CELLS_TO_A_GAP, (high - low) / _MOST_CELLS):.1g}")
        values, about = step * np.arange(low // step, high // step + 2), {}
        if standard := find_axis(name, _CF_AXES):
            about = dict(zip(("units", "axis"), _CF_AXES[standard], strict=True), standard_name=standard)
            values = values[np.abs(values) <= 90] if standard == "latitude" else values
        axes[name] = name, values, about
    return Source("an even grid", xr.Dataset(coords=axes))
