"""Classes. A network has one output, a logit, for each; so `targets` counts the classes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike
from scipy.special import softmax

from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
    unwrapped,
)
from ppl_models.distributions.mixtures import Mixture
from ppl_models.nn.heads import ClassHead, Head


@dataclass(frozen=True)
class ClassMixture(Mixture):
    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(self.location[:, np.arange(len(y)), y.astype(int)], 1e-300))

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        """The position of a class."""
        cumulative = np.cumsum(self.location[components, np.arange(self.location.shape[1])], axis=-1)
        return np.sum(cumulative[..., :-1] < rng.random((*cumulative.shape[:2], 1)), axis=-1)


class _CodedClasses(dist.CategoricalLogits):
    """A task holds a class's position as a float, like any other value."""

    def log_prob(self, value: ArrayLike, intermediates: object = None) -> ArrayLike:
        return super().log_prob(jnp.asarray(value).astype(int))


class Categorical(TableLikelihood, ProcessLikelihood):
    description = "classes"
    formula = "y ~ Categorical(softmax(f)), with one output for each class"
    support = "classes"
    parameter_names = ("logits",)
    numpyro_types = (dist.CategoricalLogits, dist.CategoricalProbs, dist.BernoulliLogits, dist.BernoulliProbs)
    head_type = ClassHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.Distribution:
        return _CodedClasses(parameters["logits"], validate_args=validate_args)

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> ClassMixture:
        return ClassMixture(log_weight, softmax(parameters["logits"], axis=-1))

    def from_outputs(self, outputs: Outputs) -> Parameters:
        return {"logits": outputs.values[0]}

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        return {"logits": 2 * jnp.exp(jax.nn.log_softmax(parameters["logits"]) / 2)}

    def over_rows(self, parameters: Parameters, targets: int) -> dist.Distribution:
        return self.distribution(parameters, validate_args=None)

    def parameters(self, distribution: dist.Distribution) -> dict[str, Array]:
        base = unwrapped(distribution)
        logits = jnp.asarray(base.logits)
        if isinstance(base, dist.BernoulliLogits | dist.BernoulliProbs):
            logits = jnp.stack([jnp.zeros_like(logits), logits], axis=-1)
        return {"logits": jnp.broadcast_to(logits, (*distribution.shape(), logits.shape[-1]))}

    def location(self, parameters: Parameters) -> Array:
        return jax.nn.softmax(parameters["logits"])

    def describe(self, targets: int, known_noise: bool) -> str:
        return f"{targets} classes"

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, np.ndarray]:
        return {"logits": np.log(0.5 + np.bincount(y.astype(int), minlength=head.classes))}
