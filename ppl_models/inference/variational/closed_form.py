"""Mean-field VI for a dense network with Gaussian noise, whose ELBO needs only the moments of its output."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.batches import Batch
from ppl_models.inference.descent import minimise
from ppl_models.inference.variational.guides import GuideSettings, starting_point
from ppl_models.models.capabilities import HasLayers, has_dense_layers, has_gaussian_noise, has_gaussian_prior
from ppl_models.models.model import Model
from ppl_models.nn.families import MeanField
from ppl_models.predictors.weight_draws import WeightDraws


def applies(model: Model) -> TypeGuard[HasLayers]:
    is_gaussian = has_gaussian_noise(model) and has_gaussian_prior(model) and model.temperature == 1
    return is_gaussian and has_dense_layers(model) and not model.inferred


@dataclass(frozen=True)
class NegativeELBO:
    """A loss of each layer's means and log sds. If `is_raw`, those are in units of the prior's sds."""

    model: HasLayers
    particles: int
    is_raw: bool

    def __call__(self, parameters: PyTree, batch: Batch, key: PRNGKeyArray) -> Array:
        model, (means, log_sds), prior = self.model, parameters, self.model.prior_sds({})
        if self.is_raw:
            means = jax.tree.map(jnp.multiply, means, prior)
            log_sds = jax.tree.map(lambda log_sd, sd: log_sd + jnp.log(sd), log_sds, prior)
        family = MeanField(means, log_sds, model.activation, bool(model.linear))
        mean, variance = family.moments(model.correlated(batch.x[:, : model.inputs].T).T, key, self.particles)
        return family.divergence(prior) - expected_log_likelihood(model, mean, variance, batch)


def expected_log_likelihood(model: HasLayers, mean: Array, variance: Array, batch: Batch) -> Array:
    """Under Gaussian noise, given the mean and the variance of the network's outputs."""
    distribution = model.observe(mean, {}, batch.x)
    spread = jnp.sum(variance / distribution.variance.reshape(len(mean), -1), axis=1) / 2
    return jnp.sum(batch.weight * (distribution.log_prob(batch.y) - spread))


def fit(model: HasLayers, data: Data, key: PRNGKeyArray, settings: GuideSettings, draws: int) -> WeightDraws:
    is_raw, rng = settings.initialisation == "prior", numpy_generator(key).spawn(1)[0]
    means, sds = starting_point(model, data, key, settings.initialisation)
    names = [(f"raw_weight_{index}", f"raw_bias_{index}") for index in range(len(model.layer_shapes))]
    units = [(1.0, 1.0)] * len(names) if is_raw else jax.device_get(model.prior_sds({}))

    def each(function: Callable[..., ArrayLike], *trees: PyTree) -> PyTree:
        return jax.tree.map(lambda *leaves: np.asarray(function(*leaves), "float32"), *trees, units)

    start = (
        each(lambda name, unit: means[name] * unit, names),
        each(lambda name, unit: np.log(sds.get(name, 0.01 + 0 * means[name]) * unit), names),
    )
    loss = NegativeELBO(model, settings.particles, is_raw)
    descent = minimise(loss, start, model, data, key, settings, title="Variational inference")
    drawn = each(
        lambda mean, log_sd, unit: rng.normal(mean, np.exp(log_sd), (1, draws, *mean.shape)) / unit,
        *jax.device_get(descent.parameters),
    )
    return WeightDraws(model=model, sites=model.weight_sites(drawn), **descent.outcome(guide="mean-field"))
