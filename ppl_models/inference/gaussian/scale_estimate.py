"""Point estimates of the scales and noise, for backends that cannot infer them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import MultivariateNormal
from numpyro.distributions.transforms import biject_to
from scipy.optimize import OptimizeResult, minimize

from ppl_models.compilation import jit
from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.gaussian.evidence import maximise_evidence
from ppl_models.models import wide_limit
from ppl_models.models.capabilities import (
    HasLayers,
    HasPriorScales,
    has_dense_layers,
    has_gaussian_last_layer,
)
from ppl_models.models.model import Sites

# The wide limit's evidence costs the cube of the rows, so it takes a subsample; a first guess needs fewer.
_MOST_ROWS, _GUESS_ROWS = 500, 200
# Quick wiggles pass for noise, unless the search starts from large weights. So noise above this share of the
# target's sd brings a second search, from prior scales that are this many times larger.
_MUCH_NOISE, _SHARPER = 0.5, 6
_NODES = 3  # Enough to place the scales, at a seventh of the cost.


def estimate_scales(model: HasPriorScales, data: Data, key: PRNGKeyArray) -> tuple[HasPriorScales, str]:
    """The model with its scales fixed at their mode on a log scale, and the approximation that found it."""
    if has_gaussian_last_layer(model) and len(data.y) <= 2 * _MOST_ROWS:
        return model.fixed_at(_under_wide_limit(model, data, _MOST_ROWS)), "the network's wide limit"
    return maximise_evidence(model, first_guess(model, data), data, key).model, "a Laplace approximation"


def first_guess(model: HasPriorScales, data: Data) -> Sites:
    """Scales at which the network can fit the data, so that a search does not stop at calling them noise."""
    if not has_dense_layers(model) or model.family.support != "real":
        return {}
    simple = replace(model, likelihood="gaussian", targets=1, noise=None, known_noise=False)
    first_target = replace(data, y=data.y.reshape(len(data.y), -1)[:, 0])
    scales = _under_wide_limit(simple, first_target, _GUESS_ROWS)
    return {name: scales[name] for name in model.inferred}


def _under_wide_limit(model: HasLayers, data: Data, most_rows: int) -> dict[str, np.ndarray]:
    rows = np.random.default_rng(0).permutation(len(data.y))[:most_rows]
    with jax.enable_x64(True):
        priors = model.scale_priors()
        start, unravel = ravel_pytree(jax.tree.map(np.log, model.typical_scales()))

        def constrained(point: Array) -> dict[str, Array]:
            return {name: biject_to(priors[name].support)(value) for name, value in unravel(point).items()}

        @jit
        @jax.value_and_grad
        def cost(point: Array, x: Array, y: Array) -> Array:
            scales = constrained(point)
            matrix = wide_limit.covariance(model, scales, x, x, _NODES)
            noise = x[:, -1] if model.known_noise else model.scales(scales)["noise"]
            matrix += jnp.diag(noise**2 + 1e-12 * jnp.diag(matrix))
            log_prior = sum(priors[name].log_prob(value) for name, value in scales.items()) + point.sum()
            gaussian = MultivariateNormal(scale_tril=jnp.linalg.cholesky(matrix), validate_args=False)
            return -(gaussian.log_prob(y) + log_prior) / len(y)

        def search(first: np.ndarray) -> OptimizeResult:
            return minimize(
                lambda point: jax.device_get(cost(point, data.x[rows].astype(float), data.y[rows])),
                first,
                jac=True,
                method="L-BFGS-B",
                bounds=[(value - 12, value + 6) for value in np.asarray(start)],
                options={"maxiter": 200, "ftol": 1e-6},
            )

        result = search(np.asarray(start))
        if constrained(result.x).get("noise", 0) > _MUCH_NOISE * model.target_sd:
            typical = model.typical_scales()
            sharper = {name: np.log(typical[name] * (1 if name == "noise" else _SHARPER)) for name in typical}
            result = min(result, search(np.asarray(ravel_pytree(sharper)[0])), key=lambda found: found.fun)
        if not np.isfinite(result.fun):
            raise FitError(
                "The scales and noise could not be estimated. Keep data.standardize on, "
                "or fix model.weight_scale, model.bias_scale and model.noise."
            )
        return jax.device_get(constrained(result.x))
