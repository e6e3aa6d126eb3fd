"""A fully connected network with one output, built from weights that it is handed."""

from collections.abc import Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_models.nn.activations import ACTIVATIONS

Inputs = Float[Array | np.ndarray, "rows inputs"]


class Layer(eqx.Module):
    """An affine map of a whole table of rows at once.

    Activations are laid out as units × rows, so that the long axis is the contiguous one.
    """

    weight: Float[Array, "fan_out fan_in"]
    bias: Float[Array, " fan_out"]

    def __call__(self, units: Float[Array, "fan_in rows"]) -> Float[Array, "fan_out rows"]:
        return self.weight @ units + self.bias[:, None]


class MLP(eqx.Module):
    """Hidden layers and then a linear output. With no hidden layer it is linear regression."""

    layers: Sequence[Layer]
    activation: str = eqx.field(static=True)

    def features(self, x: Inputs, masks: Sequence[Array] | None = None) -> Float[Array, "features rows"]:
        """What the output layer sees. `masks`, one for each hidden layer, multiply the activations."""
        units = jnp.transpose(x)
        for index, layer in enumerate(self.layers[:-1]):
            units = ACTIVATIONS[self.activation](layer(units))
            if masks is not None:
                units = units * masks[index]
        return units

    def __call__(self, x: Inputs, masks: Sequence[Array] | None = None) -> Float[Array, " rows"]:
        return self.layers[-1](self.features(x, masks))[0]
