"""What a backend may ask of a model, beyond its log density.

A backend tests for a protocol with `isinstance`, and never for a model's class or its likelihood's name.
A capability that depends on a model's settings as well is a function.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, TypeGuard, TypeVar, runtime_checkable

import numpy as np
from jaxtyping import Array
from numpyro.distributions import Distribution, Normal

from ppl_models.distributions.likelihood import HasPseudoObservations
from ppl_models.models.model import Model, Sites
from ppl_models.models.priors import GAUSSIAN_PRIORS
from ppl_models.nn.cnn import CNN
from ppl_models.nn.mlp import MLP, Layer, LayerLike

T = TypeVar("T")

GAUSSIAN_LAST_LAYER = "a bnn with a Gaussian prior, one target, Gaussian noise, and temperature 1"


@runtime_checkable
@dataclass(frozen=True, kw_only=True)
class HasPriorScales(Model, Protocol):
    """Each weight is a draw of `unit_prior()` times a scale, which is inferred or fixed. See `Network`."""

    prior: str
    targets: int
    target_sd: float
    weight_scale: tuple[float, ...] | None
    bias_scale: tuple[float, ...] | None
    noise: float | tuple[float, ...] | None
    noise_floor: float
    known_noise: bool
    offset: tuple[float, ...]

    @property
    def output_count(self) -> int: ...
    def unit_prior(self) -> Distribution: ...
    def scales(self, sites: Sites) -> dict[str, Array]: ...
    def noise_at(self, sites: Sites, x: Array) -> Array: ...
    def unfixed(self) -> Self: ...
    def scale_floors(self) -> dict[str, float]: ...
    def scale_priors(self) -> dict[str, Distribution]: ...
    def scale_groups(self) -> dict[str, np.ndarray]: ...
    def hyperprior_scales(self) -> tuple[np.ndarray, np.ndarray]: ...


@runtime_checkable
@dataclass(frozen=True, kw_only=True)
class HasLayers(HasPriorScales, Protocol):
    """The network can be taken apart into affine layers, and put together around other layers. See `BNN`."""

    depth: int
    width: int
    activation: str
    channels: tuple[int, ...]
    linear: tuple[int, ...]
    new_features: tuple[int, ...]

    @property
    def layer_shapes(self) -> list[tuple[int, int]]: ...
    @property
    def positions(self) -> list[int]: ...
    def layers(self, sites: Sites) -> list[Layer]: ...
    def assemble(self, layers: Sequence[LayerLike]) -> MLP | CNN: ...
    def correlated(self, units: Array) -> Array: ...
    def prior_sds(self, sites: Sites) -> list[tuple[Array, Array]]: ...
    def weights_on(self, feature: int) -> dict[str, np.ndarray]: ...
    def weight_sites(self, layers: Sequence[tuple[T, T]]) -> dict[str, T]: ...


def has_dense_layers(model: Model) -> TypeGuard[HasLayers]:
    """Whether every layer is dense. Such a network has a wide limit, which `wide_limit` gives."""
    return isinstance(model, HasLayers) and not model.channels


def has_gaussian_prior(model: Model) -> TypeGuard[HasPriorScales]:
    """Whether the weights' sites are standard normal under the prior."""
    return isinstance(model, HasPriorScales) and model.prior in GAUSSIAN_PRIORS


def has_gaussian_noise(model: Model) -> bool:
    """Whether `y` is the outputs plus Gaussian noise, whose size does not depend on the weights."""
    return Normal in model.family.numpyro_types and not model.noise_varies


def has_gaussian_last_layer(model: Model) -> TypeGuard[HasLayers]:
    """Whether, given its dense hidden layers, the model is Bayesian linear regression of one target."""
    is_gaussian = has_gaussian_prior(model) and has_gaussian_noise(model) and model.temperature == 1
    return is_gaussian and has_dense_layers(model) and model.targets == 1


def regressed_outputs(model: HasPriorScales) -> int:
    """How many of the outputs, from the first, are the means of Gaussian noise that no weight bears on."""
    found = model.family.gaussian_values(np.zeros((0, model.targets)), model.offset)
    return 0 if found is None else model.targets


def whitened_outputs(model: HasPriorScales) -> int:
    """How many of the outputs have pseudo-observations, by which a sampler can whiten their weights."""
    return model.targets if isinstance(model.family, HasPseudoObservations) else 0
