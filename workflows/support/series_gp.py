"""The Gaussian processes of `np_series.py`: a level, a Matérn-5/2 curve and noise, by marginal likelihood.

On a folded coordinate the kernel is periodic. Error bars add to the noise. A series' own fit starts from
the shared one and stays within a factor of ten of it, since a few points would otherwise give no noise.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jax.scipy.stats import multivariate_normal
from scipy.stats import norm

_MOST_SERIES, _MOST_POINTS = 256, 48  # for the shared fit


def covariance(theta: Any, x: Any, error: Any, period: float | None) -> Any:
    level, amplitude, length, noise = jnp.exp(theta)
    gap = x[:, None] - x
    scaled = (
        5**0.5 * jnp.abs(gap if period is None else jnp.sin(jnp.pi * gap / period) * period / jnp.pi) / length
    )
    curve = (1 + scaled + scaled**2 / 3) * jnp.exp(-scaled)
    return level**2 + amplitude**2 * curve + jnp.diag(noise**2 + error**2)


def evidence(theta: Any, series: Any, period: float | None) -> Any:
    x, y, error, live = series
    matrix = jnp.where(live[:, None] * live, covariance(theta, x, error, period), jnp.eye(len(x)))
    return multivariate_normal.logpdf(y, 0 * y, matrix)


def maximise(objective: Callable[[Any], Any], start: Any, reach: float) -> Any:
    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, 150))

    def step(_: int, carry: Any) -> Any:
        updates, state = optimiser.update(-jax.grad(objective)(carry[0]), carry[1])
        return jnp.clip(carry[0] + updates, start - reach, start + reach), state

    return jax.lax.fori_loop(0, 150, step, (start, optimiser.init(start)))[0]


@jax.enable_x64(True)
def gaussian_processes(
    study: Any, training: pd.DataFrame, context: pd.DataFrame, targets: pd.DataFrame
) -> list[dict[str, Any]]:
    values, period = training[study.target], study.period

    def arrays(rows: pd.DataFrame) -> np.ndarray:
        error = rows[study.error] if study.error else np.zeros(len(rows))
        return np.array(
            [rows[study.coordinate], rows[study.target] - values.mean(), error, np.ones(len(rows))], float
        )

    def batch(parts: list[np.ndarray]) -> np.ndarray:
        size = max(part.shape[1] for part in parts)
        return np.array([np.pad(part, ((0, 0), (0, size - part.shape[1]))) for part in parts])

    shuffled = training.sample(frac=1, random_state=0).groupby(study.series, sort=False)
    pooled = batch([arrays(rows[:_MOST_POINTS]) for _, rows in list(shuffled)[:_MOST_SERIES]])
    start = jnp.log(
        jnp.array([values.std(), values.std() / 2, training[study.coordinate].std(), values.std() / 5])
    )
    each = partial(evidence, period=period)
    shared = maximise(lambda theta: jax.lax.map(partial(each, theta), pooled).sum(), start, 7)

    contexts, groups = dict(tuple(context.groupby(study.series))), list(targets.groupby(study.series))
    context_arrays = [arrays(contexts.get(name, context[:0])) for name, _ in groups]
    fitted = jax.lax.map(
        lambda series: maximise(lambda theta: each(theta, series), shared, np.log(10)), batch(context_arrays)
    )
    joined = batch(
        [np.hstack([series, arrays(rows)]) for series, (_, rows) in zip(context_arrays, groups, strict=True)]
    )
    results = []
    for method, thetas in (
        ("GP for each series", fitted),
        ("GP, shared", jnp.tile(shared, (len(context_arrays), 1))),
    ):
        matrices, scores = (
            np.asarray(jax.vmap(partial(covariance, period=period))(thetas, joined[:, 0], joined[:, 2])),
            [],
        )
        for observed, whole, matrix in zip(context_arrays, joined, matrices, strict=True):
            old, new = slice(observed.shape[1]), slice(observed.shape[1], int(whole[3].sum()))
            weights = np.linalg.solve(matrix[old, old], matrix[old, new]).T
            sd = np.sqrt(np.diag(matrix[new, new] - weights @ matrix[old, new]))
            scores.append([whole[1, new] - weights @ observed[1], sd])
        error, sd = np.hstack(scores)
        row = {
            "method": method,
            "log_likelihood": norm.logpdf(error, 0, sd).mean(),
            "rmse": np.mean(error**2) ** 0.5,
        }
        results.append(row | {"coverage": np.mean(np.abs(error) <= norm.ppf(0.95) * sd)})
    return results
