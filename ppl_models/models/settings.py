"""The settings under `model`, and the model that they give on some data."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator, Field, field_validator, model_validator

from ppl_models.data.settings import as_list
from ppl_models.distributions.likelihood import TableLikelihood
from ppl_models.distributions.registry import table_likelihoods
from ppl_models.errors import InputError
from ppl_models.models.bnn import BNN
from ppl_models.models.model import Given
from ppl_models.models.module import ModuleNetwork
from ppl_models.models.network import Network
from ppl_models.models.priors import PriorName, covariance_root
from ppl_models.nn.activations import ActivationName
from ppl_models.nn.cnn import as_maps, patches
from ppl_models.settings import Count, Integer, Positive, Settings

MODELS = {
    "bnn": "a fully connected network",
    "cnn": "a small convolutional network, for images",
}
ARCHITECTURE = ("name", "depth", "width", "activation", "channels", "input_scales", "warp")

_LIKELIHOODS = ", ".join(f"{name} ({family.description})" for name, family in table_likelihoods().items())

Scale = Positive | tuple[Positive, ...] | None

# Past so many rows no sampler converges in minutes, so the default network is the one that predicts best.
MOST_SAMPLED_ROWS = 2000
# These three were tuned on seeds 1 to 3 of the small tables. Twice the width predicts no better there.
_WIDTH, _INPUT_HYPERPRIOR, _NOISE_FLOOR = 64, 2.0, 0.002
_COVARIANCE_IMAGES = 1000  # Each gives many patches, so more would take memory and change little.


class Design(NamedTuple):
    """What was chosen from the training rows. These are attributes of `BNN`."""

    likelihood: str = "gaussian"
    columns: tuple[int, ...] = ()
    linear: tuple[int, ...] = ()
    new_features: tuple[int, ...] = ()
    noise_spread: float = 0.0
    is_graded: tuple[bool, ...] = ()


class ModelSettings(Settings):
    takes_context: ClassVar[bool] = False

    name: Literal["bnn", "cnn"] = Field("bnn", description="the model")
    depth: Annotated[Integer, Field(ge=0)] | None = Field(
        None,
        description="dense hidden layers; 0 is linear. Unset, 1; or 2 with heteroscedastic noise, and for "
        "the default model past 2,000 rows",
    )
    width: Count | None = Field(
        None,
        description="units in each. Unset, 32 in a cnn or where the depth is 2 by default; otherwise 64 in "
        "the default model, and 100 in a plain one",
    )
    activation: ActivationName | None = Field(
        None, description="relu, leaky_relu, silu, gelu, tanh or erf. Unset, silu"
    )
    channels: tuple[Count, ...] = Field(
        (8, 16), min_length=1, description="a cnn's channels after each 3 × 3 convolution of stride 2"
    )
    likelihood: str = Field(
        "auto", description=f"auto, which chooses from the training rows, or one of {_LIKELIHOODS}"
    )
    likelihood_df: Positive | None = Field(
        None,
        gt=2,
        description="the degrees of freedom of Student-t noise. Unset, 4 if you name that likelihood, and "
        "inferred if auto chooses it",
    )
    warp: bool | None = Field(
        None,
        description="whether to learn monotone warps of the inputs and the target. Unset, the default model "
        "has them; a named likelihood keeps its target as it is",
    )
    noise: Scale = Field(
        None,
        description="observation sd in the target's units, or one for each target. Unset, it is inferred",
    )
    noise_column: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        (), description="a column of known observation sds, or one for each target"
    )
    noise_floor: Annotated[float, Field(ge=0, lt=1)] | None = Field(
        None,
        description="the least that inferred noise can be, as a share of the target's sd. "
        "Unset, 0.002 in the default model, 0.001 with heteroscedastic noise, and otherwise 0.01. Noise that "
        "varies is also kept above the target's rounding error",
    )
    prior: PriorName = Field(
        "gaussian",
        description="the family of the weights: gaussian, laplace, student-t, logistic, mixture (of two "
        "Gaussians) or empirical-covariance (first-layer weights that covary as the inputs do)",
    )
    prior_df: Positive = Field(4.0, gt=2, description="the degrees of freedom of the student-t prior")
    weight_scale: Scale = Field(
        None,
        description="σ_w: weights have sd σ_w/√fan-in. Unset, it is inferred. A number fixes it; "
        "so does a list, with a value for each input feature and then for each later layer",
    )
    bias_scale: Scale = Field(
        None,
        description="σ_b, the biases' sd. Unset, it is inferred. A number, or one for each layer, fixes it",
    )
    input_scales: bool = Field(
        True, description="whether each input has its own σ_w, so that one can be ignored; pixels never do"
    )
    temperature: Positive = Field(1.0, description="below 1 sharpens the posterior, and above 1 flattens it")

    @field_validator("likelihood", mode="before")
    @classmethod
    def _is_registered(cls, name: object) -> object:
        *others, last = table_likelihoods()
        if name not in (None, "auto", *others, last):
            raise ValueError(f"it should be 'auto', {', '.join(map(repr, others))} or {last!r}")
        return name or "auto"

    @model_validator(mode="after")
    def _one_kind_of_noise(self) -> Self:
        if self.noise is not None and self.noise_column:
            raise ValueError("give noise or noise_column, not both")
        if self.sets_noise and not (self.family.takes_noise and self.family.support == "real"):
            raise ValueError(f"the {self.likelihood} likelihood takes no noise or noise_column")
        return self

    @property
    def family(self) -> TableLikelihood:
        return table_likelihoods()[self.named_likelihood or "gaussian"]

    @property
    def named_likelihood(self) -> str | None:
        return None if self.likelihood == "auto" else self.likelihood

    @property
    def asks_for_a_plain_network(self) -> bool:
        """Whether they say so much about the model that it should get nothing else."""
        fixes_a_scale = self.sets_noise or (self.weight_scale, self.bias_scale) != (None, None)
        return fixes_a_scale or self.depth == 0 or self.prior == "empirical-covariance"

    def has_effect(self, key: str, given: object) -> bool:
        """Whether a setting bears on this network, or on the model that the user has `given` in its place."""
        group, _, name = key.partition(".")
        if group != "model":
            return (group == "inference" and name != "prior_share") or (group == "data" and given is None)
        if given is None:
            return name != "channels" or self.name == "cnn"
        return name not in ARCHITECTURE if isinstance(given, eqx.Module) else name == "temperature"

    def describe(self, given: object) -> str:
        if given is None:
            return f"the network {self.name}"
        return f"{'an Equinox module' if isinstance(given, eqx.Module) else 'a NumPyro function'} of your own"

    def train_defaults(self) -> dict[str, str]:
        return {}

    def why_no_latent(self) -> str | None:
        return (
            "Only a neural process takes 'inference' once it is fitted, and this is a network. Leave it out."
        )

    @property
    def sets_noise(self) -> bool:
        return self.noise is not None or bool(self.noise_column)

    def build(
        self,
        inputs: int,
        *,
        design: Design | None = None,
        is_plain: bool = True,
        image: tuple[int, ...] = (),
        x: np.ndarray | None = None,
        module: object = None,
        target_unit: float | np.ndarray = 1.0,
        target_sd: float = 1.0,
        rounding: float = 0.0,
        targets: int = 1,
        offset: tuple[float, ...] = (0.0,),
    ) -> Network:
        """The model for the encoded rows `x`, in which a target of 1 is `target_unit` of the user's units.

        `rounding` is the sd of the target's rounding error, as a share of its own sd. Noise that could fall
        below that at some rows would let a network win without limit by hitting repeated values exactly.
        """
        design = design or Design(self.named_likelihood or "gaussian")
        family = table_likelihoods()[design.likelihood]
        if self.sets_noise and None not in (self.weight_scale, self.bias_scale):
            # Only its order of size then matters, and fits to similar rows can share their compilation.
            target_sd = 10.0 ** round(np.log10(target_sd))
        least = 0.001 if family.noise_varies else 0.01 if is_plain else _NOISE_FLOOR
        infers_df = "likelihood_df" in family.shared and not self.named_likelihood
        least = max(least, rounding) if family.noise_varies or design.noise_spread or infers_df else least
        floor = least if self.noise_floor is None else self.noise_floor
        common = self.model_dump(include={"prior", "prior_df", "temperature"})
        common |= {"likelihood_df": self.likelihood_df or (None if infers_df else 4.0)}
        common |= {"inputs": inputs, "image": image, "likelihood": design.likelihood}
        common |= {"targets": targets, "offset": offset, "target_sd": target_sd}
        common |= {"noise_floor": floor * target_sd, "known_noise": bool(self.noise_column)}
        if module is None:
            model: Network = self._built_in(common | design._asdict(), x, family.noise_varies, is_plain)
        else:
            model = self._of_module(module, common)

        weights, biases = model.hyperprior_scales()
        noise = _spread_out(self.noise, model.targets, "noise")
        encoded = noise and tuple(float(f"{value:.9g}") for value in np.divide(noise, target_unit))
        return replace(
            model,
            weight_scale=_spread_out(self.weight_scale, len(weights), "weight_scale"),
            bias_scale=_spread_out(self.bias_scale, len(biases), "bias_scale"),
            noise=encoded[0] if encoded and model.targets == 1 else encoded,
        )

    def _built_in(self, common: dict[str, Any], x: np.ndarray | None, varies: bool, is_plain: bool) -> BNN:
        convolutional, image = self.name == "cnn", common["image"]
        if convolutional and not image:
            raise InputError(
                "The model cnn takes images as its one input: an array of images × height × width, with or "
                "without a last axis of colours, or an .npz file that holds one. For a table, use bnn."
            )
        shape = (*image, 1)[:3] if convolutional else ()
        common, root = common | {"image": shape}, None
        if self.prior == "empirical-covariance":
            assert x is not None
            units = x[:, : common["inputs"]]
            if convolutional:
                cut = np.asarray(patches(as_maps(jnp.asarray(units[:_COVARIANCE_IMAGES]), shape)))
                units = cut.reshape(len(cut), -1).T
            root = covariance_root(units)
        is_deep = not convolutional and (
            varies or (not is_plain and x is not None and len(x) > MOST_SAMPLED_ROWS)
        )
        return BNN(
            **common,
            depth=1 + is_deep if self.depth is None else self.depth,
            width=self.width or (32 if is_deep or convolutional else 100 if is_plain else _WIDTH),
            activation=self.activation or "silu",
            input_hyperprior=1.0 if is_plain or is_deep else _INPUT_HYPERPRIOR,
            channels=self.channels if convolutional else (),
            input_scales=self.input_scales and not image,
            covariance_root=root,
        )

    def _of_module(self, module: object, common: dict[str, Any]) -> ModuleNetwork:
        if self.prior == "empirical-covariance":
            raise InputError("The empirical-covariance prior needs a built-in model. Choose another prior.")
        model = ModuleNetwork(**common, given=Given(module))
        model.check()
        return model


def _spread_out(scale: float | tuple[float, ...] | None, count: int, name: str) -> tuple[float, ...] | None:
    if isinstance(scale, tuple) and len(scale) != count:
        raise InputError(
            f"model.{name} lists {len(scale)} values, and this model on these data has {count}. "
            f"Give {count}, or one number for all."
        )
    return scale if scale is None or isinstance(scale, tuple) else (scale,) * count
