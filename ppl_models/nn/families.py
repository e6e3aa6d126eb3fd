"""The two variational families of Foong (2022), as distributions over the weights of a dense network.

Each gives the mean and variance of the function, exactly where that is possible, and can be differentiated.
"""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ppl_models.nn.activations import ACTIVATIONS

Layers = Sequence[Sequence[Any]]
"""A pair for each layer: one item for its weights, which are fan-out × fan-in, and one for its biases."""

Moments = tuple[Float[Array, "rows outputs"], Float[Array, "rows outputs"]]

_SATURATED = 5.0  # sds from the kink, beyond which a ReLU is linear in single precision


class MeanField(eqx.Module):
    """A dense network with independent Gaussian weights and biases.

    Args:
        means: For each layer, the means of its weights, as fan-out × fan-in, and those of its biases.
        log_sds: The logarithms of their standard deviations, in the same form.
        activation: One of the names that `model.activation` takes.
        skip: Whether the output layer takes the inputs too, after the last hidden units.
    """

    means: Layers
    log_sds: Layers
    activation: str = eqx.field(static=True, default="relu")
    skip: bool = eqx.field(static=True, default=False)

    def moments(self, x: Any, key: PRNGKeyArray | None = None, draws: int = 1) -> Moments:
        """The mean and variance of the outputs, which are exact with one hidden ReLU layer or none.

        Args:
            x: The inputs, as rows × features.
            key: A random key, which exact moments do not need.
            draws: How many draws of the hidden units to average over, if the moments are not exact.

        Returns:
            The mean and the variance, each as rows × outputs.

        Raises:
            ValueError: If the moments are not exact and there is no `key`.
        """
        is_exact = len(self.means) <= 1 + (self.activation == "relu")
        return _pooled(self._given_draw, x, key, draws, is_exact)

    def divergence(self, prior_sds: Layers) -> Float[Array, ""]:
        """The KL divergence from a centred Gaussian prior.

        Args:
            prior_sds: For each layer, the prior sd of its weights and that of its biases.

        Returns:
            The sum over all weights and biases, in nats.
        """
        total = jnp.zeros(())
        for layer in zip(self.means, self.log_sds, prior_sds, strict=True):
            for mean, log_sd, prior in zip(*layer, strict=True):
                squares = (mean**2 + jnp.exp(2 * log_sd)) / jnp.square(prior)
                total += jnp.sum((squares - 1) / 2 + jnp.log(prior) - log_sd)
        return total

    def _given_draw(self, units: Array, key: Any) -> tuple[Array, Array]:
        """Given the layer below, pre-activations are independent Gaussians. The last need no draw."""
        inputs, spread, last = units, None, len(self.means) - 1
        for index, ((weight, bias), logs) in enumerate(zip(self.means, self.log_sds, strict=True)):
            units = jnp.concatenate([units, inputs]) if self.skip and index == last else units
            weight_variance, bias_variance = (jnp.exp(2 * log_sd) for log_sd in logs)
            mean = weight @ units + bias[:, None]
            variance = weight_variance @ units**2 + bias_variance[:, None]
            if spread is not None:
                variance += (weight_variance + weight**2)[:, : len(spread)] @ spread
            if index == last - 1 and self.activation == "relu":
                units, spread = rectified(mean, variance)
            elif index < last:
                noise = jax.random.normal(jax.random.fold_in(key, index), mean.shape, mean.dtype)
                units = ACTIVATIONS[self.activation](mean + jnp.sqrt(variance) * noise)
        return mean, variance


class Dropout(eqx.Module):
    """A dense network with fixed weights, whose layers drop inputs at random. Nothing is rescaled.

    Args:
        layers: For each layer, its weights, as fan-out × fan-in, and its biases.
        rates: For each layer, the probability that it drops an input.
        activation: One of the names that `model.activation` takes.
    """

    layers: Layers
    rates: tuple[float, ...] = eqx.field(static=True, converter=tuple)
    activation: str = eqx.field(static=True, default="relu")

    def moments(self, x: Any, key: PRNGKeyArray | None = None, draws: int = 1) -> Moments:
        """The mean and variance of the outputs, which are exact if only the last layer drops inputs.

        Args:
            x: The inputs, as rows × features.
            key: A random key, which exact moments do not need.
            draws: How many draws of the hidden units to average over, if the moments are not exact.

        Returns:
            The mean and the variance, each as rows × outputs.

        Raises:
            ValueError: If the moments are not exact and there is no `key`.
        """
        return _pooled(self._given_draw, x, key, draws, is_exact=not any(self.rates[:-1]))

    def divergence(self, prior_sds: Layers) -> Float[Array, ""]:
        """The weight penalty that stands in for the KL divergence from a Gaussian prior (Gal 2016).

        Args:
            prior_sds: For each layer, the prior sd of its weights and that of its biases.

        Returns:
            The sum over all weights and biases, in nats.
        """
        total = jnp.zeros(())
        for (weight, bias), rate, sds in zip(self.layers, self.rates, prior_sds, strict=True):
            total += (1 - rate) * jnp.sum((weight / sds[0]) ** 2) + jnp.sum((bias / sds[1]) ** 2)
        return total / 2

    def _given_draw(self, units: Array, key: Any) -> tuple[Array, Array]:
        *hidden, ((last, bias), rate) = zip(self.layers, self.rates, strict=True)
        for index, ((weight, shift), chance) in enumerate(hidden):
            if chance:
                units *= jax.random.bernoulli(jax.random.fold_in(key, index), 1 - chance, units.shape)
            units = ACTIVATIONS[self.activation](weight @ units + shift[:, None])
        return (1 - rate) * last @ units + bias[:, None], rate * (1 - rate) * last**2 @ units**2


@jax.custom_jvp
def rectified(mean: Any, variance: Any) -> tuple[Array, Array]:
    """The mean and variance of the ReLU of a Gaussian."""
    return _rectified(mean, variance)[:2]


@rectified.defjvp
def _rectified_jvp(primals: tuple, tangents: tuple) -> tuple:
    first, second, active, edge = _rectified(*primals)
    by_mean, by_variance = tangents
    of_first = active * by_mean + edge / 2 * by_variance
    of_second = 2 * first * (1 - active) * by_mean + (active - first * edge) * by_variance
    return (first, second), (of_first, of_second)


def _rectified(mean: Any, variance: Any) -> tuple[Array, Array, Array, Array]:
    """It works from the smaller tail, so that a tiny variance is not lost beside the square of the mean."""
    sd = jnp.sqrt(variance + 1e-30)
    z = jnp.minimum(jnp.abs(mean) / sd, _SATURATED)
    tail = jnp.where(z < _SATURATED, (1 - jax.lax.erf(z * 0.5**0.5)) / 2, 0)
    density = jnp.where(z < _SATURATED, jnp.exp(-(z**2) / 2) / (2 * jnp.pi) ** 0.5, 0)
    excess, active = density - z * tail, jnp.where(mean > 0, 1 - tail, tail)
    share = jnp.maximum(active - excess * (z + excess), 0)
    return jnp.maximum(mean, 0) + sd * excess, variance * share, active, density / sd


def _pooled(given_draw: Callable, x: Any, key: Any, draws: int, is_exact: bool) -> Moments:
    units = jnp.transpose(jnp.asarray(x)) * 1.0
    if not is_exact and key is None:
        raise ValueError("These moments have no closed form. Give a key, and a number of draws.")
    if is_exact or draws == 1:
        mean, variance = given_draw(units, key)
        return mean.T, variance.T
    means, variances = jax.vmap(given_draw, (None, 0))(units, jax.random.split(key, draws))
    return means.mean(axis=0).T, (variances.mean(axis=0) + means.var(axis=0)).T
