"""What a static map, such as the elevation, says of the land around a place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.lattice import Lattice
from ppl_models.data.grids.layers import Layer

TERRAIN = ("nearby", "further off", "flat nearby", "flat further off", "first slope", "second slope")

_WIDTHS = (0.6, 2.0)  # times the gap between stations, as chosen on temperatures in Morocco and Iberia
_FLAT = 0.2  # of the height at which `compressed` bends, so about 20 m, which finds the sea


def compressed(values: np.ndarray, bend: float) -> np.ndarray:
    """The first hundred metres tell the coast from the interior, and matter as much as the next thousand."""
    return np.arcsinh(values / bend)


@dataclass(frozen=True)
class Terrain:
    """A map for each name in `TERRAIN`. Each of their cells is a `block` of the lattice's."""

    maps: np.ndarray
    lattice: Lattice
    block: np.ndarray

    @classmethod
    def of(cls, layer: Layer, bend: float, gap: tuple[float, float], real_values: Sequence[float]) -> Self:
        """A gap in the map counts as the sea."""
        lattice = layer.lattice
        heights = layer.read(list(layer.frames), layer.box(lattice), lattice)[0]
        refuse_codes(heights, layer.title, real_values)
        heights = np.nan_to_num(heights, copy=False)
        widths = np.outer(_WIDTHS, np.divide(gap, lattice.step))
        block = np.maximum(widths[0] // 2, 1).astype(int)
        heights = np.pad(heights, [(0, extra) for extra in -np.array(heights.shape) % block], mode="edge")

        def blurred(values: np.ndarray, width: np.ndarray, order: int | tuple[int, int] = 0) -> np.ndarray:
            means = values.reshape(len(values) // block[0], block[0], -1, block[1]).mean(axis=(1, 3))
            return scipy.ndimage.gaussian_filter(means, np.maximum(width / block, 0.5), order, mode="nearest")

        levels = compressed(heights, bend), np.abs(heights) < _FLAT * bend
        maps = [blurred(values, width) for values in levels for width in widths]
        slopes = zip(((1, 0), (0, 1)), widths[0] / block, strict=True)
        maps += [blurred(heights, widths[0], order) * width / bend for order, width in slopes]
        return cls(np.array(maps), lattice, block)

    def at(self, points: np.ndarray) -> np.ndarray:
        """Points × maps, which are NaN further off the map than its blur is wide."""
        cells = (self.lattice.cells(points) + 0.5) / self.block - 0.5
        is_near = np.all((cells > -4) & (cells < np.add(self.maps.shape[1:], 3)), axis=1)
        values = np.full((len(points), len(self.maps)), np.nan)
        for index, one in enumerate(self.maps):
            values[is_near, index] = scipy.ndimage.map_coordinates(
                one, cells[is_near].T, order=1, mode="nearest"
            )
        return values
