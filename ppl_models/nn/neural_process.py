"""A neural process as a network: from a context, through any latent, to Gaussians at the targets."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Points
from ppl_models.nn.bodies import Body, Evidence, beside
from ppl_models.nn.dense import Parameter
from ppl_models.nn.set_convolution import Grid

SUMMARIES = 3  # for each target column: its level, its spread and its count
LEAST_LATENT_SD = 1e-3


class Encoded(NamedTuple):
    """What was made of a context. `location` and `scale` are the latent's, if there is one."""

    memory: Any
    location: Any
    scale: Any
    level: Array
    summary: Array
    grid: Grid | None


class Predictive(NamedTuple):
    """Points × target columns. The covariance is diag(`sd`²), plus `factor` times its transpose."""

    mean: Array
    sd: Array
    factor: Array | None


class NeuralProcess(eqx.Module):
    """Every method takes cleaned points, with any batch axes.

    Attributes:
        frequencies: For a model of covariances, those of its waves, in radians to eight cells. A constant
            map can give no covariance that falls with distance, and so far from the data the waves do.
        level_sd: If given, each context's mean is taken off and told to the decoder in this unit.
        sd_shift: Added to an sd before its softplus.
    """

    body: Body
    frequencies: Parameter | None
    targets: int = eqx.field(static=True)
    known_noise: bool = eqx.field(static=True)
    noise_floor: float = eqx.field(static=True)
    level_sd: tuple[float, ...] | None = eqx.field(static=True)
    sd_shift: float = eqx.field(static=True)

    def encode(self, context: Points, grid: Grid | None, like: Encoded | None = None) -> Encoded:
        """With `like`, centre as that was, so that the two latents mean the same."""
        weights = context.live / (1 + context.error**2)
        level, summary = self._summarise(context.y, weights) if like is None else (like.level, like.summary)
        channels = [(jnp.where(context.live, context.y - level, 0), weights)]
        if self.known_noise:
            channels.append((jnp.where(context.live, 1 + jnp.log(context.error + 0.01) / 2, 0), weights))
        channels.append((context.side, weights.max(axis=-1, keepdims=True) * jnp.ones_like(context.side)))
        values, weights = (jnp.concatenate(parts, axis=-1) for parts in zip(*channels, strict=True))
        memory, latent = self.body.encode(Evidence(context.x, values, weights, self.targets), grid)
        if latent is None:
            return Encoded(memory, None, None, level, summary, grid)
        location, spread = jnp.split(latent, 2, axis=-1)
        return Encoded(memory, location, LEAST_LATENT_SD + jax.nn.softplus(spread), level, summary, grid)

    def decode(self, encoded: Encoded, latent: Array | None, target: Points) -> Predictive:
        """It reads neither `y` nor the error bars of the targets."""
        extras = beside(target.side, encoded.summary)
        outputs = self.body.decode(encoded.memory, latent, target.x, extras, encoded.grid)
        outputs = outputs.reshape(*outputs.shape[:-1], -1, self.targets).mT
        mean, sd = outputs[..., 0] + encoded.level, jax.nn.softplus(outputs[..., 1] + self.sd_shift)
        if self.frequencies is None:
            return Predictive(mean, self.noise_floor + sd, None)
        assert encoded.grid is not None
        position = encoded.grid.position(target.x)  # Hundreds of cells, which TF32 would round.
        phase = (jnp.matmul(position, self.frequencies.T, precision="highest") / 8)[..., None, :]
        amplitude, free = jnp.split(outputs[..., 2:], [len(self.frequencies)], axis=-1)
        factor = jnp.concatenate([amplitude * jnp.sin(phase), amplitude * jnp.cos(phase), free], axis=-1)
        return Predictive(mean, self.noise_floor + sd, factor / factor.shape[-1] ** 0.5)

    def _summarise(self, y: Array, weights: Array) -> tuple[Array, Array]:
        if self.level_sd is None:
            return jnp.zeros_like(y[..., :1, :]), y[..., :1, :0]
        total = weights.sum(axis=-2, keepdims=True)
        level = jnp.sum(weights * y, axis=-2, keepdims=True) / jnp.maximum(total, 1e-12)
        variance = (0.1 + jnp.sum(weights * (y - level) ** 2, axis=-2, keepdims=True)) / (0.1 + total)
        bounded = 4 * jnp.tanh(level / jnp.asarray(self.level_sd, y.dtype) / 4)
        return level, jnp.concatenate([bounded, jnp.log(variance) / 2, 2 / (1 + total)], axis=-1)
