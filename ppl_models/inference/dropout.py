"""Monte Carlo dropout, as variational inference (Gal 2016), in the form that Foong (2022) uses.

Hidden units are dropped and inputs are not. Masks are plain zeros and ones, without rescaling.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, numpy_generator
from ppl_models.inference.descent import DescentSettings, adam, descend
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.nn.mlp import MLP, Layer
from ppl_models.settings import Positive


class DropoutSettings(DescentSettings):
    rate: Positive = Field(0.05, lt=1, description="the chance that a hidden unit is dropped")


def objective(network: MLP, model: BNN, x: Array, y: Array, rate: float, key: PRNGKeyArray) -> Array:
    """Minus the ELBO, up to a constant.

    Earlier layers' masks are drawn afresh for each row. The last one's is averaged over in closed form, so
    with one hidden layer nothing is random.
    """
    keep = 1 - rate
    masks = [*jax.random.bernoulli(key, keep, (model.depth - 1, model.width, len(x))), jnp.ones(())]
    features, output = network.features(x, masks), network.layers[-1]
    mean = keep * output.weight[0] @ features + output.bias[0]
    variance = keep * rate * output.weight[0] ** 2 @ features**2
    noise = model.scales({})["noise"]
    misfit = jnp.sum((y - mean) ** 2 + variance) / (2 * noise**2) + len(y) * jnp.log(
        noise * np.sqrt(2 * np.pi)
    )
    penalty = sum(
        (keep if index else 1.0) * jnp.sum((layer.weight / weight_sd) ** 2)
        + jnp.sum((layer.bias / bias_sd) ** 2)
        for index, (layer, (weight_sd, bias_sd)) in enumerate(
            zip(network.layers, model.prior_sds({}), strict=True)
        )
    )
    return misfit + penalty / 2


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: DropoutSettings) -> WeightDraws:
    rng = numpy_generator(key)

    def uniform(shape: tuple[int, ...], fan_in: int) -> Array:
        return jnp.asarray(rng.uniform(-1, 1, shape) / np.sqrt(fan_in))

    layers = [Layer(uniform(shape, shape[1]), uniform(shape[:1], shape[1])) for shape in model.layer_shapes]
    network, optimiser = MLP(layers, model.activation), adam(settings)
    x, y = jnp.asarray(data.x), jnp.asarray(data.y)

    def step(state: Any) -> tuple[Any, Array]:
        network, moments, count = state
        mask_key = jax.random.fold_in(key, count)
        loss, gradient = jax.value_and_grad(objective)(network, model, x, y, settings.rate, mask_key)
        updates, moments = optimiser.update(gradient, moments)
        return (optax.apply_updates(network, updates), moments, count + 1), loss

    start = (network, optimiser.init(network), jnp.zeros((), int))
    descent = descend(step, lambda state: state[0], start, settings, rows=len(y), title="MC dropout")

    # Dropping a unit zeroes the weights that leave it, so a mask is just a draw of the model's own sites.
    draws = []
    for index, (layer, (weight_sd, bias_sd)) in enumerate(
        zip(descent.parameters.layers, model.prior_sds({}), strict=True)
    ):
        kept = rng.random((1, settings.draws, 1, len(weight_sd))) >= (settings.rate if index else 0)
        bias = np.tile(layer.bias / bias_sd, (1, settings.draws, 1))
        draws.append((np.asarray(layer.weight / weight_sd) * kept, np.asarray(bias)))
    return WeightDraws(model=model, sites=model.weight_sites(draws), **descent.outcome())


BACKEND = Backend(
    "dropout",
    "Monte Carlo dropout on the hidden units",
    DropoutSettings,
    fit,
    infers_scales=False,
    needs="at least one hidden layer (model.depth)",
    accepts=lambda model, rows: model.depth >= 1,
)
