"""A neural process as a NumPyro model of the targets, given the context."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro import handlers

from ppl_models.data.task import Points
from ppl_models.models.latents import latent_distribution
from ppl_models.models.model import Given, Model, Sites
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive

_UNIT_DENSITY = (2 * np.pi) ** -0.5  # A normal of this sd has a log density of zero at its mean.


def neural_process(
    network: NeuralProcess, encoded: Encoded, target: Points, noise_cap: ArrayLike = np.inf
) -> None:
    """For a batch of tasks: the latent `z` as the encoder has it, if there is one, and then the targets `y`.

    The sd that the network predicts is held below `noise_cap`, which makes the latent explain the rest.
    """
    with numpyro.plate("tasks", len(target.x)):
        latent = None if encoded.location is None else numpyro.sample("z", latent_distribution(encoded))
        predictive = network.decode(encoded, latent, target)
        capped = predictive._replace(sd=jnp.minimum(predictive.sd, noise_cap))
        numpyro.sample("y", observation(capped, target), obs=_flat(target.y))


def log_likelihood(
    network: NeuralProcess, encoded: Encoded, latent: Array | None, target: Points, cap: ArrayLike = np.inf
) -> Array:
    """Of each task's targets together. Draws of the latent, along a first axis, give draws × tasks."""
    with numpyro.validation_enabled(False), handlers.block():
        model = handlers.substitute(neural_process, {"z": latent})
        site = handlers.trace(model).get_trace(network, encoded, target, cap)["y"]
        with jax.default_matmul_precision("highest"):
            return site["fn"].log_prob(site["value"])


def observation(predictive: Predictive, target: Points) -> dist.Distribution:
    """Over a task's values laid end to end. One that is not live is zero, and adds nothing to a density."""
    mean = _flat(jnp.where(target.live, predictive.mean, 0))
    variance = _flat(jnp.where(target.live, predictive.sd**2 + target.error**2, _UNIT_DENSITY**2))
    if predictive.factor is None:
        return dist.Normal(mean, jnp.sqrt(variance)).to_event(1)
    factor = jnp.where(target.live[..., None], predictive.factor, 0)
    with jax.default_matmul_precision("highest"):  # Even in training, a covariance is kept out of TF32.
        return dist.LowRankMultivariateNormal(mean, factor.reshape(*mean.shape, -1), variance)


def _flat(values: Array) -> Array:
    return values.reshape(*values.shape[:-2], -1)


@dataclass(frozen=True, kw_only=True)
class LatentModel(Model):
    """One task's latent as a model that the backends for networks can take.

    Its prior is the encoder's distribution, written as `raw_latent`, a standard normal, scaled and shifted.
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
        points = Points(rows[:, : self.axes], rows[:, self.axes : -2], None, None, None)
        predictive, chosen = (
            network.decode(encoded, latent, points),
            (jnp.arange(len(x)), x[:, -1].astype(int)),
        )
        return jnp.stack([predictive.mean[chosen], jnp.log(predictive.sd[chosen])], axis=1).astype(x.dtype)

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
    def as_rows(points: Points) -> tuple[np.ndarray, Any]:
        """`x` and `y`, with a row for each live value."""
        point, column = np.nonzero(points.live)
        x = np.column_stack([points.x[point], points.side[point], points.error[point, column], column])
        return x.astype(float), points.y[point, column].astype(float)
