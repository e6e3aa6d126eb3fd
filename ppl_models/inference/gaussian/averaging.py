"""A linearised network's posterior with its scales and noise averaged over, for a table of few rows.

Linearised, the network is a Gaussian process whose covariance is a sum over the groups of weights that share
a scale. So the scales have a posterior in closed form, and given them so do the weights.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.distributions.block_gaussian import BlockGaussian
from ppl_models.inference.backend import Data
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.scale_posterior import ScalePosterior
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.flat import FlatModel, chunks
from ppl_models.models.model import Sites
from ppl_models.predictors.linearised import at_mode

_PRIOR_SCALES = ("weight_scale", "bias_scale")


def averaged(
    model: HasLayers, fixed: HasLayers, mode: np.ndarray, data: Data, rng: np.random.Generator, count: int
) -> dict[str, Any]:
    """The fields of a `Linearised` with `count` draws. It is linearised at the `mode` of the `fixed` model.

    Its weights stay in units of that model's prior scales, and only its noise is a site.
    """
    flat, x, estimates = FlatModel(fixed), data.x.astype(float), fixed.fixed_scales()
    with jax.enable_x64(True):
        parts = [
            [np.asarray(part)[:real] for part in at_mode(flat, mode, rows)]
            for rows, real in chunks(x, flat.size)
        ]
    location, _, jacobian = map(np.concatenate, zip(*parts, strict=True))
    jacobian = jacobian.reshape(len(x), -1)
    y, groups = (
        data.y - location + jacobian @ mode,
        np.hstack([*map(np.ravel, model.scale_groups().values())]),
    )

    def prior_sds(scales: Sites) -> Array:
        ratios = [model.scales(scales)[name] / np.array(estimates[name]) for name in _PRIOR_SCALES]
        return jnp.hstack(ratios)[groups]

    def covariance(scales: Sites, x: Array) -> Array:
        return (scaled := jacobian * prior_sds(scales)) @ scaled.T

    drawn = ScalePosterior(model, covariance, x, y).draws(rng)
    with jax.enable_x64(True):
        given = jax.jit(
            jax.vmap(lambda scales: (prior_sds(scales), model.noise_at(scales, jnp.asarray(x))[:, 0]))
        )(drawn)
    sds, noises = jax.device_get(given)
    owners, weights = np.arange(count) % len(sds), np.empty((count, len(mode)))
    for owner, (sd, noise) in enumerate(zip(sds, noises, strict=True)):  # Matheron's rule
        prior = rng.normal(0, sd, (np.sum(owners == owner), len(mode)))
        misfit = y - rng.normal(prior @ jacobian.T, noise)
        gram = jacobian * sd**2 @ jacobian.T + np.diag(noise**2)
        weights[owners == owner] = prior + np.linalg.solve(gram, misfit.T).T @ (jacobian * sd**2)

    result = model.fixed_at({name: estimates[name] for name in _PRIOR_SCALES})
    floors = result.scale_floors()
    logs = [np.log(drawn[name] - floors[name]).reshape(len(sds), -1)[owners] for name in result.inferred]
    vectors = np.hstack([*logs, weights]).astype(np.float32)
    centre = np.append(np.zeros(vectors.shape[1] - len(mode)), mode)
    sites = Density(result, len(y)).as_draws(vectors[None])
    return {"model": result, "sites": sites, "gaussian": BlockGaussian(centre, []), "vectors": vectors}
