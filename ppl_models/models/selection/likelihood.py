"""The likelihood that numeric targets call for, and the warps that go with it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.supports import have_zeros, may_be_counts, require_a_hurdle
from ppl_models.data.columns.targets import Numbers
from ppl_models.data.columns.warps import UNBOUNDED, bounding_warp, bounds_of
from ppl_models.models.selection.freedom import Freedom
from ppl_models.models.selection.residuals import are_counts
from ppl_models.models.selection.search import Findings, search
from ppl_models.models.selection.surrogate import Features

# A surrogate costs the cube of its rows, so a random sample stands for more. With many targets or features
# the sample is smaller, to keep the search to seconds.
_MOST_ROWS, _FEWEST_ROWS, _MANY_FEATURES = 400, 100, 100
_ROWS_FOR_TAILS = 5  # times that sample. Judging the tails takes one factorisation, and a search hundreds.


class Chooser(NamedTuple):
    """`values` are those of each target column, in the user's units."""

    x: np.ndarray
    features: Features
    target: Numbers
    values: list[np.ndarray]
    free: Freedom

    def likelihood(self) -> tuple[Numbers, str, list[Findings]]:
        """The target's encoding, the likelihood, and the findings of any surrogates."""
        free, target = self.free, self.target
        if free.has_hurdle:
            return self._hurdle()
        if free.likelihood and not free.warps_inputs:
            return target, free.likelihood, []
        if free.likelihood:
            warped, findings = self._searched(is_warped=target.counts or free.warps_target)
            return target if target.counts else warped, free.likelihood, findings

        has_zeros, are_whole = have_zeros(self.values), may_be_counts(self.values)
        if are_whole or not has_zeros:
            warped, findings = self._searched(is_warped=are_whole or free.warps_target)
        if are_whole and all(map(_are_counts, warped.columns, self.values, findings)):
            columns = tuple(column.unscaled() for column in target.columns)
            return Numbers(columns=columns, counts=True), "negative-binomial", findings
        if has_zeros:
            return self._hurdle()
        if are_whole and not free.warps_target:
            warped, findings = self._searched(is_warped=False)
        return (
            warped,
            "student-t" if any(found.has_heavy_tails for found in findings) else "gaussian",
            findings,
        )

    def _hurdle(self) -> tuple[Numbers, str, list[Findings]]:
        columns, findings = [], []
        for column, values in zip(self.target.columns, self.values, strict=True):
            require_a_hurdle(values, column.name)
            high = bounds_of(values)[1] if (may_warp := self.free.warps_inputs) else UNBOUNDED
            column, bounds = column.measured_from((0.0, high))
            sizes = column.scaled(values[values > 0])
            if may_warp or self.free.likelihood is None:
                findings.append(self._search(self.x[values > 0], sizes, bounds, may_warp))
            warp = findings[-1].warp(-1) if findings else bounding_warp(sizes, *bounds)
            columns.append(column.model_copy(update={"warp": warp.of_target(sizes)}))
        return Numbers(columns=tuple(columns), has_zeros=True), self.free.likelihood or "hurdle", findings

    def _searched(self, *, is_warped: bool) -> tuple[Numbers, list[Findings]]:
        columns, findings = [], []
        for column, values in zip(self.target.columns, self.values, strict=True):
            may_warp = is_warped and len(np.unique(values)) > 2
            column, bounds = column.measured_from(bounds_of(values) if may_warp else (-UNBOUNDED, UNBOUNDED))
            findings.append(found := self._search(self.x, y := column.scaled(values), bounds, may_warp))
            warp = found.warp(-1)
            is_needed = found.gains[-1] or warp.is_bounded
            columns.append(column.model_copy(update={"warp": warp.of_target(y) if is_needed else None}))
        return Numbers(columns=tuple(columns)), findings

    def _search(self, x: np.ndarray, y: np.ndarray, bounds: tuple[float, float], is_warped: bool) -> Findings:
        work = max(len(self.values) / 2, 1) * max(x.shape[1] / _MANY_FEATURES, 1)
        count = max(int(_MOST_ROWS / work**0.5), _FEWEST_ROWS)
        order, ends = np.random.default_rng(0).permutation(len(y)), [y.argmin(), y.argmax()]
        # With the least and the greatest, so that the sample of a rare event varies.
        sample, rows = (np.union1d(order[:size], ends) for size in (count, _ROWS_FOR_TAILS * count))
        may_bend = np.append(np.full(self.features.is_graded.sum(), self.free.warps_inputs), is_warped)
        found = search(x[rows], y[rows], np.searchsorted(rows, sample), self.features, bounds, may_bend)
        return found._replace(rows=rows[found.rows])


def _are_counts(column: Numeric, values: np.ndarray, found: Findings) -> bool:
    warp = found.warp(-1).of_target(column.scaled(values))
    warp = replace(warp, shift=np.ravel(found.warps.shift)[-1], scale=np.ravel(found.warps.scale)[-1])
    return are_counts(values[found.rows], found.left_out, warp, column.scale, column.centre)
