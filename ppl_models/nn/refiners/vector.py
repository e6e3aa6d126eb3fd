"""One latent vector for a whole task, which weighs basis functions that the context has shaped."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.bodies import beside, with_waves
from ppl_models.nn.dense import Dense, Perceptron, leaky_relu
from ppl_models.nn.refiners.refiner import FEATURES, Refiner, Targets

_READOUT = 32  # units, which are most of a draw's cost
_MOST_LOG_PRECISION = 8.0  # of one value, which keeps the guide's factorisation within single precision


class Hints(NamedTuple):
    """At each target: the `basis`, as targets × latent, and what the readout and the guide are `told`."""

    basis: Array
    told: Array


class VectorRefiner(Refiner):
    """The guide is a linear regression on the basis, whose observations and their precisions it learns."""

    hidden: Perceptron
    basis: Dense
    told: Dense
    of_sum: Dense
    of_latent: Dense
    readout: Perceptron
    informed: Perceptron | None

    def __init__(
        self, places: int, targets: int, sizes: tuple[int, int, int, int], rng: np.random.Generator
    ) -> None:
        """`sizes` are the width, the latent's, a head's, and a value's marks, or zero for no guide."""
        width, latent, size, marks = sizes
        self.hidden = Perceptron([places + FEATURES + targets * size, width, width], rng, last_gain=2.0)
        self.basis, self.told = (
            Dense(width, targets * latent, rng, gain=0.3),
            Dense(width, _READOUT, rng, gain=0.3),
        )
        self.of_sum, self.of_latent = Dense(targets, _READOUT, rng), Dense(latent, _READOUT, rng, gain=0.01)
        self.readout = Perceptron([_READOUT, _READOUT, targets * size], rng, last_gain=0.05)
        self.informed = Perceptron([marks + _READOUT, _READOUT, 2], rng, last_gain=0.05) if marks else None

    def _hints(self, targets: Targets) -> tuple[Hints, tuple[int, ...]]:
        hidden, latent = (
            leaky_relu(self.hidden(beside(with_waves(targets.x), targets.outputs))),
            len(self.of_latent.weight),
        )
        basis = self.basis(hidden).reshape(*hidden.shape[:-1], -1, latent) / latent**0.5
        return Hints(basis, self.told(hidden)), (*hidden.shape[:-2], latent)

    def _change(self, hints: Hints, latent: Array) -> Array:
        sums = jnp.einsum("...ptl,...l->...pt", hints.basis, latent)
        change = self.readout(
            leaky_relu(self.of_sum(sums) + self.of_latent(latent)[..., None, :] + hints.told)
        )
        return change.at[..., : sums.shape[-1]].add(sums)

    def _proposal(self, hints: Hints, marks: Array, live: Array) -> tuple[Array, Array]:
        assert self.informed is not None
        shift, raw = jnp.moveaxis(self.informed(beside(marks, hints.told[..., None, :])), -1, 0)
        weights = live * jnp.exp(_MOST_LOG_PRECISION * jnp.tanh((1 + 3 * raw) / _MOST_LOG_PRECISION))
        basis = hints.basis.reshape(*weights.shape[:-2], -1, hints.basis.shape[-1])
        weighted = basis * weights.reshape(*basis.shape[:-1], 1)
        precision = jnp.matmul(weighted.mT, basis, precision="highest") + jnp.eye(
            basis.shape[-1], dtype="float32"
        )
        moment = weighted.mT @ (marks[..., 0] + shift).reshape(*basis.shape[:-1], 1)
        location = jnp.linalg.solve(precision, moment)[..., 0]
        return location, jax.lax.rsqrt(jnp.diagonal(precision, axis1=-2, axis2=-1))
