"""Any model as a function of one unconstrained vector, derived from its NumPyro function."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Model

Vector = Float[Array, " size"]

CHUNK_CELLS = 2e6  # A chunk's Jacobian takes 16 MB for each output. Smaller chunks would take more calls.


@jax.tree_util.register_static
@dataclass(frozen=True)
class FlatModel:
    """The vector holds the inferred scales, on a log scale, and then the weights."""

    model: Model

    def parts(
        self, vector: Vector, x: Array, y: Array | None, weight: ArrayLike = 1.0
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

    def as_draws(self, vectors: ArrayLike) -> dict[str, np.ndarray]:
        """Turn vectors, as chains × draws × size, into the model's sites."""
        if isinstance(self.model, HasPriorScales) and not self.model.inferred:
            return self.split(np.asarray(vectors))
        return jax.device_get(_sites_of_draws(self, vectors))

    def split(self, vector: Array | np.ndarray) -> dict[str, Any]:
        """Each site's part of the last axis."""
        return {
            name: vector[..., part].reshape((*vector.shape[:-1], *self.shapes[name]))
            for name, part in self.slices.items()
        }

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        scales = {name: value.shape for name, value in self.model.typical_scales().items()}
        return scales | self.model.weight_shapes()

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()]).tolist()
        return dict(zip(self.shapes, map(slice, [0, *ends], ends), strict=False))

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @property
    def weights(self) -> slice:
        return slice(self.size - self.model.weight_count, None)

    @property
    def _blank_row(self) -> Array:
        has_error_bar = isinstance(self.model, HasPriorScales) and self.model.known_noise
        return jnp.ones((1, self.model.inputs + has_error_bar))


def chunks(x: np.ndarray, cells_per_row: int) -> Iterator[tuple[np.ndarray, int]]:
    """Equal blocks of rows, the last filled up with repeats, and how many of each are real."""
    size = int(np.clip(CHUNK_CELLS // cells_per_row, 1, 256))
    for start in range(0, len(x), size):
        rows = x[start : start + size].astype(float)
        yield np.resize(rows, (size, x.shape[1])), len(rows)


@jax.jit
def _sites_of_draws(flat: FlatModel, vectors: ArrayLike) -> dict[str, Array]:
    return jax.vmap(jax.vmap(flat.sites))(jnp.asarray(vectors))
