"""Probabilistic backpropagation (Hernández-Lobato and Adams 2015).

Each weight is an independent Gaussian. Means and variances go forward through the network for one row at a
time, and the gradient of that row's marginal likelihood updates them (assumed density filtering).
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.compilation import jit
from ppl_models.errors import FitError
from ppl_models.inference.backend import Backend, Data, KeptDraws, numpy_generator
from ppl_models.models.capabilities import GAUSSIAN_LAST_LAYER, HasLayers, has_gaussian_last_layer
from ppl_models.nn.activations import ACTIVATIONS
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.progress import progress_bar
from ppl_models.settings import Count

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(12)  # Exact for polynomials up to degree 23.

Moments = list[tuple[Array, Array]]
"""Each layer's means and variances, in units of the prior sd, with the bias as a last column."""


class PBPSettings(KeptDraws):
    epochs: Count | None = Field(
        None, description="passes over the rows. Unset, the paper's 40, or fewer past 10,000 rows"
    )


def output_moments(model: HasLayers, layers: Moments, row: Array) -> tuple[Array, Array]:
    """The mean and variance of f, with each layer's units taken to be independent Gaussians."""
    mean, variance = model.correlated(row[: model.inputs]), jnp.zeros(model.inputs)
    for index, ((means, variances), sds) in enumerate(zip(layers, model.prior_sds({}), strict=True)):
        if index:
            mean, variance = _activated(model.activation, mean, variance)
        if model.linear and index == model.depth:
            mean, variance = jnp.append(mean, row[: model.inputs]), jnp.pad(variance, (0, model.inputs))
        sd = jnp.append(*sds)
        mean, variance = jnp.append(mean, 1) * sd, jnp.append(variance, 0) * sd**2
        mean, variance = means @ mean, variances @ (mean**2 + variance) + means**2 @ variance
    return mean[0], variance[0]


def absorb(model: HasLayers, layers: Moments, row: Array, target: Array) -> tuple[Moments, Array]:
    """Match the moments of the posterior after one more row. Also gives that row's log predictive density."""

    def log_evidence(layers: Moments) -> Array:
        mean, variance = output_moments(model, layers, row)
        return norm.logpdf(target, mean, jnp.sqrt(variance + model.noise_at({}, row[None])[0, 0] ** 2))

    value, slopes = jax.value_and_grad(log_evidence)(layers)
    updated = []
    for (mean, variance), (by_mean, by_variance) in zip(layers, slopes, strict=True):
        new_mean = mean + variance * by_mean
        new_variance = variance - variance**2 * (by_mean**2 - 2 * by_variance)
        valid = (new_variance > 0) & jnp.isfinite(new_variance + new_mean)
        updated.append((jnp.where(valid, new_mean, mean), jnp.where(valid, new_variance, variance)))
    return updated, value


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: PBPSettings) -> WeightDraws:
    rng, rows = numpy_generator(key), len(data.y)
    epochs = settings.epochs or int(np.clip(400_000 // rows, 1, 40))
    # Random means tell the hidden units apart. With the variances they still make up the prior's spread.
    spread = 0.9 if model.depth else 0.0
    shapes = [(fan_out, fan_in + 1) for fan_out, fan_in in model.layer_shapes]
    layers = [(spread * rng.normal(size=shape), np.full(shape, 1 - spread**2)) for shape in shapes]
    epoch = jit(lambda layers, x, y: jax.lax.scan(lambda now, row: absorb(model, now, *row), layers, (x, y)))

    with progress_bar("Probabilistic backpropagation", epochs) as update:
        for number in range(epochs):
            order = rng.permutation(rows)
            layers, values = epoch(layers, data.x[order], data.y[order])
            update(number + 1)
    if not np.isfinite(values).all():
        raise FitError("Probabilistic backpropagation broke down. Keep data.standardize on, or use auto.")

    draws = [
        (mean + np.sqrt(variance) * rng.normal(size=(1, settings.draws, *mean.shape))).astype(np.float32)
        for mean, variance in jax.device_get(layers)
    ]
    note = f"Each of the {epochs} epochs counts the rows as new, which narrows the posterior."
    return WeightDraws(
        model=model,
        sites=model.weight_sites([(layer[..., :-1], layer[..., -1]) for layer in draws]),
        info={"epochs": epochs},
        notes=(note,) if epochs > 1 else (),
    )


def _activated(activation: str, mean: Array, variance: Array) -> tuple[Array, Array]:
    """The moments after the activation: exact for ReLU, and otherwise by Gauss–Hermite quadrature."""
    sd = jnp.sqrt(variance + 1e-12)
    if activation == "relu":
        active, edge = norm.cdf(mean / sd), sd * norm.pdf(mean / sd)
        first = mean * active + edge
        return first, jnp.maximum((mean**2 + variance) * active + mean * edge - first**2, 0)
    values, masses = ACTIVATIONS[activation](mean + sd * _NODES[:, None]), _MASSES / _MASSES.sum()
    first = masses @ values
    return first, masses @ (values - first) ** 2


BACKEND = Backend(
    "pbp",
    "probabilistic backpropagation",
    PBPSettings,
    fit,
    infers_scales=False,
    needs=GAUSSIAN_LAST_LAYER,
    accepts=lambda model, rows: has_gaussian_last_layer(model),
)
