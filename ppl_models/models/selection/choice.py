"""From the training rows to the encoding and the likelihood of the model that is fitted to them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
from threadpoolctl import threadpool_limits

from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.columns.labels import distinct_labels
from ppl_models.data.columns.targets import Classes, learn_classes
from ppl_models.data.columns.warps import Warp, warp_if_lopsided
from ppl_models.data.tables.encoding import Encoding
from ppl_models.models.selection.freedom import Freedom
from ppl_models.models.selection.groups import labelling_features
from ppl_models.models.selection.likelihood import Chooser
from ppl_models.models.selection.surrogate import Features
from ppl_models.models.settings import MOST_SAMPLED_ROWS, Design

_MOST_GRADED = 40  # inputs that get warps and steps in the noise. A surrogate's rows could not tell more.
_SAMPLE = 2000  # rows, on which a column's shape and its correlation with the target are judged
_WITH_A_NOISE_OUTPUT = {
    "gaussian": "heteroscedastic",
    "student-t": "heteroscedastic-t",
    "hurdle": "heteroscedastic-hurdle",
}


def choose(encoding: Encoding, frame: pd.DataFrame, free: Freedom) -> tuple[Encoding, Design]:
    """The same encoding with its warps, and the model's design."""
    if free.likelihood is None:
        encoding = _with_classes(encoding, frame)
    if free.has_linear_terms and free.warps_inputs:
        encoding = _with_groups(encoding, frame)
    encoding = encoding.with_categories(takes_new=free.has_effects)
    named = "categorical" if isinstance(encoding.target, Classes) else free.likelihood
    if named and not (free.has_hurdle or free.has_effects or free.warps_inputs):
        return encoding, Design(named)
    x, target = encoding.encode_inputs(frame)[:, : len(encoding.features)], encoding.target
    features, some = features_of(encoding, x), np.random.default_rng(0).permutation(len(x))[:_SAMPLE]
    new = [index for index, column in enumerate(encoding.inputs) if getattr(column, "takes_new", False)]
    design = Design(
        new_features=tuple(int(np.flatnonzero(features.columns == index)[-1]) for index in new),
        columns=tuple(features.columns.tolist()) * free.has_effects,
        linear=tuple(features.linear.tolist()) * free.has_linear_terms,
    )
    if isinstance(target, Classes):
        warps = [
            warp_if_lopsided(values) if free.warps_inputs else None
            for values in x[some].T[features.is_graded]
        ]
        return _with_input_warps(encoding, x, features, warps), design._replace(likelihood="categorical")

    values = [column.read(frame[column.name], encoding.real_values) for column in target.columns]
    features = _screened(features, x[some], np.transpose(values)[some])
    with threadpool_limits(1):  # Threads would change the last digits, and a sampler amplifies those.
        chooser = Chooser(x, features, target, values, free)
        target, likelihood, findings = chooser.likelihood()
    encoding = encoding.model_copy(update={"target": target})
    if not findings:
        return encoding, design._replace(likelihood=likelihood)
    gains = np.array([found.gains[:-1] for found in findings])
    warps = [
        findings[best].warp(place) if gains[best, place] else None
        for place, best in enumerate(gains.argmax(axis=0))
    ]
    if free.likelihood is None and len(x) > MOST_SAMPLED_ROWS and likelihood in _WITH_A_NOISE_OUTPUT:
        likelihood = _WITH_A_NOISE_OUTPUT[likelihood]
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


def _with_classes(encoding: Encoding, frame: pd.DataFrame) -> Encoding:
    """A single target that is always 0 or 1 is a class."""
    if isinstance(target := encoding.target, Classes) or target.outputs:
        return encoding
    if not np.isin(target.columns[0].read(frame[target.name], encoding.real_values), (0, 1)).all():
        return encoding
    return encoding.model_copy(update={"target": learn_classes(frame[target.name], is_listed=False)})


def _with_groups(encoding: Encoding, frame: pd.DataFrame) -> Encoding:
    """Whole numbers that only label groups become categories."""
    if isinstance(target := encoding.target, Classes):
        return encoding
    x, inputs = encoding.encode_inputs(frame)[:, : len(encoding.features)], list(encoding.inputs)
    features = features_of(encoding, x)
    whole = [
        int(np.argmax(features.columns == index))
        for index, column in enumerate(inputs)
        if isinstance(column, Numeric)
        and not (column.unit or column.has_gaps or column.name in encoding.dates)
        and not np.any(column.read(frame[column.name], encoding.real_values) % 1)
    ]
    y = target.columns[0].read(frame[target.names[0]], encoding.real_values)
    with threadpool_limits(1):
        found = labelling_features(x, y, features, whole)
    for index in features.columns[found]:
        labels = distinct_labels(frame[name := inputs[index].name], exact=True)
        inputs[index] = Categorical(name=name, categories=labels)
    return encoding.model_copy(update={"inputs": tuple(inputs)})


def _screened(features: Features, x: np.ndarray, y: np.ndarray) -> Features:
    """Of very many graded features, only those whose ranks follow a target's most closely stay so."""
    if features.is_graded.sum() <= _MOST_GRADED:
        return features
    inputs, targets = (
        np.nan_to_num(scipy.stats.zscore(scipy.stats.rankdata(values, axis=0))) for values in (x, y)
    )
    closeness = np.where(features.is_graded, np.abs(inputs.T @ targets).max(axis=1), -1)
    return features._replace(is_graded=np.isin(np.arange(x.shape[1]), closeness.argsort()[-_MOST_GRADED:]))


def _with_input_warps(
    encoding: Encoding, x: np.ndarray, features: Features, warps: Sequence[Warp | None]
) -> Encoding:
    inputs = list(encoding.inputs)
    for feature, warp in zip(np.flatnonzero(features.is_graded), warps, strict=True):
        if warp:
            index = features.columns[feature]
            inputs[index] = inputs[index].model_copy(update={"warp": warp.standardising(x[:, feature])})
    return encoding.model_copy(update={"inputs": tuple(inputs)})
