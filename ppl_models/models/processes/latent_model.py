"""One task's latent as a model that the backends for networks can take."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike

from ppl_models.data.task import Points
from ppl_models.models.model import Given, Model, Sites


@dataclass(frozen=True, kw_only=True)
class LatentModel(Model):
    """Its prior is the encoder's distribution: `raw_latent`, a standard normal, scaled and shifted.

    A row of `x` is one value's coordinates, side inputs, error bar and target column; see `as_rows`.
    `given` holds the network and what it encoded.
    """

    kind = "latent"

    given: Given
    axes: int

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        x, (shape,) = jnp.asarray(x), self.weight_shapes().values()
        sites = {"raw_latent": numpyro.sample("raw_latent", dist.Normal().expand(shape).to_event(len(shape)))}
        outputs = self.outputs(sites, x)
        numpyro.deterministic("f", outputs[:, 0])
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", self.observe(outputs, sites, x), obs=y)

    def outputs(self, sites: Sites, x: Array) -> Array:
        network, encoded = jax.tree.map(jnp.asarray, self.given.value)
        latent = encoded.location + encoded.scale * sites["raw_latent"].astype("float32")
        rows = x.astype("float32")
        points = Points.of(rows[:, : self.axes], rows[:, :0])._replace(side=rows[:, self.axes : -2])
        mean, sd = network.decode(encoded, latent, points).parameters
        chosen = (jnp.arange(len(x)), x[:, -1].astype(int))
        return jnp.stack([mean[chosen], jnp.log(sd[chosen])], axis=1).astype(x.dtype)

    def observe(self, outputs: Array, sites: Sites, x: Array) -> dist.Distribution:
        return dist.Normal(outputs[:, 0], jnp.sqrt(jnp.exp(2 * outputs[:, 1]) + x[:, -2] ** 2))

    @property
    def noise_varies(self) -> bool:
        return True

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"raw_latent": self.given.value[1].location.shape}

    def describe(self) -> str:
        return f"a neural process's latent of {self.weight_count:,} numbers"

    @staticmethod
    def as_rows(points: Points) -> tuple[np.ndarray, np.ndarray]:
        """`x` and `y`, with a row for each live value."""
        point, column = np.nonzero(points.live)
        x = np.column_stack([points.x[point], points.side[point], points.error[point, column], column])
        return x.astype(float), points.y[point, column].astype(float)
