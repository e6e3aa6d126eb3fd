"""Exact inference in the Gaussian process that the network becomes at infinite width."""

import jax
from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data
from ppl_models.models.bnn import BNN, DENSE_GAUSSIAN
from ppl_models.predictors.gaussian_process import GaussianProcess
from ppl_models.settings import Settings

_MOST_ROWS = 10_000


class NNGPSettings(Settings):
    """There is nothing to tune."""


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: NNGPSettings) -> GaussianProcess:
    process = GaussianProcess(model=model, x=data.x, y=data.y, seed=int(jax.random.key_data(key)[-1]))
    process.info.update(log_evidence=process.log_evidence, jitter=process.jitter)
    return process


BACKEND = Backend(
    "nngp",
    "the exact Gaussian process of the same network at infinite width",
    NNGPSettings,
    fit,
    infers_scales=False,
    needs=f"{DENSE_GAUSSIAN}; and at most {_MOST_ROWS:,} rows, since its memory grows as their square",
    accepts=lambda model, rows: isinstance(model, BNN) and model.is_dense_gaussian and rows <= _MOST_ROWS,
)
