"""A model's log posterior on a table, as a function of one unconstrained vector, and where to start on it."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from numpyro.infer import init_to_median
from numpyro.infer.util import initialize_model

from ppl_models.compilation import jit
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.batches import Batch
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.flat import FlatModel, Vector


@jax.tree_util.register_static
@dataclass(frozen=True)
class Density(FlatModel):
    """`rows` counts the table's rows, for which a minibatch stands."""

    rows: int

    def __call__(self, vector: Vector, x: Array, y: Array) -> Array:
        """The log posterior, up to a constant. On a minibatch it is an unbiased estimate."""
        _, log_prior, log_likelihood = self.parts(vector, x, y)
        return log_prior + self.rows / len(y) * log_likelihood

    def of_batch(self, vector: Vector, batch: Batch) -> Array:
        """The log posterior with each row counted by its weight in the batch, whatever `rows` is."""
        _, log_prior, log_likelihood = self.parts(vector, *batch)
        return log_prior + log_likelihood

    def start(self, data: Data, key: PRNGKeyArray) -> np.ndarray:
        """A network's weights start normal with the prior's sd, and its scales at typical values."""
        if not isinstance(self.model, HasPriorScales):
            return np.array(jit(_near_the_priors_median)(self, key, data.x[:2], data.y[:2]))
        return np.hstack(
            [*self._typical_log_scales, numpy_generator(key).normal(size=self.model.weight_count)]
        )

    def traced_start(self, data: Data, key: PRNGKeyArray) -> Vector:
        """Like `start`, but from JAX's generator, which can be vectorised and takes a while to compile."""
        if not isinstance(self.model, HasPriorScales):
            return _near_the_priors_median(self, key, data.x[:2], data.y[:2])
        return jnp.hstack([*self._typical_log_scales, jax.random.normal(key, (self.model.weight_count,))])

    @property
    def bare(self) -> "Density":
        """For a compiled function that does not use `rows`, and should serve any number of them."""
        return Density(self.model, 1)

    @cached_property
    def groups(self) -> np.ndarray:
        """For each of a network's weights, where the vector holds its prior scale; −1 if that is fixed."""
        assert isinstance(self.model, HasPriorScales)
        positions, groups = self.split(np.arange(self.size)), self.model.scale_groups()
        places = [positions.get(name, np.full(len(scales), -1)) for name, scales in self._hyperpriors.items()]
        return np.hstack(places)[np.hstack([groups[name].ravel() for name in self.model.weight_shapes()])]

    @cached_property
    def hyperprior_scales(self) -> np.ndarray:
        """The scale of the half-normal prior of each prior scale in the vector. They come first in it."""
        return np.hstack([[], *(scales for name, scales in self._hyperpriors.items() if name in self.slices)])

    @property
    def _hyperpriors(self) -> dict[str, np.ndarray]:
        assert isinstance(self.model, HasPriorScales)
        return dict(zip(("weight_scale", "bias_scale"), self.model.hyperprior_scales(), strict=True))

    @property
    def _typical_log_scales(self) -> list[np.ndarray]:
        assert isinstance(self.model, HasPriorScales)
        floors = self.model.scale_floors()
        return [np.log(value - floors[name]).ravel() for name, value in self.model.typical_scales().items()]


def _near_the_priors_median(density: Density, key: PRNGKeyArray, x: ArrayLike, y: ArrayLike) -> Vector:
    strategy = init_to_median(num_samples=5)
    free = initialize_model(key, density.model, init_strategy=strategy, model_args=(x, y)).param_info.z
    return jnp.concatenate([jnp.ravel(free[name]) for name in density.shapes])
