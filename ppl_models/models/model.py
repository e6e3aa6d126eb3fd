"""What every model offers to a backend. What only some offer is in `capabilities`."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Distribution

from ppl_models.distributions.likelihood import TableLikelihood
from ppl_models.distributions.registry import table_likelihoods

Sites = Mapping[str, Any]
Dims = dict[Hashable, Sequence[Hashable]]


@dataclass(frozen=True, kw_only=True)
class Model(Protocol):
    """The NumPyro function `model(x, y=None)`, in the units of the encoded data.

    Its site `y` is observed in the plate `rows`, and follows `observe(outputs(sites, x), sites, x)`.

    Attributes:
        inputs: The features in a row of `x`.
        likelihood: The name of the family of `y`, in `LIKELIHOODS`.
        temperature: The weights' prior and the likelihood are raised to the power 1/temperature.
    """

    kind: ClassVar[str]

    inputs: int
    likelihood: str = "gaussian"
    temperature: float = 1.0

    @abstractmethod
    def __call__(self, x: ArrayLike, y: ArrayLike | None = None) -> None: ...

    @abstractmethod
    def outputs(self, sites: Sites, x: Array) -> Float[Array, "rows outputs"]:
        """The unconstrained values that decide each row's distribution."""

    @abstractmethod
    def observe(self, outputs: Array, sites: Sites, x: Array) -> Distribution:
        """The distribution of `y`, with rows as its first axis."""

    @abstractmethod
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The latent sites other than `inferred`, each with its shape in unconstrained space."""

    @abstractmethod
    def describe(self) -> str:
        """A phrase for messages and the report."""

    def parameters(self, outputs: Array, sites: Sites, x: Array) -> dict[str, Array]:
        """The parameters of `observe`'s distribution, by the names that the likelihood gives them."""
        return self.family.parameters(self.observe(outputs, sites, x))

    def function(self, sites: Sites, x: Array) -> Array:
        """Each row's location: its mean, its classes' probabilities, or the amount above a hurdle."""
        return self.family.location(self.parameters(self.outputs(sites, x), sites, x))

    @property
    def family(self) -> TableLikelihood:
        return table_likelihoods()[self.likelihood]

    @property
    def weight_count(self) -> int:
        return sum(map(prod, self.weight_shapes().values()))

    @property
    def work(self) -> int:
        """About how many multiplications one row takes."""
        return self.weight_count

    @property
    def noise_varies(self) -> bool:
        """Whether the weights bear on the noise."""
        return self.family.noise_varies

    @property
    def needs_double_precision(self) -> bool:
        return False

    @property
    def inferred(self) -> tuple[str, ...]:
        """The sites that are prior scales or noise, which some backends need fixed."""
        return ()

    @property
    def inferred_in_words(self) -> str:
        words = ["the prior scales" if name.endswith("scale") else "the noise" for name in self.inferred]
        return " and ".join(dict.fromkeys(words))

    def typical_scales(self) -> dict[str, np.ndarray]:
        """A neutral value of each inferred scale, for an optimiser or a sampler to start near."""
        return {}

    def fixed_scales(self) -> dict[str, float | tuple[float, ...]]:
        return {}

    def fixed_at(self, scales: Sites) -> Self:
        """The same model with those of its inferred scales fixed that are given."""
        return self

    def weight_groups(self, features: list[str]) -> list[str]:
        """What each entry of a `weight_scale` applies to."""
        return ["all layers"]

    def site_dims(self) -> Dims:
        """Names for the sites' dimensions in a run file."""
        return {}


class Given:
    """A user's module or function, which is equal only to itself and is never stored."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Given) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)
