"""One pass over the training frames, a few at a time, for all that scaling and the background need."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer

_CELLS_AT_ONCE, _MOST_SAMPLED = 2**22, 2**20  # 32 MB and 8 MB of values, however large the files are
_FEWEST_FOR_A_MEAN = 30  # With fewer frames, a cell's mean gives each of them away.
_FEWEST_FOR_A_COAST = 8  # With fewer frames, a cell that never has a value may only have been under cloud.
_TRACE = 1e-3  # of the root mean square; less counts as dry, since files may have no exact zeros
_LEAST_DRY_SHARE = 0.05  # A smaller share of zeros may be a smooth field that touches zero by chance.


@dataclass(frozen=True)
class Survey:
    """`count` and `total` are for each cell, `filled` for each frame, and `sample` is evenly thinned.

    `ends` are the least and greatest values anywhere, since the network also sees cells that are not kept.
    """

    layer: Layer
    count: np.ndarray
    total: np.ndarray
    filled: np.ndarray
    sample: np.ndarray
    low: float
    high: float
    digest: int
    ends: np.ndarray

    @classmethod
    def of(cls, layer: Layer, keys: Sequence[Key], box: Box, lattice: Lattice, kept: np.ndarray) -> "Survey":
        """Survey the frames `keys` of a layer. Only the cells that are `kept` count."""
        count, total, filled, samples, digest = np.zeros(box.shape, int), np.zeros(box.shape), [], [], 0
        low, high, size = np.inf, -np.inf, max(_CELLS_AT_ONCE // box.size, 1)
        rng, share = np.random.default_rng(0), _MOST_SAMPLED / (len(keys) * box.size)
        ends = np.full(2, np.nan)
        for start in range(0, len(keys), size):
            values = layer.read(keys[start : start + size], box, lattice)
            ends[0] = np.fmin.reduce(values, None, initial=ends[0])
            ends[1] = np.fmax.reduce(values, None, initial=ends[1])
            live = ~np.isnan(values) & kept
            count += live.sum(axis=0)
            total += values.sum(axis=0, where=live)
            filled.append(live.any(axis=(1, 2)))
            data = values[live]
            low, high, digest = data.min(initial=low), data.max(initial=high), zlib.crc32(data.data, digest)
            most = int(max(share * values.size, 64))
            samples.append(data if len(data) <= most else rng.choice(data, most))
        sample = np.concatenate(samples)
        return cls(layer, count, total, np.concatenate(filled), sample, low, high, digest, ends)

    @property
    def is_flat(self) -> bool:
        return is_constant(np.append(self.sample, [self.low, self.high]))

    @property
    def trace(self) -> float:
        """The greatest amount of rain that counts as none."""
        return max(self.layer.quantum / 2, _TRACE * float(np.sqrt(np.mean(self.sample**2))))

    @property
    def looks_like_rain(self) -> bool:
        dry = np.mean(np.abs(self.sample) <= self.trace)
        return bool(self.low >= -2 * self.trace and _LEAST_DRY_SHARE < dry < 1)

    @property
    def has_stray_negatives(self) -> bool:
        """Whether it would look like rain but for a few values."""
        dry, negative = np.mean(np.abs(self.sample) <= self.trace), np.mean(self.sample < -2 * self.trace)
        return bool(not self.looks_like_rain and 4 * _LEAST_DRY_SHARE < dry < 1 and negative < 0.01)

    def refuse_codes(self, real: Sequence[float], known: Sequence[float] = ()) -> None:
        if self.count.any():
            extremes = np.setdiff1d([self.low, self.high, *self.ends], self.sample)
            refuse_codes(np.append(self.sample, extremes), self.layer.title, real, known)

    @property
    def rounding(self) -> float:
        """The sd of rounding to the usual gap between values."""
        gaps = np.diff(np.unique(self.sample))
        return float(np.median(gaps)) / np.sqrt(12) if len(gaps) > 20 else 0.0

    def variable(self, *, standardize: bool, is_rain: bool = False, **more: Any) -> Variable:
        centre, scale = self.sample.mean(), 1.0 if self.is_flat else self.sample.std()
        if is_rain:
            centre, scale = 0.0, np.sqrt(np.mean(self.sample**2))
        attributes = self.layer.parts[0].array.attrs
        return Variable(
            name=self.layer.name,
            units=self.layer.units,
            about={key: str(attributes[key]) for key in ("long_name", "standard_name") if key in attributes},
            centre=centre if standardize else 0.0,
            scale=(scale or self.high - self.low) if standardize else 1.0,
            low=self.low,
            high=self.low if self.is_flat else self.high,
            trace=self.trace if is_rain else None,
            **more,
        )

    def usual(self) -> np.ndarray | None:
        """Each cell's mean, or that of the nearest cell with enough values. None if most have too few."""
        enough = self.count >= _FEWEST_FOR_A_MEAN
        if enough.sum() < 0.5 * np.count_nonzero(self.count):
            return None
        nearest = scipy.ndimage.distance_transform_edt(~enough, return_distances=False, return_indices=True)
        return (self.total / np.maximum(self.count, 1))[tuple(nearest)]

    def domain(self) -> np.ndarray:
        """All but the cells that never had a value and that open onto the edge, as the sea does."""
        ever = self.count > 0
        is_solid = scipy.ndimage.binary_erosion(ever).sum() > 0.25 * ever.sum()
        if self.filled.sum() < _FEWEST_FOR_A_COAST or not is_solid:
            return np.ones_like(ever)
        return scipy.ndimage.binary_fill_holes(ever)
