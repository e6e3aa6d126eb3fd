"""A neural process as a network: from a context, through any latent, to a likelihood's parameters."""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.data.task import Task
from ppl_models.nn.heads import Head
from ppl_models.nn.set_convolution import Grid

_LEAST_LATENT_SD = 1e-3  # It keeps a KL divergence finite, and is too small to be felt.


class Encoded(NamedTuple):
    """What was made of a context.

    Attributes:
        memory: What the network's decoder is told directly, in a form of its own.
        location, scale: Those of the latent's Gaussian, if there is a latent.
        guess: Raw outputs that were made without the latent, if the decoder improves on such a first guess.
    """

    memory: Any
    location: Any = None
    scale: Any = None
    guess: Any = None


class Predictive(NamedTuple):
    """A likelihood's `parameters` at the targets, in its order.

    With a `factor`, the targets are jointly Gaussian, and their covariance gains it times its transpose.
    """

    parameters: tuple[Array, ...]
    factor: Array | None = None


class NeuralProcess(eqx.Module):
    """Every method takes sets with any batch axes. `likelihood` is the name of the one that it predicts."""

    likelihood: str = eqx.field(static=True, kw_only=True, default="gaussian")
    head: Head = eqx.field(kw_only=True)

    @abstractmethod
    def encode(self, task: Task, grid: Grid | None = None) -> Encoded:
        """From the context alone. A convolutional process on points is told where to lay its `grid`."""

    @abstractmethod
    def guide(self, prior: Encoded, task: Task) -> Encoded:
        """The latent given the targets too, in the same terms as the `prior` that the context gave.

        A network that was trained without a guide of its own may give that prior.
        """

    @abstractmethod
    def decode(self, encoded: Encoded, latent: Array | None, target: Any) -> Predictive:
        """At a target set. Draws of the latent, along a first axis, give the result one."""

    def log_prior(self) -> Array | float:
        """Of its parameters, to be set against the likelihood of one whole task."""
        return 0.0

    def first_guess(self, encoded: Encoded) -> Predictive | None:
        return None if encoded.guess is None else Predictive(self.head.parameters(encoded.guess))


def latent_parameters(raw: Array | None) -> tuple[Array | None, Array | None]:
    """A latent's location and scale, from the two halves of a last axis."""
    if raw is None:
        return None, None
    location, spread = jnp.split(raw, 2, axis=-1)
    return location, _LEAST_LATENT_SD + jax.nn.softplus(spread)
