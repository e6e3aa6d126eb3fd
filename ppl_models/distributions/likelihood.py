"""What a likelihood is. Each has a file beside this one, and a line in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from numpyro.distributions import Distribution, ExpandedDistribution, Independent

from ppl_models.distributions.mixtures import Mixture
from ppl_models.nn.heads import Head

Support = Literal["real", "counts", "classes", "nonnegative", "bounded"]
Parameters = Mapping[str, Array]
Arrays = Mapping[str, np.ndarray]


class Likelihood(ABC):
    """A family of distributions for an observed value.

    Attributes:
        description: A phrase for messages and the report.
        support: The kind of target that it takes, which decides how the target is encoded.
        parameter_names: A `location` or `logits` is any real number, and every other parameter is positive.
    """

    description: str
    support: Support
    parameter_names: tuple[str, ...]

    @abstractmethod
    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> Distribution:
        """The NumPyro distribution of each element. With `validate_args=None`, NumPyro's setting holds."""

    @abstractmethod
    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> Mixture:
        """What `mixture` returns, from arrays in double precision that all have the same number of axes."""

    def mixture(self, log_weight: np.ndarray, parameters: Mapping[str, ArrayLike]) -> Mixture:
        """From parameters that are components × rows, and a weight for each component, or each of both."""
        arrays = {name: np.asarray(parameters[name], float) for name in self.parameter_names}
        missing_axes = arrays[self.parameter_names[0]].ndim - log_weight.ndim
        return self.make_mixture(log_weight.reshape(*log_weight.shape, *[1] * missing_axes), arrays)


class ProcessLikelihood(Likelihood):
    """A likelihood that a neural process can have.

    Attributes:
        head_type: How a network's raw outputs give the parameters.
    """

    head_type: type[Head]

    @abstractmethod
    def match_moments(self, y: np.ndarray, head: Head) -> Mapping[str, ArrayLike]:
        """The parameters of one distribution for all these values, which a trained process has to beat."""


class Outputs(NamedTuple):
    """What a network hands to its likelihood. The last three are the attributes of `Network`.

    Attributes:
        values: An array of rows × targets for each of the likelihood's `outputs_per_target`.
        noise: The fixed, inferred or known noise, as rows × targets. It is 1 unless `takes_noise` is true.
        scales: The model's fixed and inferred scales, among which are those that the likelihood has `shared`.
    """

    values: list[Array]
    noise: Array
    scales: Mapping[str, Array]
    noise_floor: float
    target_sd: float
    offset: tuple[float, ...]


class TableLikelihood(Likelihood):
    """A likelihood that a network can have for the rows of a table.

    Attributes:
        formula: `from_outputs` in words, for an exported model. A target's outputs are f0, f1 and so on, and
            `sigma` is the noise.
        numpyro_types: The classes by which it is recognised in a user's NumPyro function.
        takes_noise: Whether its `scale` is `model.noise`, or comes from `model.noise_column`.
        noise_varies: Whether its `scale` is instead a second output of the network.
        outputs_per_target: How many the network has to give.
        shared: Its parameters that are the same for all rows, each of which is one of `Network`'s scales.
    """

    formula = ""
    numpyro_types: tuple[type[Distribution], ...] = ()
    takes_noise = False
    noise_varies = False
    outputs_per_target = 1
    shared: tuple[str, ...] = ()

    @abstractmethod
    def from_outputs(self, outputs: Outputs) -> Mapping[str, ArrayLike]:
        """Each parameter as rows × targets, or as one number."""

    @abstractmethod
    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        """Values, by parameter, whose Jacobian J with respect to anything makes JᵀJ the Fisher matrix."""

    def gaussian_values(self, y: np.ndarray, offset: tuple[float, ...]) -> np.ndarray | None:
        """Which values are their target's first output plus Gaussian noise, or None if there are never any.

        A likelihood that shares a `likelihood_df` counts: it is Gaussian given a precision for each value.
        """
        return None

    def over_rows(self, parameters: Mapping[str, Any], targets: int) -> Distribution:
        """The distribution of `y`, whose batch is the rows, from parameters as `from_outputs` gives them."""
        if targets == 1:
            parameters = {
                name: value[:, 0] if jnp.ndim(value) else value for name, value in parameters.items()
            }
        return self.distribution(parameters, validate_args=None).to_event(int(targets > 1))

    def parameters(self, distribution: Distribution) -> dict[str, Array]:
        """Read the parameters back from the distribution of `y`, each with the rows as its first axis."""
        base, shape = unwrapped(distribution), distribution.shape()
        return {
            name: jnp.broadcast_to(getattr(base, "loc" if name == "location" else name), shape)
            for name in self.parameter_names
        }

    def location(self, parameters: Parameters) -> Array:
        return parameters[self.parameter_names[0]]

    def describe(self, targets: int, known_noise: bool) -> str:
        return self.description + (" of known size" if known_noise else "")


@runtime_checkable
class HasPseudoObservations(Protocol):
    """A likelihood with one output for each target, in which it is roughly Gaussian."""

    def pseudo_observations(
        self, y: Array, scales: Parameters, offset: tuple[float, ...]
    ) -> tuple[Array, Array]:
        """For each value, the mean and the precision of that Gaussian.

        A sampler mixes faster the nearer they are, and is exact whatever they are.
        """


def unwrapped(distribution: Distribution) -> Distribution:
    """The distribution inside any calls of `expand` and `to_event`."""
    while isinstance(distribution, Independent | ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution
