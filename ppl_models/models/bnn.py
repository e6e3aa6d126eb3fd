"""The Bayesian neural network: a NumPyro function over an Equinox network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from numpyro.distributions import constraints, transforms
from pydantic import Field

from ppl_models.errors import InputError
from ppl_models.nn.activations import ActivationName
from ppl_models.nn.mlp import MLP, Layer
from ppl_models.settings import Count, Integer, Positive, Settings

SCALES = ("weight_scale", "bias_scale", "noise")

Sites = Mapping[str, Any]


class BNNSettings(Settings):
    """A fully connected network with Gaussian priors and Gaussian noise."""

    name: Literal["bnn"] = Field("bnn", description="the model")
    depth: Integer = Field(1, ge=0, description="hidden layers; 0 is linear regression")
    width: Count = Field(100, description="units in each hidden layer")
    activation: ActivationName = Field("silu", description="relu, leaky_relu, silu, gelu, tanh or erf")
    weight_scale: Positive | tuple[Positive, ...] | None = Field(
        None,
        description="σ_w: weights have sd σ_w/√fan-in. Unset, it is inferred. A number fixes it; "
        "so does a list, with a value for each input feature and then for each later layer",
    )
    bias_scale: Positive | tuple[Positive, ...] | None = Field(
        None,
        description="σ_b, the biases' sd. Unset, it is inferred. A number, or one for each layer, fixes it",
    )
    noise: Positive | None = Field(
        None, description="observation sd in the target's units. Unset, it is inferred"
    )
    noise_floor: Annotated[float, Field(ge=0, lt=1)] = Field(
        0.01, description="the least that inferred noise can be, as a share of the target's sd"
    )
    likelihood: Literal["gaussian"] = Field("gaussian", description="the family of the observations")
    prior: Literal["gaussian"] = Field("gaussian", description="the family of the weights")

    def build(self, inputs: int, *, target_unit: float = 1.0, target_sd: float = 1.0) -> "BNN":
        """The model for encoded data, in which a target of 1 is `target_unit` of the user's units."""
        return BNN(
            inputs=inputs,
            depth=self.depth,
            width=self.width,
            activation=self.activation,
            weight_scale=_spread_out(self.weight_scale, inputs + self.depth, "weight_scale"),
            bias_scale=_spread_out(self.bias_scale, self.depth + 1, "bias_scale"),
            noise=None if self.noise is None else float(f"{self.noise / target_unit:.9g}"),
            noise_floor=self.noise_floor * target_sd,
            target_sd=target_sd,
        )


@dataclass(frozen=True)
class BNN:
    """The NumPyro function `model(x, y=None)`, in the units of the encoded data.

    Every weight is a standard normal (the sites `raw_weight_<layer>` and `raw_bias_<layer>`) times its
    prior sd. `weight_scale` holds a σ_w for each input and then one for each later layer, and
    `bias_scale` a σ_b for each layer. A scale that is None is a sample site.
    """

    inputs: int
    depth: int
    width: int
    activation: str
    weight_scale: tuple[float, ...] | None = None
    bias_scale: tuple[float, ...] | None = None
    noise: float | None = None
    noise_floor: float = 0.0
    target_sd: float = 1.0

    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None:
        sites = {name: numpyro.sample(name, prior) for name, prior in self.scale_priors().items()}
        for name, shape in self.weight_shapes().items():
            sites[name] = numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)))
        f = numpyro.deterministic("f", self.network(sites)(jnp.asarray(x)))
        with numpyro.plate("rows", len(f)):
            observed = None if y is None else jnp.reshape(y, f.shape)
            numpyro.sample("y", dist.Normal(f, self.scales(sites)["noise"]), obs=observed)

    def scale_priors(self) -> dict[str, dist.Distribution]:
        """The priors of the scales that are not fixed.

        Hidden layers get tight priors and the output layer a loose one. That favours many smooth units
        over a few sharp ones, which predicts about as well and is far easier to sample.
        """
        weights = np.ones(self.inputs + self.depth)
        weights[self.inputs :] = 1.5
        weights[-1 if self.depth else 0 :] = 5 * self.target_sd
        biases = np.append(np.ones(self.depth), 2 * self.target_sd)
        above_floor = transforms.AffineTransform(
            self.noise_floor, self.target_sd, domain=constraints.positive
        )
        priors = {
            "weight_scale": dist.HalfNormal(jnp.asarray(weights)).to_event(1),
            "bias_scale": dist.HalfNormal(jnp.asarray(biases)).to_event(1),
            "noise": dist.TransformedDistribution(dist.LogNormal(np.log(0.1), 1.5), above_floor),
        }
        return {name: priors[name] for name in self.inferred}

    @property
    def inferred(self) -> tuple[str, ...]:
        return tuple(name for name in SCALES if getattr(self, name) is None)

    @property
    def inferred_in_words(self) -> str:
        words = ["the noise" if name == "noise" else "the prior scales" for name in self.inferred]
        return " and ".join(dict.fromkeys(words))

    def scales(self, sites: Sites) -> dict[str, Array]:
        """All three scales: the inferred ones from `sites`, and the fixed ones."""
        return {
            name: jnp.asarray(sites[name] if name in self.inferred else getattr(self, name))
            for name in SCALES
        }

    def typical_scales(self) -> dict[str, np.ndarray]:
        """A neutral value of each inferred scale, for an optimiser or a sampler to start near."""
        typical = {
            "weight_scale": np.ones(self.inputs + self.depth),
            "bias_scale": np.ones(self.depth + 1),
            "noise": np.asarray(self.noise_floor + 0.1 * self.target_sd),
        }
        return {name: typical[name] for name in self.inferred}

    def fixed_at(self, scales: Sites) -> Self:
        """The same model with its inferred scales fixed, to the four digits that a report shows."""
        values: dict[str, Any] = {}
        for name in self.inferred:
            rounded = tuple(float(f"{value:.4g}") for value in np.ravel(scales[name]))
            values[name] = rounded[0] if name == "noise" else rounded
        return replace(self, **values)

    @property
    def layer_shapes(self) -> list[tuple[int, int]]:
        """Fan-out and fan-in."""
        sizes = [self.inputs, *[self.width] * self.depth, 1]
        return list(zip(sizes[1:], sizes[:-1], strict=True))

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = [(shape, shape[:1]) for shape in self.layer_shapes]
        return self.weight_sites(shapes)

    @property
    def weight_count(self) -> int:
        return sum(fan_out * (fan_in + 1) for fan_out, fan_in in self.layer_shapes)

    @staticmethod
    def weight_sites(layers: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
        """Name each layer's weight and bias as the model's sites do."""
        return {
            f"raw_{part}_{index}": value
            for index, layer in enumerate(layers)
            for part, value in zip(("weight", "bias"), layer, strict=True)
        }

    def prior_sds(self, sites: Sites) -> list[tuple[Array, Array]]:
        """For each layer, the prior sd of the weights on each of its inputs, and of its biases."""
        scales = self.scales(sites)
        by_layer = [scales["weight_scale"][: self.inputs], *scales["weight_scale"][self.inputs :]]
        return [
            (jnp.broadcast_to(scale / fan_in**0.5, (fan_in,)), scales["bias_scale"][index])
            for index, (scale, (_, fan_in)) in enumerate(zip(by_layer, self.layer_shapes, strict=True))
        ]

    def network(self, sites: Sites) -> MLP:
        layers = [
            Layer(sites[f"raw_weight_{index}"] * weight_sd, sites[f"raw_bias_{index}"] * bias_sd)
            for index, (weight_sd, bias_sd) in enumerate(self.prior_sds(sites))
        ]
        return MLP(layers, self.activation)

    def site_dims(self) -> dict[Any, Any]:
        """Names for each site's dimensions in a run file."""
        axes = ["feature", *(f"unit_{index}" for index in range(self.depth)), "output"]
        layers = [([fan_out, fan_in], [fan_out]) for fan_out, fan_in in zip(axes[1:], axes[:-1], strict=True)]
        return {"weight_scale": ["weight_group"], "bias_scale": ["layer"], "noise": []} | self.weight_sites(
            layers
        )


def _spread_out(scale: float | tuple[float, ...] | None, count: int, name: str) -> tuple[float, ...] | None:
    if isinstance(scale, tuple) and len(scale) != count:
        raise InputError(
            f"model.{name} lists {len(scale)} values, and this model on these data has {count}. "
            f"Give {count}, or one number for all."
        )
    return scale if scale is None or isinstance(scale, tuple) else (scale,) * count
