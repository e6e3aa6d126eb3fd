"""What a neural process's raw outputs mean under each likelihood. They are any axes × targets × `size`."""

from abc import abstractmethod

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_SURE = 15.0  # a logit whose probability is one, to about single precision
_WIDEST_LOG_SHAPE = 6.0  # Rain is recorded in steps, so without a bound its density would have none.
_LEAST_DF = 2.5  # Nearer to two, the sd would have no bound.
_MOST_LOG_CONCENTRATION = 9.0  # Beyond it, a negative binomial's density is lost to single precision.


class Head(eqx.Module):
    """By default the first output is a location on the scale of the `signal`, and the others have no unit.

    Attributes:
        floor: The least noise, if the likelihood has any.
        pooled: On a grid, whether a frame has one noise for each target.
        offset: For each target, the logarithm of its mean count, or how its zero is encoded.
        classes: How many the target has, if it holds labels.
        widening: A factor on any scale.
    """

    floor: float = eqx.field(static=True, default=0.0)
    pooled: bool = eqx.field(static=True, default=False)
    offset: tuple[float, ...] = eqx.field(static=True, default=())
    classes: int = eqx.field(static=True, default=0)
    widening: float = eqx.field(static=True, default=1.0)

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def parameters(self, raw: Array) -> tuple[Array, ...]:
        """The likelihood's, in its order."""

    def signal(self, y: Array) -> Array:
        """Values on a scale that suits a network."""
        return y

    def indicators(self, y: Array) -> list[Array]:
        """Which values are of each kind that the `signal` does not show."""
        return []

    def at_level(self, level: Array, outputs: Array) -> Array:
        """Raw outputs, from those for a signal that had its `level` taken off."""
        return jnp.concatenate([outputs[..., :1] + level[..., None], outputs[..., 1:]], axis=-1)

    def near(self, mean: Array, sd: Array, outputs: Array) -> Array:
        """Raw outputs, as departures from a Gaussian guess at the signal."""
        return self.at_level(mean, outputs)

    def moved(self, raw: Array, change: Array) -> Array:
        """A first guess, changed in units of its own uncertainty."""
        return raw + change

    def surprise(self, raw: Array, y: Array) -> Array:
        """How values differ from a guess, as a few numbers each."""
        return (self.signal(y) - raw[..., 0])[..., None]

    @property
    def surprises(self) -> int:
        """How many numbers `surprise` gives for each value."""
        targets = len(self.offset) or 1
        return jax.eval_shape(self.surprise, np.zeros((targets, self.size)), np.zeros(targets)).shape[-1]

    def function(self, parameters: tuple[Array, ...]) -> Array:
        """The curve under the observations."""
        return parameters[0]


class GridHead(Head):
    """A head that a process on a grid can have too."""

    @abstractmethod
    def around(self, smooth: Array, outputs: Array) -> Array:
        """Raw outputs, as departures from a `smooth` signal."""

    @abstractmethod
    def certain(self, y: Array) -> tuple[Array | float, ...]:
        """The parameters for values that the context holds."""


class GaussianHead(GridHead):
    """The parameters are a mean and an sd."""

    @property
    def size(self) -> int:
        return 2

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        sd = self.widening * self._sd(raw)
        shared = sd.mean(axis=(-3, -2), keepdims=True) if self.pooled else sd
        return raw[..., 0], jnp.broadcast_to(shared, sd.shape)

    def around(self, smooth: Array, outputs: Array) -> Array:
        """The surer it is, the finer its hold on the mean."""
        raw = 2 * outputs - 1
        return _with_location(smooth + jnp.sqrt(self._sd(raw)) * outputs[..., 0], raw)

    def near(self, mean: Array, sd: Array, outputs: Array) -> Array:
        scale = sd * jnp.exp(outputs[..., 1])
        raw = outputs.at[..., 1].set(scale + jnp.log(-jnp.expm1(-scale)))  # The softplus gives it back.
        return _with_location(mean + sd * outputs[..., 0], raw)

    def moved(self, raw: Array, change: Array) -> Array:
        return raw + _with_location(self._sd(raw) * change[..., 0], 2 * change - 0.5)

    def surprise(self, raw: Array, y: Array) -> Array:
        return 4 * jnp.arcsinh((y - raw[..., 0]) / self._sd(raw) / 4)[..., None]

    def certain(self, y: Array) -> tuple[Array | float, ...]:
        return y, self.floor

    def _sd(self, raw: Array) -> Array:
        return self.floor + jax.nn.softplus(raw[..., 1])


class StudentHead(GaussianHead):
    """The parameters are a location, a scale and the degrees of freedom."""

    @property
    def size(self) -> int:
        return 3

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        return *super().parameters(raw), _LEAST_DF + jnp.exp(1 + 3 * jnp.tanh(raw[..., 2] / 3))

    def certain(self, y: Array) -> tuple[Array | float, ...]:
        return y, self.floor, 100.0


class HurdleHead(GaussianHead):
    """The parameters are the mean and the sd of a size, the logit of there being any, and the `offset`."""

    @property
    def size(self) -> int:
        return 3

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        return *super().parameters(raw), 2 * raw[..., 2], jnp.broadcast_to(self._zero, raw.shape[:-1])

    def indicators(self, y: Array) -> list[Array]:
        return [y < self._zero + 1e-4]

    def surprise(self, raw: Array, y: Array) -> Array:
        is_over = ~self.indicators(y)[0]
        of_size = is_over * super().surprise(raw, y)[..., 0]
        return jnp.stack([of_size, 2 * (is_over - jax.nn.sigmoid(2 * raw[..., 2]))], axis=-1)

    def function(self, parameters: tuple[Array, ...]) -> Array:
        """The median, which a warp leaves a median."""
        mean, sd, logits, zero = parameters
        level = jnp.clip(1 - 0.5 / jax.nn.sigmoid(jnp.maximum(logits, 0)), 1e-6)
        return jnp.where(logits > 0, jnp.maximum(mean + sd * jax.scipy.special.ndtri(level), zero), zero)

    @property
    def _zero(self) -> Array:
        return jnp.asarray(self.offset, "float32")


class RainHead(GridHead):
    """The parameters are the logit of any rain, and the mean and the shape of its amount."""

    @property
    def size(self) -> int:
        return 3

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        logit, mean, shape = jnp.moveaxis(raw, -1, 0)
        shape = _WIDEST_LOG_SHAPE * jnp.tanh(jnp.where(shape > 0, shape, shape / 4) / _WIDEST_LOG_SHAPE)
        return logit, jnp.exp(jnp.clip(mean, -12, 7)), jnp.exp(shape)

    def signal(self, y: Array) -> Array:
        return jnp.log1p(8 * y) / 1.5

    def around(self, smooth: Array, outputs: Array) -> Array:
        logit, mean, shape = jnp.moveaxis(outputs, -1, 0)
        return jnp.stack([3 * logit, 1.5 * smooth - 1.5 + mean, shape], axis=-1)

    def at_level(self, level: Array, outputs: Array) -> Array:
        return self.around(level, outputs)

    def moved(self, raw: Array, change: Array) -> Array:
        return raw + change * jnp.array([4.0, 1.0, 2.0], "float32")

    def surprise(self, raw: Array, y: Array) -> Array:
        amount = jnp.where(y > 0, jnp.log(y + 1e-6) - raw[..., 1], 0)
        return jnp.stack([2 * ((y > 0) - jax.nn.sigmoid(raw[..., 0])), 2 * jnp.arcsinh(amount)], axis=-1)

    def function(self, parameters: tuple[Array, ...]) -> Array:
        return jax.nn.sigmoid(parameters[0]) * parameters[1]

    def certain(self, y: Array) -> tuple[Array | float, ...]:
        return jnp.where(y > 0, _SURE, -_SURE), jnp.where(y > 0, y, 1e-3), 1e6


class PoissonHead(Head):
    """The parameter is a mean count."""

    @property
    def size(self) -> int:
        return 1

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        return (jnp.exp(jnp.clip(raw[..., 0], -15, 10) + jnp.asarray(self.offset, "float32")),)

    def signal(self, y: Array) -> Array:
        return jnp.log(y + 0.5) - jnp.asarray(self.offset, "float32")


class NegativeBinomialHead(PoissonHead):
    """The parameters are a mean count and a concentration."""

    @property
    def size(self) -> int:
        return 2

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        bounded = _MOST_LOG_CONCENTRATION * jnp.tanh((2 - 2 * raw[..., 1]) / _MOST_LOG_CONCENTRATION)
        return *super().parameters(raw), jnp.exp(bounded)


class ClassHead(Head):
    """The parameter is a logit for each class, along a further axis."""

    @property
    def size(self) -> int:
        return self.classes

    def parameters(self, raw: Array) -> tuple[Array, ...]:
        return (2 * raw,)

    def signal(self, y: Array) -> Array:
        return jnp.zeros_like(y)

    def indicators(self, y: Array) -> list[Array]:
        return [y == label for label in range(self.classes)]

    def surprise(self, raw: Array, y: Array) -> Array:
        return 2 * (jnp.stack(self.indicators(y), axis=-1) - jax.nn.softmax(2 * raw))

    def function(self, parameters: tuple[Array, ...]) -> Array:
        return jax.nn.softmax(parameters[0])


def _with_location(location: Array, raw: Array) -> Array:
    return jnp.concatenate([location[..., None], raw[..., 1:]], axis=-1)
