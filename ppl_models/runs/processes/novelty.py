"""Tasks unlike any in training, on which a network's error bars would mean nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from ppl_models.data.columns.cells import warn
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.pairing import Pair
from ppl_models.data.task import Task
from ppl_models.errors import InputError, listing
from ppl_models.models.processes.architecture import Architecture

_MARGIN = 0.5  # of the range in training, which a heavy tail may pass by a little
_COORDINATE_MARGIN = 0.05
_OVERRIDE = "To predict them all the same, add --set score.extrapolate=true."


def thinned(plan: Architecture, pairs: Sequence[Pair]) -> list[Pair]:
    """A context over twice as dense as any in training is cut to that density, evenly."""
    result, dense = [], []
    for pair in pairs:
        context = pair.task.context
        extent = np.ptp(context.x, axis=0) if len(context.x) else 0
        most = int(2 * plan.most_points * np.prod(np.maximum(np.divide(extent, plan.span), 1)))
        if len(context.x) > most:
            dense.append(pair)
            kept = np.linspace(0, len(context.x) - 1, most // 2).round().astype(int)
            pair = pair._replace(task=pair.task._replace(context=context.at(kept)))
        result.append(pair)
    if dense:
        warn(
            f"The context of {_names(dense)} is far denser than any in training, so only part of it is used. "
            "To use all of it, train on denser series."
        )
    return result


def familiar(plan: Architecture, encoding: SeriesEncoding, pairs: Sequence[Pair]) -> list[Pair]:
    """Without the targets that the network was not trained to predict. If that is all of them, an error."""
    kept, found = [], defaultdict[str, list[Pair]](list)
    for pair in pairs:
        usable = np.ones(len(pair.rows), bool)
        for fault, affected in _faults(plan, encoding, pair.task):
            if np.any(affected):
                found[fault].append(pair)
                usable &= ~affected
        if usable.any():
            kept.append(pair.at(usable))
    reasons = " ".join(f"In {_names(own)}, {fault}." for fault, own in found.items())
    if found and not kept:
        raise InputError(f"No row can be predicted with honest intervals. {reasons} {_OVERRIDE}")
    if found:
        count = sum(len(pair.rows) for pair in pairs) - sum(len(pair.rows) for pair in kept)
        warn(f"{count:,} row(s) cannot be given honest intervals, and are left empty. {reasons} {_OVERRIDE}")
    return kept


def _names(pairs: Sequence[Pair]) -> str:
    names = [", ".join(pair.name) for pair in pairs]
    return f"the series {listing(names)}" if any(names) else "this series"


def _faults(plan: Architecture, encoding: SeriesEncoding, task: Task) -> Iterator[tuple[str, Any]]:
    """Each with the targets that it spoils, or one answer for all."""
    context, target = task
    values = np.ma.masked_array(context.y, ~context.live)
    if plan.level_sd and len(values):  # Such a network sees only how values differ from their mean.
        values = values - (values.max(axis=0) + values.min(axis=0)) / 2 + np.mean(encoding.bounds, axis=1)
    yield (
        "the context's values are far outside the range of those in training, so check their units",
        np.ma.filled(_is_outside(values, encoding.bounds, _MARGIN), False).any(),
    )
    if encoding.side_bounds:
        seen, asked = (_is_outside(own.side, encoding.side_bounds, _MARGIN).any(axis=1) for own in task)
        yield "side inputs are far outside the range of those in training", asked | seen.any()
    if not plan.density and encoding.window is None:
        ends = [axis.to_model(np.array([axis.low, axis.high])) for axis in encoding.coordinates]
        seen, asked = (_is_outside(own.x, ends, _COORDINATE_MARGIN).any(axis=1) for own in task)
        yield (
            f"coordinates are beyond those in training, to which convcnp carries over, and {plan.name} does "
            "not",
            asked | seen.any(),
        )
    if len(context.x):
        yield (
            "targets are further from their context than a training series is long, so train on longer ones",
            KDTree(context.x / plan.span).query(target.x / plan.span, p=np.inf)[0] > 1,
        )


def _is_outside(values: np.ndarray, bounds: Sequence, margin: float) -> np.ndarray:
    low, high = np.transpose(bounds)
    return (np.abs(values - (low + high) / 2) > (0.5 + margin) * (high - low)) & (high > low)
