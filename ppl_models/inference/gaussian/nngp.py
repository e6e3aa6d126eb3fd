"""Exact inference in the Gaussian process that the network becomes at infinite width."""

import jax
from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data
from ppl_models.models.capabilities import GAUSSIAN_LAST_LAYER, HasLayers, has_gaussian_last_layer
from ppl_models.predictors.gaussian_process import GaussianProcess
from ppl_models.settings import Settings

_MOST_ROWS = 10_000  # Their covariance takes 800 MB, and its Cholesky factor as much again.


class NNGPSettings(Settings):
    """There is nothing to tune."""


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: NNGPSettings) -> GaussianProcess:
    process = GaussianProcess(model=model, x=data.x, y=data.y, seed=int(jax.random.key_data(key)[-1]))
    process.info.update(log_evidence=process.log_evidence, jitter=process.jitter)
    return process


BACKEND = Backend(
    "nngp",
    "the exact Gaussian process of the same network at infinite width",
    NNGPSettings,
    fit,
    infers_scales=False,
    needs=f"{GAUSSIAN_LAST_LAYER}; and at most {_MOST_ROWS:,} rows, since its memory grows as their square",
    accepts=lambda model, rows: has_gaussian_last_layer(model) and rows <= _MOST_ROWS,
)
