"""A standard normal latent that refines a conditional first guess, and the guide that proposes it.

The latent moves the guess in units of the guess's own sd, so it need not learn again where the context pins
the function down. The guide sees only what the guess got wrong, so the latent has no reason to collapse.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.nn.bodies import beside
from ppl_models.nn.heads import Head
from ppl_models.nn.neural_process import Encoded
from ppl_models.nn.set_convolution import Grid

FEATURES = 16  # that a body gives about each target, after the outputs of its guess


class Targets(NamedTuple):
    """What a body knows of some targets: their `x`, its `outputs` there, and its `memory` on any `grid`."""

    x: Array
    outputs: Array
    memory: Any
    grid: Grid | None


class Refiner(eqx.Module):
    """A guess is any batch axes × points × targets × a head's size. What is encoded holds for those alone."""

    informed: eqx.AbstractVar[eqx.Module | None]

    def encode(self, targets: Targets, guess: Array) -> Encoded:
        outputs, features = targets.outputs[..., :-FEATURES], targets.outputs[..., -FEATURES:]
        told = beside(3 * features, jnp.arcsinh(jax.lax.stop_gradient(outputs)))
        hints, shape = self._hints(targets._replace(outputs=told))
        zeros = jnp.zeros(shape, "float32")
        return Encoded(hints, zeros, zeros + 1, guess)

    def decode(self, encoded: Encoded, latent: Array, head: Head) -> Array:
        """Raw outputs, in the shape of the guess."""
        change, guess = self._change(encoded.memory, latent), jax.lax.stop_gradient(encoded.guess)
        change = change.reshape(*change.shape[:-1], head.size, -1).mT
        return head.moved(
            guess, change.reshape(*change.shape[: latent.ndim - encoded.scale.ndim], *guess.shape)
        )

    def guide(self, prior: Encoded, head: Head, y: Array, live: Array, error: Array) -> Encoded:
        if self.informed is None:
            return prior
        surprise = head.surprise(jax.lax.stop_gradient(prior.guess), y)
        marks = beside(surprise, 1 + jnp.log(error[..., None] + 0.01) / 5) * live[..., None]
        marks = marks.reshape(len(y), -1, *marks.shape[-2:]) if y.ndim > 3 else marks
        return Encoded(None, *self._proposal(prior.memory, marks, live.reshape(marks.shape[:-1])))

    @abstractmethod
    def _hints(self, targets: Targets) -> tuple[Any, tuple[int, ...]]:
        """All that does not depend on the latent, and the latent's shape."""

    @abstractmethod
    def _change(self, hints: Any, latent: Array) -> Array:
        """Points × outputs, of which the first move the targets' locations."""

    @abstractmethod
    def _proposal(self, hints: Any, marks: Array, live: Array) -> tuple[Array, Array]:
        """The latent's location and scale, from `marks` of points × targets × the errors of the guess."""
