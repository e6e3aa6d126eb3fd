"""Any model's log density as a function of one unconstrained vector, derived from its NumPyro function."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_median
from numpyro.infer.util import initialize_model

from ppl_models.compilation import jit
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.batches import Batch
from ppl_models.models.model import Model
from ppl_models.models.network import Network

Vector = Float[Array, " size"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Density:
    """The vector holds the inferred scales, on a log scale, and then the weights."""

    model: Model
    rows: int

    def __call__(self, vector: Vector, x: Array, y: Array) -> Array:
        """On a minibatch it is an unbiased estimate."""
        _, log_prior, log_likelihood = self.parts(vector, x, y)
        return log_prior + self.rows / len(y) * log_likelihood

    def of_batch(self, vector: Vector, batch: Batch) -> Array:
        """The same by the batch's own weights, whatever `rows` is."""
        _, log_prior, log_likelihood = self.parts(vector, *batch)
        return log_prior + log_likelihood

    def parts(
        self, vector: Vector, x: Array, y: Array | None, weight: Any = 1.0
    ) -> tuple[dict[str, Array], Array, Array]:
        """The sites, their log prior with the Jacobians of their transforms, and the log-likelihood."""
        free, jacobians = self.split(vector), []

        def constrain(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["name"] not in free:
                return None
            transform = biject_to(site["fn"].support)
            value = transform(free[site["name"]])
            jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free[site["name"]], value)))
            return value

        with numpyro.validation_enabled(False), handlers.block():
            model = handlers.substitute(handlers.seed(self.model, 0), substitute_fn=constrain)
            trace = handlers.trace(model).get_trace(x, y)
            terms = {
                name: jnp.sum(
                    site["fn"].log_prob(site["value"])
                    * (1 if site["scale"] is None else site["scale"])
                    * (weight if name == "y" else 1)
                )
                for name, site in trace.items()
                if site["type"] == "sample"
            }
        log_likelihood = terms.pop("y")
        return (
            {name: trace[name]["value"] for name in free},
            sum([*jacobians, *terms.values()], jnp.zeros(())),
            log_likelihood,
        )

    def sites(self, vector: Vector) -> dict[str, Array]:
        return self.parts(vector, self._blank_row, None)[0]

    def log_prior(self, vector: Vector) -> Array:
        return self.parts(vector, self._blank_row, None)[1]

    def outputs(self, vector: Vector, x: Array) -> Array:
        return self.model.outputs(self.sites(vector), x)

    def as_draws(self, vectors: Any) -> dict[str, np.ndarray]:
        """Chains × draws × size, as the model's sites."""
        if isinstance(self.model, Network) and not self.model.inferred:
            return self.split(np.asarray(vectors))
        return jax.device_get(_sites_of_draws(self, vectors))

    def split(self, vector: Any) -> dict[str, Any]:
        """Each site's part of the last axis."""
        return {
            name: vector[..., part].reshape((*vector.shape[:-1], *self.shapes[name]))
            for name, part in self.slices.items()
        }

    def start(self, data: Data, key: PRNGKeyArray) -> np.ndarray:
        """A network's weights are normal with the prior's sd, and its scales typical."""
        if isinstance(self.model, Network):
            scales = [np.log(value).ravel() for value in self.model.typical_scales().values()]
            return np.hstack([*scales, numpy_generator(key).normal(size=self.model.weight_count)])
        return np.array(jit(_near_the_priors_median)(self, key, data.x[:2], data.y[:2]))

    def traced_start(self, data: Data, key: PRNGKeyArray) -> Vector:
        """The same from JAX's generator, which can be vectorised, and takes a while to compile."""
        if not isinstance(self.model, Network):
            return _near_the_priors_median(self, key, data.x[:2], data.y[:2])
        scales = [np.log(value).ravel() for value in self.model.typical_scales().values()]
        return jnp.hstack([*scales, jax.random.normal(key, (self.model.weight_count,))])

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        scales = {name: value.shape for name, value in self.model.typical_scales().items()}
        return scales | self.model.weight_shapes()

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()]).tolist()
        return dict(zip(self.shapes, map(slice, [0, *ends], ends), strict=False))

    @property
    def bare(self) -> "Density":
        """For a compiled function that does not use `rows`, and should serve any number of them."""
        return Density(self.model, 1)

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @property
    def weights(self) -> slice:
        return slice(self.size - self.model.weight_count, None)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each of a network's weights, where the vector holds its prior scale; −1 if that is fixed."""
        assert isinstance(self.model, Network)
        places = [
            np.arange(len(breadths)) + self.slices[name].start
            if name in self.slices
            else np.full(len(breadths), -1)
            for name, breadths in zip(
                ("weight_scale", "bias_scale"), self.model.prior_breadths(), strict=True
            )
        ]
        groups = self.model.scale_groups()
        return np.hstack(places)[np.hstack([groups[name].ravel() for name in self.model.weight_shapes()])]

    @cached_property
    def breadths(self) -> np.ndarray:
        """The scale of the half-normal prior of each prior scale in the vector. They come first in it."""
        assert isinstance(self.model, Network)
        named = zip(("weight_scale", "bias_scale"), self.model.prior_breadths(), strict=True)
        return np.hstack([[], *(breadths for name, breadths in named if name in self.slices)])

    @property
    def _blank_row(self) -> Array:
        return jnp.ones((1, self.model.inputs + getattr(self.model, "known_noise", 0)))


@jax.jit
def _sites_of_draws(density: Density, vectors: Array) -> dict[str, Array]:
    return jax.vmap(jax.vmap(density.sites))(vectors)


def _near_the_priors_median(density: Density, key: PRNGKeyArray, x: Any, y: Any) -> Vector:
    strategy = init_to_median(num_samples=5)
    free = initialize_model(key, density.model, init_strategy=strategy, model_args=(x, y)).param_info.z
    return jnp.concatenate([jnp.ravel(free[name]) for name in density.shapes])
