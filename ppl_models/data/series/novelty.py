"""Tasks unlike any in training, on which a network's error bars would mean nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.pairing import SeriesTask
from ppl_models.data.task import Points, Task, Values
from ppl_models.errors import InputError, listing, warn

# How far values may pass their range in training, as a share of it.
_MARGIN = 0.5  # A heavy tail passes it by a little, and a change of units by much.
_COORDINATE_MARGIN = 0.05  # A model for sets learns nothing of places that it never saw.
_OVERRIDE = "To predict them all the same, add --set score.extrapolate=true."


def cut_dense_contexts(model: ModelTraits, tasks: Sequence[SeriesTask]) -> list[SeriesTask]:
    """A context over twice as dense as any in training is cut to that density, evenly."""
    result, dense = [], []
    for series in tasks:
        context = series.task.context
        extent = np.ptp(context.x, axis=0) if len(context.x) else 0
        most = int(2 * model.most_points * np.prod(np.maximum(np.divide(extent, model.span), 1)))
        if len(context.x) > most:
            dense.append(series)
            kept = np.linspace(0, len(context.x) - 1, most // 2).round().astype(int)
            series = series._replace(task=replace(series.task, contexts=(context.at(kept),)))
        result.append(series)
    if dense:
        warn(
            f"The context of {_names(dense)} is far denser than any in training, so only part of it is used. "
            "To use all of it, train on denser series."
        )
    return result


def familiar(model: ModelTraits, encoding: SeriesEncoding, tasks: Sequence[SeriesTask]) -> list[SeriesTask]:
    """Without the targets that the network was not trained to predict. If that is all of them, an error."""
    kept, found = [], defaultdict[str, list[SeriesTask]](list)
    for series in tasks:
        usable = np.ones(len(series.rows), bool)
        for fault, affected in _faults(model, encoding, series.task):
            if np.any(affected):
                found[fault].append(series)
                usable &= np.logical_not(affected)
        if usable.any():
            kept.append(series.at(usable))
    reasons = " ".join(f"In {_names(affected)}, {fault}." for fault, affected in found.items())
    if found and not kept:
        raise InputError(f"No row can be predicted with honest intervals. {reasons} {_OVERRIDE}")
    if found:
        count = sum(len(series.rows) for series in tasks) - sum(len(series.rows) for series in kept)
        warn(f"{count:,} row(s) cannot be given honest intervals, and are left empty. {reasons} {_OVERRIDE}")
    return kept


def training_box(encoding: SeriesEncoding) -> np.ndarray:
    """Two corners of the coordinates that a model with a sense of place knows."""
    low, high = np.transpose(
        [axis.to_model(np.array([axis.low, axis.high])) for axis in encoding.coordinates]
    )
    return np.array([low, high]) + _COORDINATE_MARGIN * np.array([low - high, high - low])


def has_strange_values(model: ModelTraits, encoding: SeriesEncoding, points: Points) -> bool:
    values = np.ma.masked_array(points.y, ~points.live)
    if model.is_centred and len(values):
        values = values - (values.max(axis=0) + values.min(axis=0)) / 2 + np.mean(encoding.bounds, axis=1)
    return bool(np.ma.filled(_is_outside(values, encoding.bounds, _MARGIN), False).any())


def _names(tasks: Sequence[SeriesTask]) -> str:
    names = [", ".join(series.name) for series in tasks]
    return f"the series {listing(names)}" if any(names) else "this series"


def _faults(model: ModelTraits, encoding: SeriesEncoding, task: Task[Points]) -> Iterator[tuple[str, Values]]:
    """Each with the targets that it spoils, or one answer for all."""
    context, target = task.context, task.target
    yield (
        "the context's values are far outside the range of those in training, so check their units",
        has_strange_values(model, encoding, context),
    )
    if bounds := encoding.side_bounds:
        given, asked = (_is_outside(one.side[:, : len(bounds)], bounds, _MARGIN) for one in (context, target))
        yield "side inputs are far outside the range of those in training", asked.any(axis=1) | given.any()
    if not model.is_equivariant and encoding.window is None:
        given, asked = (_is_outside(points.x, training_box(encoding).T, 0) for points in (context, target))
        yield (
            f"coordinates are beyond those in training, to which convcnp carries over, and {model.name} does "
            "not",
            asked.any(axis=1) | given.any(),
        )
    if len(context.x):
        reach = np.array([encoding.baselines[0].wander.extent] if encoding.baselines else model.span)
        yield (
            "targets are further from their context than a training series is long, so train on longer ones",
            KDTree(context.x / reach).query(target.x / reach, p=np.inf)[0] > 1,
        )


def _is_outside(values: np.ndarray, bounds: Sequence | np.ndarray, margin: float) -> Values:
    low, high = np.transpose(bounds)
    return (np.abs(values - (low + high) / 2) > (0.5 + margin) * (high - low)) & (high > low)
