"""What a network's raw outputs mean under each likelihood. They are any axes × targets × `size`."""

from abc import abstractmethod
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

_SURE = 15.0  # a logit whose probability is one, to about single precision
_WIDEST_LOG_SHAPE = 6.0  # Rain is recorded in steps, so without a bound its density would have none.


class Head(eqx.Module):
    size: ClassVar[int]
    surprises: ClassVar[int]

    @abstractmethod
    def signal(self, y: Array) -> Array:
        """Values on a scale that suits a network."""

    @abstractmethod
    def around(self, smooth: Array, outputs: Array) -> Array:
        """Raw outputs, as departures from a `smooth` signal."""

    @abstractmethod
    def moved(self, raw: Array, change: Array) -> Array:
        """A first guess, changed in units of its own uncertainty."""

    @abstractmethod
    def surprise(self, raw: Array, y: Array) -> Array:
        """How values differ from a guess, as `surprises` numbers each."""

    @abstractmethod
    def parameters(self, raw: Array) -> Array: ...

    @abstractmethod
    def certain(self, y: Array) -> Array:
        """The parameters for values that the context holds."""


class GaussianHead(Head):
    """The parameters are a mean and an sd. If `pooled`, a frame has one sd for each target."""

    size, surprises = 2, 1

    floor: float = eqx.field(static=True)
    pooled: bool = eqx.field(static=True)

    def signal(self, y: Array) -> Array:
        return y

    def around(self, smooth: Array, outputs: Array) -> Array:
        """The surer it is, the finer its hold on the mean."""
        raw = 2 * outputs - 1
        return jnp.stack([smooth + jnp.sqrt(self._sd(raw)) * outputs[..., 0], raw[..., 1]], axis=-1)

    def moved(self, raw: Array, change: Array) -> Array:
        return raw + jnp.stack([self._sd(raw) * change[..., 0], 2 * change[..., 1] - 0.5], axis=-1)

    def surprise(self, raw: Array, y: Array) -> Array:
        return 4 * jnp.arcsinh((y - raw[..., 0]) / self._sd(raw) / 4)[..., None]

    def parameters(self, raw: Array) -> Array:
        sd = self._sd(raw)
        shared = sd.mean(axis=(-3, -2), keepdims=True) if self.pooled else sd
        return jnp.stack([raw[..., 0], jnp.broadcast_to(shared, sd.shape)], axis=-1)

    def certain(self, y: Array) -> Array:
        return jnp.stack([y, jnp.full_like(y, self.floor)], axis=-1)

    def _sd(self, raw: Array) -> Array:
        return self.floor + jax.nn.softplus(raw[..., 1])


class RainHead(Head):
    """The parameters are the logit of any rain, and the mean and the shape of its amount."""

    size, surprises = 3, 2

    def signal(self, y: Array) -> Array:
        return jnp.log1p(8 * y) / 1.5

    def around(self, smooth: Array, outputs: Array) -> Array:
        logit, mean, shape = jnp.moveaxis(outputs, -1, 0)
        return jnp.stack([3 * logit, 1.5 * smooth - 1.5 + mean, shape], axis=-1)

    def moved(self, raw: Array, change: Array) -> Array:
        return raw + change * jnp.array([4.0, 1.0, 2.0])

    def surprise(self, raw: Array, y: Array) -> Array:
        amount = jnp.where(y > 0, jnp.log(y + 1e-6) - raw[..., 1], 0)
        return jnp.stack([2 * ((y > 0) - jax.nn.sigmoid(raw[..., 0])), 2 * jnp.arcsinh(amount)], axis=-1)

    def parameters(self, raw: Array) -> Array:
        logit, mean, shape = jnp.moveaxis(raw, -1, 0)
        shape = _WIDEST_LOG_SHAPE * jnp.tanh(jnp.where(shape > 0, shape, shape / 4) / _WIDEST_LOG_SHAPE)
        return jnp.stack([logit, jnp.exp(jnp.clip(mean, -12, 7)), jnp.exp(shape)], axis=-1)

    def certain(self, y: Array) -> Array:
        return jnp.stack([jnp.where(y > 0, _SURE, -_SURE), jnp.where(y > 0, y, 1e-3), 1e6 + 0 * y], axis=-1)
