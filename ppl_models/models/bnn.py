"""The built-in networks, dense and convolutional, whose layers a backend can take apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.models.capabilities import T
from ppl_models.models.model import Dims, Sites
from ppl_models.models.network import Network
from ppl_models.nn.cnn import CNN, KERNEL, halved
from ppl_models.nn.mlp import MLP, Layer, LayerLike


@dataclass(frozen=True, kw_only=True)
class BNN(Network):
    """Any convolutions, then `depth` dense hidden layers, then the output layer.

    The sites are `raw_weight_<layer>` and `raw_bias_<layer>`. `weight_scale` holds a σ_w for each input (or
    one for all, without `input_scales`) and then one for each later layer; `bias_scale` a σ_b for each layer.

    Attributes:
        channels: Of each convolution, on rows that are images of the shape `image`.
        covariance_root: A matrix that multiplies what the first layer sees, which correlates its weights.
    """

    kind = "bnn"

    depth: int
    width: int
    activation: str
    input_scales: bool = True
    channels: tuple[int, ...] = ()
    image: tuple[int, ...] = ()
    covariance_root: tuple[tuple[float, ...], ...] | None = None

    def outputs(self, sites: Sites, x: Array) -> Array:
        """The network runs in the precision of `x`."""
        dtype = jnp.result_type(jnp.asarray(x), 1.0)
        layers = jax.tree.map(lambda leaf: leaf.astype(dtype), self.layers(sites))
        return self.assemble(layers)(x[:, : self.inputs])

    def layers(self, sites: Sites) -> list[Layer]:
        return [
            Layer(sites[f"raw_weight_{index}"] * weight_sd, sites[f"raw_bias_{index}"] * bias_sd)
            for index, (weight_sd, bias_sd) in enumerate(self.prior_sds(sites))
        ]

    def assemble(self, layers: Sequence[LayerLike]) -> MLP | CNN:
        """This architecture around the given layers."""
        first, *rest = layers
        if self.covariance_root is not None:
            layers = [lambda units: first(self.correlated(units)), *rest]
        head = MLP(layers[len(self.channels) :], self.activation)
        return CNN(layers[: len(self.channels)], head, self.image) if self.channels else head

    def correlated(self, units: Array) -> Array:
        """Inputs × rows, as the first layer sees them."""
        root = self.covariance_root
        return units if root is None else jnp.asarray(np.array(root), units.dtype) @ units

    def prior_sds(self, sites: Sites) -> list[tuple[Array, Array]]:
        """For each layer, the prior sd of the weights on each of its inputs, and of its biases."""
        scales, first = self.scales(sites), self.input_groups
        by_layer = [scales["weight_scale"][:first], *scales["weight_scale"][first:]]
        return [
            (jnp.broadcast_to(scale / fan_in**0.5, (fan_in,)), scales["bias_scale"][index])
            for index, (scale, (_, fan_in)) in enumerate(zip(by_layer, self.layer_shapes, strict=True))
        ]

    def hyperprior_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Tight for hidden layers and loose for the output layer.

        That favours many smooth units over a few sharp ones, which predicts about as well and is far easier
        to sample.
        """
        hidden = len(self.layer_shapes) - 1
        weights = np.append(np.ones(self.input_groups), np.full(hidden, 1.5))
        weights[-1 if hidden else 0 :] = 5 * self.target_sd
        return weights, np.append(np.ones(hidden), 2 * self.target_sd)

    def scale_groups(self) -> dict[str, np.ndarray]:
        first, shapes = self.input_groups, self.layer_shapes
        weights = [np.arange(first), *range(first, first + len(shapes) - 1)]
        return self.weight_sites(
            [
                (np.broadcast_to(group, shape), np.full(shape[0], first + len(shapes) - 1 + index))
                for index, (group, shape) in enumerate(zip(weights, shapes, strict=True))
            ]
        )

    @property
    def input_groups(self) -> int:
        return self.inputs if self.input_scales else 1

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        """Each layer's fan-out and fan-in."""
        depths = [*self.image[2:], *self.channels]
        convolutions = [(out, KERNEL**2 * into) for out, into in zip(self.channels, depths, strict=False)]
        flat = self.positions[len(self.channels) - 1] * self.channels[-1] if self.channels else self.inputs
        sizes = [flat, *[self.width] * self.depth, self.output_count]
        return [*convolutions, *zip(sizes[1:], sizes[:-1], strict=True)]

    @property
    def positions(self) -> list[int]:
        """How many times each layer is applied to a row."""
        sides, counts = list(self.image[:2]), []
        for _ in self.channels:
            sides = [halved(side) for side in sides]
            counts.append(prod(sides))
        return [*counts, *[1] * (self.depth + 1)]

    @property
    def work(self) -> int:
        shapes = zip(self.positions, self.layer_shapes, strict=True)
        return sum(count * (fan_out + 4) * (fan_in + 24) for count, (fan_out, fan_in) in shapes)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        return self.weight_sites([(shape, shape[:1]) for shape in self.layer_shapes])

    @staticmethod
    def weight_sites(layers: Sequence[tuple[T, T]]) -> dict[str, T]:
        """Name each layer's weight and bias as the model's sites do."""
        return {
            f"raw_{part}_{index}": value
            for index, layer in enumerate(layers)
            for part, value in zip(("weight", "bias"), layer, strict=True)
        }

    def site_dims(self) -> Dims:
        outs = [*(f"unit_{index}" for index in range(len(self.layer_shapes) - 1)), "output"]
        ins = [f"input_{index}" for index in range(len(outs))] if self.channels else ["feature", *outs[:-1]]
        layers = [([fan_out, fan_in], [fan_out]) for fan_out, fan_in in zip(outs, ins, strict=True)]
        return super().site_dims() | self.weight_sites(layers)

    def weight_groups(self, features: list[str]) -> list[str]:
        layers = [f"layer {index}" for index in range(1, len(self.layer_shapes))]
        return [*(features if self.input_scales else ["inputs"]), *layers]

    def describe(self) -> str:
        dense = f"{self.depth} hidden layer(s) of {self.width} {self.activation} units"
        convolutions = f"{len(self.channels)} convolution(s), " if self.channels else ""
        return f"{convolutions}{dense if self.depth else 'a linear output'}, {self.describe_statistics()}"
