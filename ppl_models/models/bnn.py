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
    one for all, without `input_scales`), then one for each later layer, and then one for each group of linear
    terms. `bias_scale` holds a σ_b for each layer.

    Attributes:
        columns: The input that each feature belongs to. If it is empty, each feature is an input.
        linear: If the output layer also takes the features, the group of each one's linear term.
        new_features: Those that stand for any category that the training rows lacked.
        input_hyperprior: The scale of the half-normal prior on each of the first layer's scales.
        channels: Of each convolution, on rows that are images of the shape `image`.
        covariance_root: A matrix that multiplies what the first layer sees, which correlates its weights.
    """

    kind = "bnn"

    depth: int
    width: int
    activation: str
    input_scales: bool = True
    columns: tuple[int, ...] = ()
    linear: tuple[int, ...] = ()
    new_features: tuple[int, ...] = ()
    input_hyperprior: float = 1.0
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
        head = MLP(layers[len(self.channels) :], self.activation, bool(self.linear))
        return CNN(layers[: len(self.channels)], head, self.image) if self.channels else head

    def correlated(self, units: Array) -> Array:
        """Inputs × rows, as the first layer sees them."""
        root = self.covariance_root
        return units if root is None else jnp.asarray(np.array(root), units.dtype) @ units

    def prior_sds(self, sites: Sites) -> list[tuple[Array, Array]]:
        """For each layer, the prior sd of the weights on each of its inputs, and of its biases."""
        scales = self.scales(sites)
        return [
            (scales["weight_scale"][groups] / fan_ins**0.5, scales["bias_scale"][index])
            for index, (groups, fan_ins) in enumerate(self.groups_and_fan_ins)
        ]

    def hyperprior_scales(self) -> tuple[np.ndarray, np.ndarray]:
        """Tight for hidden layers and loose for the output layer.

        That favours many smooth units over a few sharp ones, which predicts about as well and is far easier
        to sample.
        """
        hidden = len(self.layer_shapes) - 1
        weights = np.append(np.full(self._input_groups, self.input_hyperprior), np.full(hidden, 1.5))
        weights[-1 if hidden else 0 :] = 5 * self.target_sd
        linear, biases = np.full(len(set(self.linear)), 2 * self.target_sd), np.ones(hidden + 1)
        biases[0], biases[-1] = self.input_hyperprior, 2 * self.target_sd
        return np.append(weights, linear), biases

    def scale_groups(self) -> dict[str, np.ndarray]:
        first_bias = len(self.hyperprior_scales()[0])
        layers = enumerate(zip(self.groups_and_fan_ins, self.layer_shapes, strict=True))
        return self.weight_sites(
            [
                (np.broadcast_to(groups, shape), np.full(shape[0], first_bias + index))
                for index, ((groups, _), shape) in layers
            ]
        )

    def weights_on(self, feature: int) -> dict[str, np.ndarray]:
        """For each weight's site, which of its entries multiply this feature."""
        masks = {name: np.zeros(shape, bool) for name, shape in self.weight_shapes().items()}
        masks["raw_weight_0"][:, feature] = True
        if self.linear:
            masks[f"raw_weight_{self.depth}"][:, self.width + feature] = True
        return masks

    @property
    def _input_count(self) -> int:
        return max(self.columns) + 1 if self.columns else self.layer_shapes[0][1]

    @property
    def _input_groups(self) -> int:
        return self._input_count if self.input_scales else 1

    @property
    def groups_and_fan_ins(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each input of each layer: its scale's place in `weight_scale`, and the fan-in that divides it.

        Only one of a category's features is 1 in any row, so together they count as one input.
        """
        (_, features), *later = self.layer_shapes
        first = np.array(self.columns or range(features)) * self.input_scales
        layers = [(first, np.full(features, self._input_count))]
        for group, (_, fan_in) in enumerate(later, self._input_groups):
            layers.append((np.full(fan_in, group), np.full(fan_in, fan_in)))
        if self.linear:
            groups, fan_ins = layers[-1]
            groups[self.width :] += 1 + np.array(self.linear)
            fan_ins[: self.width], fan_ins[self.width :] = self.width, self._input_count
        return layers

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        """Each layer's fan-out and fan-in."""
        depths = [*self.image[2:], *self.channels]
        convolutions = [(out, KERNEL**2 * into) for out, into in zip(self.channels, depths, strict=False)]
        flat = self.positions[len(self.channels) - 1] * self.channels[-1] if self.channels else self.inputs
        sizes = [flat, *[self.width] * self.depth, self.output_count]
        fan_ins = [*sizes[:-2], sizes[-2] + len(self.linear)]
        return [*convolutions, *zip(sizes[1:], fan_ins, strict=True)]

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
        ins[-1] = "unit_or_feature" if self.linear else ins[-1]
        layers = [([fan_out, fan_in], [fan_out]) for fan_out, fan_in in zip(outs, ins, strict=True)]
        return super().site_dims() | self.weight_sites(layers)

    def weight_groups(self, features: list[str]) -> list[str]:
        layers = [f"layer {index}" for index in range(1, len(self.layer_shapes))]
        inputs = _names(features, self.columns) if self.columns else features
        linear = [f"{name} (linear)" for name in _names(features, self.linear)]
        return [*(inputs if self.input_scales else ["inputs"]), *layers, *linear]

    def describe(self) -> str:
        dense = f"{self.depth} hidden layer(s) of {self.width} {self.activation} units"
        dense += " and linear terms" if self.linear else ""
        convolutions = f"{len(self.channels)} convolution(s), " if self.channels else ""
        return f"{convolutions}{dense if self.depth else 'a linear output'}, {self.describe_statistics()}"


def _names(features: list[str], groups: tuple[int, ...]) -> list[str]:
    """Each group's first feature, less any category. A group of several inputs holds all the numbers."""
    names = []
    for group in sorted(set(groups)):
        first, *others = np.array(features, object)[np.equal(groups, group)]
        name = first.partition(" = ")[0] if others else first
        names.append(name if all(other.startswith(f"{name} ") for other in others) else "numbers")
    return names
