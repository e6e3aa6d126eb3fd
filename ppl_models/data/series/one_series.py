"""The task of a single series, at points that JAX may be tracing."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import as_labels
from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.series.novelty import cut_dense_contexts, has_strange_values, training_box
from ppl_models.data.series.pairing import SeriesTask
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.settings import DataSettings
from ppl_models.data.task import Points, Task, shifted
from ppl_models.errors import InputError, listing
from ppl_models.files import is_path

_PRIOR_REACH = 0.65  # of a training series, on each side of the middle of points that have no context


def one_series(
    preprocessor: SeriesPreprocessor, settings: DataSettings, model: ModelTraits, context: Any, x: Any
) -> tuple[Task[Points], np.ndarray]:
    """Also two corners of a box for its targets, which is the same whether or not they are traced.

    For a model with a sense of place, it is that of training. Otherwise it grows to hold any known targets.
    """
    encoding, span = preprocessor.encoding, np.array(model.span)
    if isinstance(context, tuple):
        context = pd.concat(
            [_table(context[0], _axes(preprocessor)), _table(context[1], encoding.target.names)], axis=1
        )
    target, given = (
        _targets(preprocessor, settings, x),
        _points(preprocessor, settings, context, observed=True),
    )
    given = given.at(np.lexsort(given.x.T[::-1]))
    if has_strange_values(model, encoding, given):
        raise InputError(
            "The context's values are far outside the range of those in training. Check their units."
        )
    task, xp = Task((given,), target), jnp if isinstance(target.x, jax.core.Tracer) else np
    middle = (xp.min(target.x, axis=0) + xp.max(target.x, axis=0)) / 2
    if encoding.window is not None and not model.most_stations:
        task = _in_a_window(encoding.with_baselines(task), span)
    elif model.is_equivariant and len(given.x):
        task = shifted(task, given.x.min(axis=0))
    elif model.is_equivariant:
        task = Task((given,), target._replace(x=target.x - middle))
    task = preprocessor.as_known(
        cut_dense_contexts(model, [SeriesTask((), task, np.zeros(0), middle)])[0].task
    )
    if not (model.is_equivariant or encoding.window):
        return task, training_box(encoding)
    places = [task.context.x - span, task.context.x + span, *np.outer([-_PRIOR_REACH, _PRIOR_REACH], span)]
    every = np.vstack(places + [task.target.x] * (xp is np))
    return task, np.array([every.min(axis=0), every.max(axis=0)])


def _targets(preprocessor: SeriesPreprocessor, settings: DataSettings, x: Any) -> Points:
    encoding = preprocessor.encoding
    if not isinstance(x, jax.core.Tracer):
        table = x if isinstance(x, pd.DataFrame) or is_path(x) else _table(x, _axes(preprocessor))
        points = _points(preprocessor, settings, table, observed=False)
        if not len(points.x) or not points.live.all():
            raise InputError("Give one point or more, each with all its coordinates.")
        return points
    if encoding.inputs or encoding.window is not None:
        raise InputError(
            "With side inputs, or on series that are cut into windows, the points cannot be traced. Give "
            "them as a table or a NumPy array."
        )
    centre, unit = np.transpose([[axis.centre, axis.unit] for axis in encoding.coordinates])
    places = (x.reshape(len(x), len(centre)) - centre) / unit
    y = np.zeros((len(x), len(encoding.target.names)))
    return Points(places, y[:, :0], y, y, y == 0)


def _points(
    preprocessor: SeriesPreprocessor, settings: DataSettings, table: Table | None, observed: bool
) -> Points:
    """The table need not name its series."""
    encoding = preprocessor.encoding
    if table is None:
        return encoding.no_points
    frame = preprocessor.read_context(table, settings)
    if several := [
        name for name in encoding.series if name in frame and as_labels(frame[name]).nunique() > 1
    ]:
        raise InputError(
            f"This takes one series at a time, and {listing(several)} names several. Choose one."
        )
    nameless = replace(preprocessor, encoding=encoding.model_copy(update={"series": ()}))
    points = nameless.encode(frame, settings, observed=observed).points
    return points.at(points.present) if observed else points


def _in_a_window(task: Task[Points], window: np.ndarray) -> Task[Points]:
    """One that holds the targets, and leans towards the context."""
    (low, high), given = np.quantile(task.target.x, [0, 1], axis=0), task.context.x
    centre = (low + high) / 2
    if len(given):
        centre = np.minimum(
            np.maximum(centre, given.min(axis=0) + window / 2), given.max(axis=0) - window / 2
        )
    centre = np.clip(centre, high - window / 2, low + window / 2)
    near = task.context.at(np.all(np.abs(given - centre) <= window / 2, axis=1))
    if np.any(high - low > window) or (len(given) and not len(near.x)):
        raise InputError(
            "The network sees one window of a series, and these points and their context do not fit in one. "
            "Give fewer, or fit with a wider model.receptive_field."
        )
    return shifted(Task((near,), task.target), centre)


def _axes(preprocessor: SeriesPreprocessor) -> list[str]:
    return [axis.name for axis in preprocessor.encoding.coordinates]


def _table(values: Any, names: list[str]) -> pd.DataFrame:
    array = np.asarray(values)
    if array.shape[1:] != (len(names),) and not (array.ndim == 1 == len(names)):
        raise InputError(f"Give an array with a row for each point, and the columns {listing(names)}.")
    return pd.DataFrame(array, columns=names)
