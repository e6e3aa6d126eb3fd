"""Point estimates of the scales and noise, for backends that cannot infer them."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import MultivariateNormal
from numpyro.distributions.transforms import biject_to
from scipy.optimize import minimize

from ppl_models.compilation import jit
from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.gaussian.evidence import maximise_evidence
from ppl_models.models import wide_limit
from ppl_models.models.bnn import BNN
from ppl_models.models.model import Sites
from ppl_models.models.network import Network

_MOST_ROWS = 500
_GUESS_ROWS = 200
_MUCH_NOISE, _SHARPER = 0.5, 6  # Quick wiggles pass for noise, unless the search starts from large weights.
_NODES = 3  # Enough to place the scales, at a seventh of the cost.


def estimate_scales(model: Network, data: Data, key: PRNGKeyArray) -> tuple[Network, str]:
    """Fix what `model` infers at its most probable value, on a log scale; and say under what."""
    if isinstance(model, BNN) and model.is_dense_gaussian and len(data.y) <= 2 * _MOST_ROWS:
        return model.fixed_at(_under_wide_limit(model, data, _MOST_ROWS)), "the network's wide limit"
    return maximise_evidence(model, first_guess(model, data), data, key).model, "a Laplace approximation"


def first_guess(model: Network, data: Data) -> Sites:
    """Scales at which the network can fit the data, so that a search does not stop at calling them noise."""
    if not isinstance(model, BNN) or model.channels or model.family.support != "real":
        return {}
    simple = replace(model, likelihood="gaussian", targets=1, noise=None, known_noise=False)
    first_target = replace(data, y=data.y.reshape(len(data.y), -1)[:, 0])
    scales = _under_wide_limit(simple, first_target, _GUESS_ROWS)
    return {name: scales[name] for name in model.inferred}


def _under_wide_limit(model: BNN, data: Data, most_rows: int) -> dict[str, np.ndarray]:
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

        def search(first: np.ndarray) -> Any:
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
            sharper = {
                name: np.log(own * (1 if name == "noise" else _SHARPER))
                for name, own in model.typical_scales().items()
            }
            result = min(result, search(np.asarray(ravel_pytree(sharper)[0])), key=lambda own: own.fun)
        if not np.isfinite(result.fun):
            raise FitError(
                "The scales and noise could not be estimated. Keep data.standardize on, "
                "or fix model.weight_scale, model.bias_scale and model.noise."
            )
        return jax.device_get(constrained(result.x))
