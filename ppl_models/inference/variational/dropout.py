"""Monte Carlo dropout, as variational inference (Gal 2016), in the form that Foong (2022) uses.

Masks are plain zeros and ones, without rescaling. Convolutions are never dropped. Linear terms are dropped
like the hidden units beside them, or else they could take over the fit and leave it no variance.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, KeptDraws, numpy_generator
from ppl_models.inference.batches import Batch
from ppl_models.inference.descent import DescentSettings, minimise
from ppl_models.inference.variational.closed_form import expected_log_likelihood
from ppl_models.models.capabilities import HasLayers, has_gaussian_noise, has_gaussian_prior
from ppl_models.models.model import Model
from ppl_models.nn.families import Dropout
from ppl_models.nn.mlp import Layer
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Positive


class DropoutSettings(DescentSettings, KeptDraws):
    rate: Positive = Field(0.05, lt=1, description="the chance that a unit is dropped")
    drop_inputs: bool = Field(False, description="drop the inputs too, as in Theorem 3 of Foong (2022)")

    def rates(self, model: HasLayers) -> tuple[float, ...]:
        """The chance that each layer loses one of its inputs."""
        first = self.rate if self.drop_inputs or model.channels else 0.0
        return (*[0.0] * len(model.channels), first, *[self.rate] * model.depth)


@dataclass(frozen=True)
class Objective:
    """Minus the ELBO, up to a constant.

    Masks are drawn afresh for each row. Under Gaussian noise of a fixed size the last one is averaged over in
    closed form, so with one hidden layer and the inputs kept nothing is random.
    """

    model: HasLayers
    rates: tuple[float, ...]

    def __call__(self, layers: list[Layer], batch: Batch, key: PRNGKeyArray) -> Array:
        model, rates, x = self.model, self.rates, batch.x[:, : self.model.inputs]
        keys, pairs = jax.random.split(key, len(layers)), [(layer.weight, layer.bias) for layer in layers]
        network = model.assemble(
            [partial(_dropped, *parts) for parts in zip(layers, rates, keys, strict=True)]
        )
        if has_gaussian_noise(model):
            moments = Dropout(pairs[-1:], rates[-1:]).moments(network.features(x).T)
            log_likelihood = expected_log_likelihood(model, *moments, batch)
        else:
            log_likelihood = jnp.sum(batch.weight * model.observe(network(x), {}, batch.x).log_prob(batch.y))
        return Dropout(pairs, rates).divergence(model.prior_sds({})) - log_likelihood


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: DropoutSettings) -> WeightDraws:
    rng, rates = numpy_generator(key), settings.rates(model)

    def uniform(shape: tuple[int, ...], fan_in: int) -> Array:
        return jnp.asarray(rng.uniform(-1, 1, shape) / np.sqrt(fan_in))

    start = [Layer(uniform(shape, shape[1]), uniform(shape[:1], shape[1])) for shape in model.layer_shapes]
    descent = minimise(Objective(model, rates), start, model, data, key, settings, title="MC dropout")

    # Dropping a unit zeroes the weights that leave it, so a mask is just a draw of the model's own sites.
    draws = []
    for layer, rate, (weight_sd, bias_sd) in zip(descent.parameters, rates, model.prior_sds({}), strict=True):
        kept = rng.random((1, settings.draws, 1, len(weight_sd))) >= rate
        bias = np.tile(layer.bias / bias_sd, (1, settings.draws, 1))
        draws.append((np.asarray(layer.weight / weight_sd) * kept, np.asarray(bias)))
    return WeightDraws(model=model, sites=model.weight_sites(draws), **descent.outcome())


def _dropped(layer: Layer, rate: float, key: PRNGKeyArray, units: Array) -> Array:
    return layer(units * jax.random.bernoulli(key, 1 - rate, units.shape) if rate else units)


def accepts(model: Model, rows: int) -> bool:
    has_hidden_layer = isinstance(model, HasLayers) and model.depth >= 1
    return has_hidden_layer and has_gaussian_prior(model) and model.temperature == 1


BACKEND = Backend(
    "dropout",
    "Monte Carlo dropout on the hidden units, and on the inputs if asked",
    DropoutSettings,
    fit,
    infers_scales=False,
    needs="a built-in model with a Gaussian prior, temperature 1 and at least one hidden layer (model.depth)",
    accepts=accepts,
)
