"""A fully connected network, built from layers that it is handed."""

from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_models.nn.activations import ACTIVATIONS

Inputs = Float[Array | np.ndarray, "rows inputs"]

LayerLike = Callable[[Array], Array]
"""A `Layer`, or any map of the same shapes, such as one that drops units or adds noise."""


class Layer(eqx.Module):
    """An affine map of a whole table of rows at once.

    Activations are laid out as units × rows, so that the long axis is the contiguous one.
    """

    weight: Float[Array, "fan_out fan_in"]
    bias: Float[Array, " fan_out"]

    def __call__(self, units: Float[Array, "fan_in rows"]) -> Float[Array, "fan_out rows"]:
        # The reversals cancel. They keep XLA from running the next loop in place, which on a CPU it does not
        # vectorise: the gradient of an activation took five times as long.
        return (self.weight[::-1] @ units + self.bias[::-1, None])[::-1]


class MLP(eqx.Module):
    """Hidden layers and then a linear output. With no hidden layer it is linear regression.

    With a `skip`, the output layer takes the inputs too, after the last hidden units.
    """

    layers: Sequence[LayerLike]
    activation: str = eqx.field(static=True)
    skip: bool = eqx.field(static=True, default=False)

    def features(self, x: Inputs) -> Float[Array, "features rows"]:
        """The inputs of the output layer."""
        units = jnp.transpose(x)
        for layer in self.layers[:-1]:
            units = ACTIVATIONS[self.activation](layer(units))
        return jnp.concatenate([units, jnp.transpose(x)]) if self.skip else units

    def __call__(self, x: Inputs) -> Float[Array, "rows outputs"]:
        return self.layers[-1](self.features(x)).T
