"""A process's predictions as columns in the user's units."""

import numpy as np

from ppl_models.data.columns.targets import Numbers
from ppl_models.runs.prediction import NUMERIC, prefixes
from ppl_models.runs.processes.answers import Answers

_IS_PLACE = np.isin(NUMERIC, ("mean", "lower", "upper"))


def predicted_columns(answers: Answers, target: Numbers, rows: int, level: float) -> dict[str, np.ndarray]:
    """A model that gives only one sd for each point cannot split it, unless error bars tell the noise."""
    values, plan = np.full((rows, len(target.columns), len(NUMERIC)), np.nan), answers.trained.plan
    for index, own in answers.marginals():
        bounds = [own.quantile((1 + side * level) / 2) for side in (-1, 1)]
        stacked = np.column_stack([own.mean, own.sd, own.sd_function, own.sd_noise, *bounds])
        values[answers.pairs[index].rows] = stacked.reshape(-1, *values.shape[1:])
    if not (plan.latent or plan.rank or plan.known_noise):
        values[..., np.isin(NUMERIC, ("sd_function", "sd_noise"))] = np.nan
    for index, column in enumerate(target.columns):
        values[:, index] = values[:, index] * column.scale + column.centre * _IS_PLACE
    return _named(target, list(NUMERIC), values)


def drawn_columns(
    answers: Answers, target: Numbers, rows: int, count: int, smooth: bool, autoregressive: bool
) -> dict[str, np.ndarray]:
    values = np.full((count, rows, len(target.columns)), np.nan)
    for pair, drawn in zip(answers.pairs, answers.draws(count, autoregressive), strict=True):
        values[:, pair.rows] = drawn.smooth if smooth else drawn.observed
    names = [f"draw_{index}" for index in range(count)]
    return _named(target, names, np.moveaxis(target.to_user(values), 0, -1))


def _named(target: Numbers, names: list[str], values: np.ndarray) -> dict[str, np.ndarray]:
    return {
        prefix + name: values[:, column, index]
        for column, prefix in enumerate(prefixes(target.names))
        for index, name in enumerate(names)
    }
