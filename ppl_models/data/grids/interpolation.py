"""The values of maps between their cells."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.layers import Layer

Corners = list[tuple[tuple[np.ndarray, ...], np.ndarray]]  # a cell's index for each place, and its weight

_CELLS_AT_ONCE = 2**22  # which take 32 MB


def corners_of(frames: np.ndarray, cells: np.ndarray) -> Corners:
    """The four cells around each place, which is in one of the `frames`, at a fractional row and column."""
    ends, part = (np.floor(cells).astype(int), np.ceil(cells).astype(int)), cells % 1
    return [
        (
            (frames, ends[up][:, 0], ends[right][:, 1]),
            np.abs(1 - up - part[:, 0]) * np.abs(1 - right - part[:, 1]),
        )
        for up, right in product((0, 1), repeat=2)
    ]


def interpolated(maps: np.ndarray, corners: Corners) -> np.ndarray:
    """Places × channels, from the corners that have a value, which at a coast is not all."""
    values = np.array([maps[cells] for cells, _ in corners])
    weights = np.array([weight for _, weight in corners])[..., None] * ~np.isnan(values)
    total = weights.sum(axis=0)
    return np.sum(weights * np.nan_to_num(values), axis=0) / np.where(total > 0, total, np.nan)


def is_within(layer: Layer, points: np.ndarray) -> np.ndarray:
    """Which points lie less than a cell beyond a layer's edge."""
    cells, box = layer.lattice.cells(points).round(3), layer.lattice.joined(layer.box(layer.lattice))
    return np.all((cells > [side.start - 1 for side in box]) & (cells < [side.stop for side in box]), axis=1)


def at_places(
    layer: Layer,
    keys: Sequence[Key],
    frames: np.ndarray,
    points: np.ndarray,
    real_values: Sequence[float],
    *,
    nearest: bool = False,
) -> np.ndarray:
    """A layer at some points, each in the frame that `frames` picks from `keys`. Past its edge it is NaN."""
    lattice, values = layer.lattice, np.full(len(points), np.nan)
    if not len(rows := np.flatnonzero(is_within(layer, points))):
        return values
    cells, rows = (
        lattice.cells(points).round(0 if nearest else 3),
        rows[np.argsort(frames[rows], kind="stable")],
    )
    box = Box.holding(cells[rows])
    starts = range(0, len(keys), size := max(_CELLS_AT_ONCE // box.size, 1))
    for start, some in zip(starts, np.split(rows, np.searchsorted(frames[rows], starts[1:])), strict=True):
        maps = layer.read(keys[start : start + size], box, lattice)
        refuse_codes(maps, layer.title, real_values)  # An average would disguise them.
        corners = corners_of(frames[some] - start, cells[some] - [side.start for side in box])
        values[some] = interpolated(maps[..., None], corners)[:, 0]
    return values
