"""The mean-field ELBO with noise drawn for each row's pre-activations (Kingma et al. 2015)."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.elbo import ELBO

from ppl_models.models.capabilities import HasLayers, has_gaussian_prior
from ppl_models.nn.mlp import Layer


class LocalELBO(ELBO):
    """It has the same expectation as the usual estimate, and less variance."""

    def __init__(self, network: HasLayers, rows: int, particles: int) -> None:
        super().__init__(particles)
        self.network, self.rows = network, rows

    def loss(
        self,
        rng_key: PRNGKeyArray,
        param_map: dict,
        model: object,
        guide: Callable,
        *batch: Array,
        **_: object,
    ) -> Array:
        estimates = jax.vmap(lambda key: self._estimate(handlers.substitute(guide, param_map), key, *batch))
        return -estimates(jax.random.split(rng_key, self.num_particles)).mean()

    def _estimate(self, guide: Callable, key: PRNGKeyArray, x: Array, y: Array) -> Array:
        model = self.network
        guide_key, *keys = jax.random.split(key, len(model.layer_shapes) + 1)
        trace = handlers.trace(handlers.seed(guide, guide_key)).get_trace(x, y)
        scales, total = {name: trace[name]["value"] for name in model.inferred}, jnp.zeros(())
        for name, prior in model.scale_priors().items():
            total += prior.log_prob(scales[name]) - trace[name]["fn"].log_prob(scales[name])

        normals = {name: trace[name]["fn"].base_dist for name in model.weight_shapes()}
        for name, normal in normals.items():
            if has_gaussian_prior(model):
                log_prior = dist.Normal().log_prob(normal.loc) - normal.scale**2 / 2
            else:
                log_prior = model.unit_prior().log_prob(trace[name]["value"])
            total += jnp.sum(log_prior / model.temperature + normal.entropy())

        means = model.layers(scales | {name: normal.loc for name, normal in normals.items()})
        sds = model.layers(scales | {name: normal.scale for name, normal in normals.items()})
        layers = [partial(_noisy, *parts) for parts in zip(means, sds, keys, strict=True)]
        distribution = model.observe(model.assemble(layers)(x[:, : model.inputs]), scales, x)
        return total + distribution.log_prob(y).mean() * self.rows / model.temperature


def _noisy(mean: Layer, sd: Layer, key: PRNGKeyArray, units: Array) -> Array:
    variance = Layer(sd.weight**2, sd.bias**2)(units**2)
    return mean(units) + jnp.sqrt(variance) * jax.random.normal(key, variance.shape)
