"""From the training rows to the encoding and the likelihood of the model that is fitted to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.columns.warps import UNBOUNDED, Warp, bending_warp, bounding_warp, bounds_of, normality
from ppl_models.data.tables.encoding import Encoding
from ppl_models.errors import InputError
from ppl_models.models.selection.residuals import are_counts
from ppl_models.models.selection.search import Findings, search
from ppl_models.models.selection.surrogate import Features
from ppl_models.models.settings import MOST_SAMPLED_ROWS, Design, ModelSettings

_MOST_ROWS = 400  # for a surrogate, whose cost grows as their cube. A random sample stands for more.
_FEWEST_VALUES = 5  # distinct ones above zero, for a hurdle to learn their shape
_FEWEST_ZEROS = 3  # Fewer are taken for small values that were rounded.
_LARGEST_COUNTS = 1000  # as a median. Rounding is nothing beside the noise of larger ones.
# With classes there is no surrogate, and an input is warped if that makes its values more likely to be normal
# by so many nats each, as it does when they span orders of magnitude.
_LOPSIDED = 1.0
_WITH_A_SECOND_OUTPUT = {"gaussian": "heteroscedastic", "student-t": "heteroscedastic-t"}


class Freedom(NamedTuple):
    """What the user's settings leave to the rows.

    Attributes:
        likelihood: The one that is settled, or None if the rows choose it, and the form of its noise.
        has_effects: Whether the features of one input share their scale, and `has_linear_terms`.
    """

    likelihood: str | None
    warps_inputs: bool
    warps_target: bool
    has_effects: bool
    has_linear_terms: bool

    @classmethod
    def of(cls, settings: ModelSettings, *, is_plain: bool, has_group: bool) -> Self:
        likelihood = settings.named_likelihood or ("gaussian" if is_plain else None)
        warps = not is_plain if settings.warp is None else settings.warp
        keeps_target = settings.sets_noise or (likelihood is not None and settings.warp is None)
        has_effects = has_group or not is_plain
        is_linear = settings.depth == 0 or settings.prior == "empirical-covariance"
        return cls(likelihood, warps, warps and not keeps_target, has_effects, has_effects and not is_linear)


def choose(encoding: Encoding, frame: pd.DataFrame, free: Freedom) -> tuple[Encoding, Design]:
    """The same encoding with its warps, and the model's design."""
    if not (free.has_effects or free.warps_inputs or free.likelihood == "hurdle"):
        return encoding, Design(
            "categorical" if isinstance(encoding.target, Classes) else free.likelihood or ""
        )
    x, target = encoding.encode_inputs(frame)[:, : len(encoding.features)], encoding.target
    features = features_of(encoding, x)
    new = [index for index, column in enumerate(encoding.inputs) if getattr(column, "takes_new", False)]
    design = Design(
        new_features=tuple(int(np.flatnonzero(features.columns == index)[-1]) for index in new),
        columns=tuple(features.columns.tolist()) * free.has_effects,
        linear=tuple(features.linear.tolist()) * free.has_linear_terms,
    )
    if isinstance(target, Classes):
        warps = [_if_lopsided(values) if free.warps_inputs else None for values in x.T[features.is_graded]]
        return _with_input_warps(encoding, x, features, warps), design._replace(likelihood="categorical")

    values = [column.read(frame[column.name], encoding.real_values) for column in target.columns]
    with threadpool_limits(1):  # Threads would change the last digits, and a sampler amplifies those.
        chooser = _Chooser(x, features, target, values, free)
        target, likelihood, findings = chooser.likelihood()
    encoding = encoding.model_copy(update={"target": target})
    if not findings:
        return encoding, design._replace(likelihood=likelihood)
    gains = np.array([found.gains[:-1] for found in findings])
    warps = [
        _entry(findings[best].warps, place) if gains[best, place] else None
        for place, best in enumerate(gains.argmax(axis=0))
    ]
    if free.likelihood is None and len(x) > MOST_SAMPLED_ROWS and likelihood in _WITH_A_SECOND_OUTPUT:
        likelihood = _WITH_A_SECOND_OUTPUT[likelihood]
    elif free.likelihood is None and not target.counts and (spread := max(f.noise_spread for f in findings)):
        design = design._replace(noise_spread=spread, is_graded=tuple(features.is_graded.tolist()))
    return _with_input_warps(encoding, x, features, warps), design._replace(likelihood=likelihood)


def features_of(encoding: Encoding, x: np.ndarray) -> Features:
    """A category's features share a linear scale, which is the spread of its effects. So do all numbers."""
    columns, linear, is_graded = list[int](), list[int](), list[bool]()
    for index, (column, block) in enumerate(encoding.blocks(x)):
        is_number, count = isinstance(column, Numeric), block.shape[1]
        columns += [index] * count
        linear += [-1 if is_number else index] * count
        is_graded += [is_number and len(np.unique(block[:, 0])) > 2, *[False] * (count - 1)]
    return Features(np.array(columns), np.unique(linear, return_inverse=True)[1], np.array(is_graded))


class _Chooser(NamedTuple):
    """`values` are those of each target column, in the user's units."""

    x: np.ndarray
    features: Features
    target: Numbers
    values: list[np.ndarray]
    free: Freedom

    def likelihood(self) -> tuple[Numbers, str, list[Findings]]:
        """The target's encoding, the likelihood, and the findings of any surrogates."""
        free, target = self.free, self.target
        if free.likelihood == "hurdle":
            return self._hurdle()
        if free.likelihood and not free.warps_inputs:
            return target, free.likelihood, []
        if free.likelihood:
            warped, findings = self._searched(is_warped=target.counts or free.warps_target)
            return target if target.counts else warped, free.likelihood, findings

        may_be_counts = all(map(_may_be_counts, self.values))
        has_zeros = any(np.sum(values == 0) >= _FEWEST_ZEROS for values in self.values)
        has_zeros = has_zeros and all(map(_may_have_a_hurdle, self.values))
        if may_be_counts or not has_zeros:
            warped, findings = self._searched(is_warped=may_be_counts or free.warps_target)
        if may_be_counts and all(map(_are_counts, warped.columns, self.values, findings)):
            unscaled = {"centre": 0.0, "scale": 1.0, "standardized": False}
            columns = tuple(column.model_copy(update=unscaled) for column in target.columns)
            return Numbers(columns=columns, counts=True), "negative-binomial", findings
        if has_zeros:
            return self._hurdle()
        if may_be_counts and not free.warps_target:
            warped, findings = self._searched(is_warped=False)
        return (
            warped,
            "student-t" if any(found.has_heavy_tails for found in findings) else "gaussian",
            findings,
        )

    def _hurdle(self) -> tuple[Numbers, str, list[Findings]]:
        columns, findings = [], []
        for column, values in zip(self.target.columns, self.values, strict=True):
            if not _may_have_a_hurdle(values):
                raise InputError(
                    f"A hurdle is for amounts that are never negative and have at least {_FEWEST_VALUES} "
                    f"different values above zero, unlike {column.name!r}. Choose another model.likelihood."
                )
            column, bounds = column.measured_from((0.0, bounds_of(values)[1]))
            sizes = column.scaled(values[values > 0])
            if self.free.warps_inputs or self.free.likelihood is None:
                findings.append(self._search(self.x[values > 0], sizes, bounds, is_warped=True))
            warp = _entry(findings[-1].warps, -1) if findings else bounding_warp(sizes, *bounds)
            columns.append(column.model_copy(update={"warp": warp.of_target(sizes)}))
        return Numbers(columns=tuple(columns), has_zeros=True), "hurdle", findings

    def _searched(self, *, is_warped: bool) -> tuple[Numbers, list[Findings]]:
        columns, findings = [], []
        for column, values in zip(self.target.columns, self.values, strict=True):
            may_warp = is_warped and len(np.unique(values)) > 2
            column, bounds = column.measured_from(bounds_of(values) if may_warp else (-UNBOUNDED, UNBOUNDED))
            findings.append(found := self._search(self.x, y := column.scaled(values), bounds, may_warp))
            warp = _entry(found.warps, -1)
            is_needed = found.gains[-1] or warp.is_bounded
            columns.append(column.model_copy(update={"warp": warp.of_target(y) if is_needed else None}))
        return Numbers(columns=tuple(columns)), findings

    def _search(self, x: np.ndarray, y: np.ndarray, bounds: tuple[float, float], is_warped: bool) -> Findings:
        count = int(_MOST_ROWS / max(len(self.values) / 2, 1) ** (1 / 3))  # Many targets share the time.
        rows = np.random.default_rng(0).permutation(len(y))[:count]
        rows = np.union1d(rows, [y.argmin(), y.argmax()])  # So that the sample of a rare event varies.
        may_bend = np.append(np.full(self.features.is_graded.sum(), self.free.warps_inputs), is_warped)
        found = search(x[rows], y[rows], self.features, bounds, may_bend)
        return found._replace(rows=rows[found.rows])


def _may_be_counts(values: np.ndarray) -> bool:
    are_whole = values.min() >= 0 and not np.any(values % 1)
    return bool(are_whole and len(np.unique(values)) > 2 and np.median(values) <= _LARGEST_COUNTS)


def _may_have_a_hurdle(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and len(np.unique(values[values > 0])) >= _FEWEST_VALUES)


def _are_counts(column: Numeric, values: np.ndarray, found: Findings) -> bool:
    warp = _entry(found.warps, -1).of_target(column.scaled(values))
    warp = replace(warp, shift=np.ravel(found.warps.shift)[-1], scale=np.ravel(found.warps.scale)[-1])
    return are_counts(values[found.rows], found.left_out, warp, column.scale, column.centre)


def _if_lopsided(values: np.ndarray) -> Warp | None:
    warp = bending_warp(values)
    return warp if normality(warp, values) + np.log(values.std()) > _LOPSIDED else None


def _entry(warps: Warp, place: int) -> Warp:
    centre, width, low, high, softness, *_ = (float(values[place]) for values in vars(warps).values())
    return Warp(centre, width, low, high, softness)


def _with_input_warps(
    encoding: Encoding, x: np.ndarray, features: Features, warps: Sequence[Warp | None]
) -> Encoding:
    inputs = list(encoding.inputs)
    for feature, warp in zip(np.flatnonzero(features.is_graded), warps, strict=True):
        if warp:
            index = features.columns[feature]
            inputs[index] = inputs[index].model_copy(update={"warp": warp.standardising(x[:, feature])})
    return encoding.model_copy(update={"inputs": tuple(inputs)})
