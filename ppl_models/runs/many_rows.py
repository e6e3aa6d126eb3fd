"""A network's summaries at very many rows with few inputs, most of which are interpolated.

The function itself may have sharp features, so a few draws are evaluated at every row. What is interpolated
is the way from their mean to each summary, which is smooth and at most a few sds long.
"""

from collections.abc import Callable, Sequence
from typing import TypeGuard

import numpy as np

from ppl_models.data.columns.warps import Warp
from ppl_models.data.query import SUMMARIES, Columns
from ppl_models.data.task import Task
from ppl_models.predictors.posterior import Posterior, row_blocks
from ppl_models.predictors.predictor import Predictor
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.runs.interpolation import interpolated

_FEWEST_ROWS, _MOST_INPUTS = 5000, 3  # With fewer rows or more inputs, most would have to be exact anyway.
_FAR = 30.0  # in sds. A row further out would make the spline ill-conditioned.
_DRAWS = 64
_TOLERANCE = 0.006  # in sds, for half of the spline's nodes. With them all the error is smaller.
_ROUGH = 2.0  # With the function's sd so many times the noise's, a quantile jumps from draw to draw.
_PLACES, _SDS = ("mean", "lower", "upper"), ("sd_function", "sd_noise")


def are_many(predictor: Predictor, tasks: Sequence[Task]) -> TypeGuard[Posterior]:
    """Counts, zeros and classes are left out, for their summaries have steps."""
    if not isinstance(predictor, WeightDraws) or predictor.model.family.support != "real":
        return False
    x = tasks[0].target.x
    has_error_bars = x.shape[1] > predictor.model.inputs
    return not has_error_bars and x.shape[1] <= _MOST_INPUTS and _is_near(x).sum() >= _FEWEST_ROWS


@np.errstate(all="ignore")
def summaries(
    posterior: Posterior, warp: Warp | None, x: np.ndarray, exact: Callable[[np.ndarray], Columns]
) -> Columns:
    """`exact` gives those of some rows of `x`."""
    is_near = _is_near(x)
    near = x[is_near]
    centre, unit = _guide(posterior.thinned(_DRAWS), warp, near)

    def is_at_a_bound(found: Columns) -> np.ndarray:
        """Or beyond where the warp goes on straight. A summary has a kink at either place."""
        low, high = (warp.start, warp.end) if warp else (-np.inf, np.inf)
        return ~((low < found["lower"]) & (found["upper"] < high))

    def offsets(rows: np.ndarray) -> np.ndarray:
        found = exact(near[rows])
        places = [(found[name] - centre[rows]) / unit[rows] for name in _PLACES]
        log_sds = [np.log(found[name].clip(1e-100) / unit[rows]) for name in _SDS]
        is_rough = is_at_a_bound(found)[..., None]
        return np.where(is_rough, np.nan, np.stack([*places, *log_sds], axis=-1)).reshape(len(rows), -1)

    def tolerance(values: np.ndarray) -> np.ndarray:
        function, noise = np.exp(values.reshape(-1, 5)[:, 3:].T)
        sd = np.nan_to_num(np.hypot(function, noise) * (function < _ROUGH * noise))
        return _TOLERANCE * np.transpose([sd, sd, sd, sd / function, sd / noise]).reshape(values.shape)

    values = np.moveaxis(interpolated(near, offsets, tolerance).reshape(*centre.shape, 5), -1, 0)
    places, sds = centre + unit * values[:3], unit * np.exp(values[3:])
    found = dict(zip((*_PLACES, *_SDS, "sd"), (*places, *sds, np.hypot(*sds)), strict=True))
    columns = {name: np.full((len(x), *centre.shape[1:]), np.nan) for name in SUMMARIES}
    for name in SUMMARIES:
        columns[name][is_near] = found[name]
    if (is_open := is_at_a_bound(columns).reshape(len(x), -1).any(axis=1)).any():
        for name, others in exact(x[is_open]).items():
            columns[name][is_open] = others
    return columns


def _is_near(x: np.ndarray) -> np.ndarray:
    """A row with an unknown input is not."""
    return (np.abs(x) < _FAR).all(axis=1)


def _guide(few: Posterior, warp: Warp | None, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """About the median at each row, and by how much the inverse of any warp stretches an sd there."""
    mean = np.concatenate([few.marginals_at(x[rows]).mean for rows in row_blocks(len(x))])
    centre = warp.inverse(mean) if warp else mean
    return centre, 1 / warp.slope(centre) if warp else np.ones_like(mean)
