"""Point estimates of the scales and noise, for backends that cannot infer them."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array
from numpyro.distributions import MultivariateNormal
from numpyro.distributions.transforms import biject_to
from scipy.optimize import minimize

from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.compiling import jit
from ppl_models.models import wide_limit
from ppl_models.models.bnn import BNN

_MOST_ROWS = 500
_NODES = 3  # Enough to place the scales, at a seventh of the cost.


def estimate_scales(model: BNN, data: Data) -> BNN:
    """Fix what `model` infers at its most probable value, on a log scale, under the wide limit."""
    rows = np.random.default_rng(0).permutation(len(data.y))[:_MOST_ROWS]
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
            matrix += jnp.diag(model.scales(scales)["noise"] ** 2 + 1e-12 * jnp.diag(matrix))
            log_prior = sum(priors[name].log_prob(value) for name, value in scales.items()) + point.sum()
            gaussian = MultivariateNormal(scale_tril=jnp.linalg.cholesky(matrix), validate_args=False)
            return -(gaussian.log_prob(y) + log_prior) / len(y)

        result = minimize(
            lambda point: jax.device_get(cost(point, data.x[rows], data.y[rows])),
            np.asarray(start),
            jac=True,
            method="L-BFGS-B",
            bounds=[(value - 12, value + 6) for value in np.asarray(start)],
            options={"maxiter": 200, "ftol": 1e-6},
        )
        if not np.isfinite(result.fun):
            raise FitError(
                "The scales and noise could not be estimated. Keep data.standardize on, "
                "or fix model.weight_scale, model.bias_scale and model.noise."
            )
        return model.fixed_at(constrained(result.x))
