"""The values of maps between their cells."""

from collections.abc import Sequence
from itertools import product

import numpy as np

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


def at_places(
    layer: Layer, keys: Sequence[Key], frames: np.ndarray, points: np.ndarray, *, nearest: bool = False
) -> np.ndarray:
    """A layer at some points, each in the frame that `frames` picks from `keys`. Past its edge it is NaN."""
    lattice, values = layer.lattice, np.full(len(points), np.nan)
    cells, known = lattice.cells(points).round(0 if nearest else 3), lattice.joined(layer.box(lattice))
    is_near = np.all(
        [(side.start - 1 < at) & (at < side.stop) for side, at in zip(known, cells.T, strict=True)], 0
    )
    if not len(rows := np.flatnonzero(is_near & (frames >= 0))):
        return values
    box, rows = Box.holding(cells[rows]), rows[np.argsort(frames[rows], kind="stable")]
    starts = range(0, len(keys), size := max(_CELLS_AT_ONCE // box.size, 1))
    for start, some in zip(starts, np.split(rows, np.searchsorted(frames[rows], starts[1:])), strict=True):
        corners = corners_of(frames[some] - start, cells[some] - [side.start for side in box])
        values[some] = interpolated(layer.read(keys[start : start + size], box, lattice)[..., None], corners)[
            :, 0
        ]
    return values
