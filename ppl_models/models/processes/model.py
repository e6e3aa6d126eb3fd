"""A neural process as a NumPyro model of the targets given the context, on points and on grids alike."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers

from ppl_models.data.task import Cells, Points, Values
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive

_UNIT_DENSITY = (2 * np.pi) ** -0.5  # A normal of this sd has a log density of zero at its mean.


def neural_process(
    network: NeuralProcess, encoded: Encoded, target: Points | Cells, noise_cap: ArrayLike = np.inf
) -> None:
    """For a batch of tasks: the latent `z` as the encoder has it, if there is one, and then the targets `y`.

    The `target` set is a cleaned one. The sd that the network predicts is held below `noise_cap`, which makes
    the latent explain the rest.
    """
    with numpyro.plate("tasks", len(target.x)):
        latent = None if encoded.location is None else numpyro.sample("z", latent_distribution(encoded))
        predictive = network.decode(encoded, latent, target)
        numpyro.sample(
            "y", observation(network.likelihood, predictive, target, noise_cap), obs=observed(target)
        )


def log_likelihood(
    network: NeuralProcess,
    encoded: Encoded,
    latent: Array | None,
    target: Points | Cells,
    cap: ArrayLike = np.inf,
) -> Array:
    """Of each task's targets together. Draws of the latent, along a first axis, give draws × tasks."""
    with numpyro.validation_enabled(False), handlers.block():
        model = handlers.substitute(neural_process, {"z": latent})
        site = handlers.trace(model).get_trace(network, encoded, target.cleaned(), cap)["y"]
        with jax.default_matmul_precision("highest"):
            return site["fn"].log_prob(site["value"])


def latent_distribution(encoded: Encoded) -> dist.Distribution:
    normal = dist.Normal(encoded.location, encoded.scale, validate_args=False)
    return normal.to_event(encoded.location.ndim - 1)


def observed(target: Points | Cells) -> Values:
    """Each task's values, laid end to end."""
    return target.y.reshape(len(target.y), -1)


def observation(
    name: str, predictive: Predictive, target: Points | Cells, noise_cap: ArrayLike = np.inf
) -> dist.Distribution:
    """The distribution of what is `observed`. A value that is not live adds nothing to its density."""

    def flat(values: Values) -> Values:
        return values.reshape(*values.shape[: 1 - target.y.ndim], -1)

    if target.error is None:
        likelihood = LIKELIHOODS[name]
        parameters = dict(zip(likelihood.parameter_names, map(flat, predictive.parameters), strict=True))
        return likelihood.distribution(parameters).mask(flat(target.live)).to_event(1)
    # Error bars and covariances add up only between Gaussians.
    mean, sd = predictive.parameters[0], jnp.minimum(predictive.parameters[1], noise_cap)
    mean = flat(jnp.where(target.live, mean, 0))
    variance = flat(jnp.where(target.live, sd**2 + target.error**2, _UNIT_DENSITY**2))
    if predictive.factor is None:
        return dist.Normal(mean, jnp.sqrt(variance)).to_event(1)
    factor = jnp.where(target.live[..., None], predictive.factor, 0)
    with jax.default_matmul_precision("highest"):  # Even in training, a covariance is kept out of TF32.
        return dist.LowRankMultivariateNormal(mean, factor.reshape(*mean.shape, -1), variance)
