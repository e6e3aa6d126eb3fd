"""Averaging an approximate posterior over the scales and noise, for a table of few rows.

A mode of so few rows uses few of the hidden units, and a network that is linearised there lacks every
function that the others could add. So the draws go through the network itself, with an exact output layer.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.inference.backend import Data
from ppl_models.inference.gaussian.scale_estimate import under_wide_limit
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Sites


def averaged(model: HasLayers, weights: Sites, data: Data, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """All the sites, from one chain of raw `weights`, of which only the hidden layers' are kept.

    The scales and noise come from their posterior under the wide limit, and the output layer from its own
    given the rest.
    """
    *_, weight_name, bias_name = model.weight_shapes()
    count, x = weights[bias_name].shape[1], data.x.astype(float)
    scales = under_wide_limit(model, data, len(x)).draws(rng)
    sites = {name: values[np.arange(count) % len(values)] for name, values in scales.items()}
    sites |= {name: np.asarray(weights[name][0]) for name in model.weight_shapes()}

    def output_layer(sites: Sites, prior: Array, errors: Array) -> Array:
        """By Matheron's rule, from standard normals for its prior and for the noise."""

        def outputs(layer: Array) -> Array:
            parts = {weight_name: layer[None, :-1], bias_name: layer[-1:]}
            return model.outputs({**sites, **parts}, jnp.asarray(x))[:, 0]

        features, noise = jax.jacfwd(outputs)(prior), model.noise_at(sites, jnp.asarray(x))[:, 0]
        misfit = data.y - features @ prior - noise * errors
        return prior + jnp.linalg.solve(features @ features.T + jnp.diag(noise**2), misfit) @ features

    normals = [rng.normal(size=(count, size)) for size in (model.layer_shapes[-1][1] + 1, len(x))]
    with jax.enable_x64(True):
        layers = np.asarray(jax.lax.map(lambda parts: output_layer(*parts), (sites, *normals)))
    sites |= {weight_name: layers[:, None, :-1], bias_name: layers[:, -1:]}
    return {name: values[None].astype(np.float32) for name, values in sites.items()}
