"""The likelihood that the targets of series call for, and the warps that go with it.

Each is judged on how values differ from their nearest neighbours, which leaves out most of the curve.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
from scipy.spatial import KDTree

from ppl_models.data.columns.cells import is_missing
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.supports import have_zeros, may_be_counts, require_a_hurdle
from ppl_models.data.columns.targets import Classes, Numbers, learn_classes, learn_target
from ppl_models.data.columns.warps import UNBOUNDED, Warp, bending_warps, bounding_warps, bounds_of
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.settings import DataSettings

_FEWEST_WARPED = 5  # distinct values, to show a target's shape
_MOST_PAIRS, _DISTANCES = 8000, 8  # The pairs are sorted into so many groups, each with a scale of its own.
_DF = 4  # of the Student-t that stands for heavy tails
# Nats for each value that a bend, and heavy tails, must gain. Series that differ in their spread alone, which
# a network learns anyway, give up to about that much.
_BEND_COST, _TAILS_COST = 0.02, 0.06
_LEAST_EVIDENCE = 8.0  # nats in all, for either
_SMALL_COUNT = 20  # Unless a quarter of the counts are below it, a warp describes them as well.
_LEAST_DISPERSION = 0.6  # times the Poisson variance. Whole numbers that vary less are rounded measurements.


class Pairs(NamedTuple):
    """Rows, the nearest row to each in its series, and a group for how far apart they are."""

    rows: np.ndarray
    neighbours: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, series: Sequence[np.ndarray], usable: np.ndarray) -> Self:
        """If no series has two usable rows, all are taken as one."""
        parts = [rows for every in series[:_MOST_PAIRS] if len(rows := every[usable[every]]) > 1]
        found = []
        for rows in parts or [np.flatnonzero(usable)]:
            distance, nearest = KDTree(x[rows]).query(x[rows], 2)
            other = np.where(nearest[:, 0] == np.arange(len(rows)), nearest[:, 1], nearest[:, 0])
            found.append([rows, rows[other], distance[:, 1]])
        rows, neighbours, distance = np.random.default_rng(0).permutation(np.hstack(found), 1)[
            :, :_MOST_PAIRS
        ]
        groups = min(_DISTANCES, len(rows) // 40 + 1)
        return cls(
            rows.astype(int), neighbours.astype(int), groups * distance.argsort().argsort() // len(rows)
        )

    def fits(self, values: np.ndarray, warp: Warp | None) -> tuple[float, float]:
        """A value's mean log density given its neighbour: with light tails, and heavy ones less a cost."""
        first, second = (
            warp(values[rows]) if warp else values[rows] for rows in (self.rows, self.neighbours)
        )
        squares, slope = (first - second) ** 2, np.log(warp.slope(values[self.rows])).mean() if warp else 0.0

        def pooled(terms: np.ndarray) -> np.ndarray:
            means = np.bincount(self.group, terms) / np.bincount(self.group)
            return means[self.group] + 1e-3 * squares.mean() + 1e-300

        variance = narrower = pooled(squares)
        for _ in range(10):
            narrower = pooled(squares * (_DF + 1) / (_DF + squares / narrower))
        light = scipy.stats.norm.logpdf(first, second, np.sqrt(variance)).mean()
        heavy = scipy.stats.t.logpdf(first, _DF, second, np.sqrt(narrower)).mean()
        return light + slope, heavy + slope - self.cost(_TAILS_COST)

    def cost(self, each: float) -> float:
        return each + _LEAST_EVIDENCE / len(self.rows)


def choose_target(
    frame: pd.DataFrame,
    names: Sequence[str],
    x: np.ndarray,
    series: Sequence[np.ndarray],
    settings: DataSettings,
    model: ModelTraits,
) -> tuple[Numbers | Classes, str]:
    """The target's encoding and the likelihood, for rows at the scaled coordinates `x`."""
    named = model.likelihood or (None if settings.standardize else "gaussian")
    rows = frame[~is_missing(frame[names[0]])] if len(names) == 1 else frame
    target = learn_target(rows, names, settings, model.support)
    if isinstance(target, Classes):
        return target, "categorical"
    columns = [column.model_copy(update={"has_gaps": False}) for column in target.columns]
    values = [column.read(frame[column.name], settings.real_values) for column in columns]
    known = [y[~np.isnan(y)] for y in values]
    if named is None and len(names) == 1 and np.isin(known[0], (0, 1)).all():
        return learn_classes(rows[names[0]], is_listed=False), "categorical"
    if target.counts or (
        named is None and may_be_counts(known) and all(_are_counts(y, x, series) for y in values)
    ):
        return Numbers(
            columns=[column.unscaled() for column in columns], counts=True
        ), named or "negative-binomial"
    if named == "bernoulli-gamma":
        for column, y in zip(columns, known, strict=True):
            require_a_hurdle(y, column.name)
        return Numbers(columns=[column.measured_from((0, UNBOUNDED))[0] for column in columns]), named
    has_zeros = model.support == "nonnegative" or (named is None and have_zeros(known))
    if not has_zeros and not (model.warps and settings.standardize):
        return Numbers(columns=columns), named or "gaussian"
    warped, tails = zip(
        *(_warped(*pair, x, series, has_zeros) for pair in zip(columns, values, strict=True)), strict=True
    )
    chosen = "hurdle" if has_zeros else "student-t" if any(tails) else "gaussian"
    return Numbers(columns=warped, has_zeros=has_zeros), named or chosen


def signal(target: Numbers, y: np.ndarray) -> np.ndarray:
    """Encoded values on the scale that a network sees them on, but for a constant."""
    return np.log(y + 0.5) if target.counts else y


def _are_counts(values: np.ndarray, x: np.ndarray, series: Sequence[np.ndarray]) -> bool:
    pairs = Pairs.of(x, series, ~np.isnan(values))
    first, second = values[pairs.rows], values[pairs.neighbours]
    is_dispersed = np.sum((first - second) ** 2) > _LEAST_DISPERSION * np.sum(first + second)
    return bool(is_dispersed and np.nanquantile(values, 0.25) < _SMALL_COUNT)


def _warped(
    column: Numeric, values: np.ndarray, x: np.ndarray, series: Sequence[np.ndarray], has_zeros: bool
) -> tuple[Numeric, bool]:
    """With its best warp, if any, and whether its tails are then heavy. Zeros with a hurdle are left out."""
    known = values[~np.isnan(values)]
    if has_zeros:
        require_a_hurdle(known, column.name)
    elif len(np.unique(known)) < _FEWEST_WARPED:
        return column, False
    low, high = bounds_of(known)
    column, (low, high) = column.measured_from((0.0 if has_zeros else low, high))
    y = np.where(values == 0, np.nan, column.scaled(values)) if has_zeros else column.scaled(values)
    pairs = Pairs.of(x, series, (low < y) & (y < high))
    known, candidates = y[~np.isnan(y)], list[tuple[Warp | None, float]]()
    if low == 0:
        candidates += [(warp, 0.0) for warp in bounding_warps(known, low, high)]
    else:
        candidates += [(None, 0.0), *((warp, pairs.cost(_BEND_COST)) for warp in bending_warps(known))]
    fits = np.array([np.subtract(pairs.fits(y, warp), cost) for warp, cost in candidates])
    best, tails = np.unravel_index((fits[:, :1] if has_zeros else fits).argmax(), (len(fits), 2 - has_zeros))
    warp = candidates[best][0]
    return column.model_copy(update={"warp": warp and warp.of_target(known)}), bool(tails)
