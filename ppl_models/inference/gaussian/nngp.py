"""Exact inference in the Gaussian process that the network becomes at infinite width."""

import jax
from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data, numpy_generator
from ppl_models.inference.gaussian.scale_estimate import estimate_scales, under_wide_limit
from ppl_models.inference.gaussian.scale_posterior import FEW_ROWS
from ppl_models.models.capabilities import GAUSSIAN_LAST_LAYER, HasLayers, has_gaussian_last_layer
from ppl_models.predictors.gaussian_process import GaussianProcess
from ppl_models.settings import Settings

_MOST_ROWS = 10_000  # Their covariance takes 800 MB, and its Cholesky factor as much again.


class NNGPSettings(Settings):
    """There is nothing to tune."""


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: NNGPSettings) -> GaussianProcess:
    seed, scales, notes = int(jax.random.key_data(key)[-1]), {}, []
    if model.inferred and len(data.y) > FEW_ROWS:
        model, note = estimate_scales(model, data, key, "nngp")
        notes.append(note)
    elif model.inferred:
        scales = under_wide_limit(model, data, FEW_ROWS).draws(numpy_generator(key))
        notes.append(f"With so few rows, nngp averaged over {model.inferred_in_words}.")
    process = GaussianProcess(model=model, x=data.x, y=data.y, seed=seed, scales=scales, notes=tuple(notes))
    process.info.update(
        {"jitter": process.jitter} | ({} if scales else {"log_evidence": process.log_evidence})
    )
    return process


BACKEND = Backend(
    "nngp",
    "the exact Gaussian process of the same network at infinite width",
    NNGPSettings,
    fit,
    infers_scales=False,
    estimates_scales=True,
    needs=f"{GAUSSIAN_LAST_LAYER}; and at most {_MOST_ROWS:,} rows, since its memory grows as their square",
    accepts=lambda model, rows: has_gaussian_last_layer(model) and rows <= _MOST_ROWS,
)
