"""A neural process as a NumPyro model of the targets given the context, on points and on grids alike."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers

from ppl_models.data.task import Cells, Points, Values
from ppl_models.distributions.low_rank import LowRankNormal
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
    return _flat(target.y, target)


def observation(
    name: str, predictive: Predictive, target: Points | Cells, noise_cap: ArrayLike = np.inf
) -> dist.Distribution:
    """The distribution of what is `observed`. A value that is not live adds nothing to its density."""
    likelihood, live = LIKELIHOODS[name], _flat(target.live, target)
    parameters = {
        key: _flat(values, target, further=int(likelihood.support == "classes"))
        for key, values in with_error_bars(name, predictive.parameters, target, noise_cap).items()
    }
    if predictive.factor is None:
        return likelihood.distribution(parameters).mask(live).to_event(1)
    mean, factor = (
        jnp.where(live, parameters["location"], 0),
        jnp.where(target.live[..., None], predictive.factor, 0),
    )
    variance = jnp.where(live, parameters["scale"], _UNIT_DENSITY) ** 2
    with jax.default_matmul_precision("highest"):  # Even in training, a covariance is kept out of TF32.
        return LowRankNormal(mean, factor.reshape(*mean.shape, -1), variance)


def with_error_bars(
    name: str, values: tuple[Array, ...], target: Points | Cells, noise_cap: ArrayLike = np.inf
) -> dict[str, Array]:
    """The parameters by name. Only a process with Gaussian noise is given error bars."""
    parameters = dict(zip(LIKELIHOODS[name].parameter_names, values, strict=True))
    if "scale" not in parameters:
        return parameters
    sd = jnp.minimum(parameters["scale"], noise_cap)
    return parameters | {"scale": sd if target.error is None else jnp.sqrt(sd**2 + target.error**2)}


def _flat(values: Values, target: Points | Cells, further: int = 0) -> Values:
    """With each task's values along one axis, before any `further` ones."""
    last = values.ndim - further
    return values.reshape(*values.shape[: last + 1 - target.y.ndim], -1, *values.shape[last:])
