"""Where to look at a function: at the data, between it and beyond it.

Distances are Euclidean after each continuous feature is divided by its sd. A probe is a training row with
its continuous cells moved, so categories and missing-value marks stay valid.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ppl_models.diagnostics.probes import PROBES_PER_REGION, REGIONS, Probes

_CANDIDATES = 2000  # for probes between rows; many, since most fall too near a row where the rows are dense
_MOST_CELLS = 1e6  # Of larger data, such as images, a sample of rows stands for all.
_MOST_ROWS = 2000  # for the parts that cost rows², or rows × candidates


@dataclass(frozen=True)
class Slice:
    """A straight line through two rows, which lie at positions 0 and 1."""

    x: np.ndarray
    position: np.ndarray
    ends: np.ndarray


class Geometry:
    """The shape of a set of training inputs. `continuous` marks the cells of `x` that may be moved.

    Columns of `x` past those of `continuous`, such as error bars, are carried along and add no distance.
    """

    def __init__(self, x: np.ndarray, continuous: np.ndarray) -> None:
        some = slice(None, None, math.ceil(x.size / _MOST_CELLS))
        x, features = x[some].astype(float), continuous.shape[1]
        continuous = np.pad(continuous[some], ((0, 0), (0, x.shape[1] - features)))
        self.x, first = np.unique(x, axis=0, return_index=True)
        distinct = np.array([len(np.unique(feature)) for feature in x.T])
        # A number with two values is nearly always a coded category; move it only if nothing else can move.
        graded = continuous & (distinct > 2)
        self.movable = (graded if graded.any() else continuous & (distinct > 1))[first]
        self.unit = np.where(continuous.any(axis=0) & (distinct > 1), x.std(axis=0), 1.0)
        self.unit[features:] = 1e12
        self.tree = KDTree(self.x / self.unit)

    @cached_property
    def spacing(self) -> float:
        """How far from every row a point must be to count as away from the data."""
        nearest = self.tree.query(self.tree.data[self._some_rows], k=2)[0][:, 1]
        return float(np.median(nearest)) / 2 * 0.999

    def probes(self, seed: int) -> Probes:
        rng = np.random.default_rng(seed)
        parts = [rng.permutation(self.x)[:PROBES_PER_REGION], self._between(rng), self._outside(rng)]
        return Probes(np.vstack(parts), np.repeat(REGIONS, [len(part) for part in parts]))

    def locate(self, x: np.ndarray) -> Probes:
        """Sort given points into regions: near a row, else inside the rows' convex hull, else outside."""
        hull = np.vstack([self.tree.data.T, np.ones(len(self.x))])
        region = np.full(len(x), "at_data")
        for index in np.flatnonzero(self._distance(x) > self.spacing):
            residual = scipy.optimize.nnls(hull, np.append(x[index] / self.unit, 1.0))[1]
            region[index] = "between" if residual < 1e-6 else "outside"
        return Probes(x, region)

    def widest_gap(self, points: int = 200) -> Slice | None:
        """The line across the longest edge of the rows' minimum spanning tree, in the movable features."""
        rows, free = self._some_rows, self.movable.any(axis=0)
        rows = rows[self.movable[rows][:, free].all(axis=1)]
        if not free.any() or len(rows) < 2:
            return None
        scaled = self.tree.data[rows][:, free]
        edges = minimum_spanning_tree(cdist(scaled, scaled) + 1e-6).toarray()
        start, end = rows[np.sort(np.unravel_index(edges.argmax(), edges.shape))]
        step = (self.x[end] - self.x[start]) * free
        length = np.linalg.norm(step / self.unit)
        if length == 0:
            return None
        along = (scaled - self.tree.data[start, free]) @ (step / self.unit)[free] / length**2
        low, high = (along.min(), along.max()) if free.sum() <= 2 else (-0.25, 1.25)
        position = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), points)
        ends = np.array([self.x[start], self.x[start] + step])
        return Slice(self.x[start] + position[:, None] * step, position, ends)

    @cached_property
    def _some_rows(self) -> np.ndarray:
        return np.linspace(0, len(self.x) - 1, min(len(self.x), _MOST_ROWS)).astype(int)

    def _distance(self, x: np.ndarray) -> np.ndarray:
        return self.tree.query(x / self.unit)[0]

    def _between(self, rng: np.random.Generator) -> np.ndarray:
        """Points on segments that join two rows, and that are not close to any row."""
        start, end = rng.integers(len(self.x), size=(2, _CANDIDATES))
        step = (self.x[end] - self.x[start]) * (self.movable[start] & self.movable[end])
        candidates = self.x[start] + rng.uniform(0.1, 0.9, (_CANDIDATES, 1)) * step
        return candidates[self._distance(candidates) > self.spacing][:PROBES_PER_REGION]

    def _outside(self, rng: np.random.Generator) -> np.ndarray:
        """Points 0.25 to 1.5 sds past the row that reaches furthest in a random direction."""
        if not self.movable.any():
            return self.x[:0]
        direction = rng.normal(size=(PROBES_PER_REGION, self.x.shape[1])) * self.movable.any(axis=0)
        direction /= np.linalg.norm(direction, axis=1, keepdims=True)
        furthest = (self.tree.data @ direction.T).argmax(axis=0)
        step = rng.uniform(0.25, 1.5, (PROBES_PER_REGION, 1)) * direction * self.unit * self.movable[furthest]
        return (self.x[furthest] + step)[step.any(axis=1)]
