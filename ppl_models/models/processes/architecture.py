"""The architecture of a neural process, which with its parameters is all that a run file needs."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray
from pydantic import BaseModel

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Task
from ppl_models.data.training_tasks import Layout
from ppl_models.distributions.registry import process_likelihoods
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid

PROCESSES = {
    "cnp": "a conditional neural process: a deep set",
    "acnp": "a conditional neural process with attention",
    "lnp": "a deep set and a latent vector",
    "anp": "attention and a latent vector",
    "convcnp": "a convolutional conditional neural process, and the first to try on series",
    "convlnp": "convolutional, with a latent in each cell of its grid",
    "convgnp": "convolutional, with a covariance between targets",
    "tnp": "a translation-equivariant transformer, which takes any number of coordinates",
    "kriging": "a Gaussian process with a learned covariance, and the first to try on stations",
}
LATENT = ("lnp", "anp", "convlnp")
ATTENTIVE = ("acnp", "anp", "tnp")
CONVOLUTIONAL = ("convcnp", "convlnp", "convgnp")
EQUIVARIANT = (*CONVOLUTIONAL, "tnp", "kriging")
MOST_STATIONS = 256  # that kriging takes at a place. Further ones would change little, and cost their cube.


class Minibatch(NamedTuple):
    """Tasks as a training step takes them. `weight` makes up for any targets that were left out of each."""

    task: Task
    grid: Grid | None = None
    weight: ArrayLike = 1


class Architecture(BaseModel, frozen=True):
    """Every size and choice of a network.

    Attributes:
        targets, sides: How many target columns and side features a point has.
        latent: The size of the latent, or its channels on a grid; zero without one.
        has_guide: Whether it was trained with a guide, which proposes the latent given the targets.
        attends_by_distance: Whether any attention is biased by distance. The thesis's is not, nor format 1's.
        refines_guess: Whether the latent belongs to a `Refiner`. The thesis's does not, nor format 1's.
        widening: The factor on its scales with which their intervals covered the validation tasks.
        training_work: The multiplications that training may take by default.
        particles: How many draws of the latent each objective takes by default.
        if_collapsed: What a user can do about a latent that explains nothing.
        stops_early: Whether validation chooses the parameters. A model with a prior on them keeps its last.
    """

    training_work: ClassVar[float]
    particles: ClassVar[dict[str, int]]
    if_collapsed: ClassVar[str]
    stops_early: ClassVar[bool] = True

    name: str
    preset: str | None
    targets: int
    sides: int
    width: int
    depth: int
    latent: int
    noise_floor: float
    likelihood: str = "gaussian"
    has_guide: bool = False
    attends_by_distance: bool = False
    refines_guess: bool = False
    widening: float = 1.0

    @property
    def is_convolutional(self) -> bool:
        return self.name in CONVOLUTIONAL

    @property
    def is_widened(self) -> bool:
        """Whether its `widening` is set after training."""
        return False

    def with_parameters(self, network: NeuralProcess) -> NeuralProcess:
        """Its own network, with the parameters of one that has the same shapes."""
        return jax.tree.unflatten(jax.tree.structure(self.assemble(0)), jax.tree.leaves(network))

    @property
    def extra_summaries(self) -> tuple[str, ...]:
        """What its likelihood reports beside the usual summaries."""
        likelihood = process_likelihoods()[self.likelihood]
        if likelihood.support == "classes":
            return ()
        parameters = dict.fromkeys(likelihood.parameter_names, np.ones((1, 1)))
        return tuple(likelihood.mixture(np.zeros(1), parameters).extra_summaries)

    def describe(self) -> str:
        return self.name + (f" ({self.preset})" if self.preset else "")

    def adapted(self, layout: Layout) -> Self:
        """With the same parameters, for further training on other tasks."""
        return self

    @abstractmethod
    def assemble(self, seed: int) -> NeuralProcess:
        """The network, with its first parameters."""

    @abstractmethod
    def traits(self, network: NeuralProcess) -> ModelTraits: ...

    @abstractmethod
    def minibatch(self, network: NeuralProcess, task: Task, objective: str, key: PRNGKeyArray) -> Minibatch:
        """From cleaned tasks."""

    @property
    @abstractmethod
    def tasks_at_once(self) -> int:
        """In training on a CPU, so that their activations stay in its cache."""

    @abstractmethod
    def step_cost(self, tasks: int, points: int, particles: int) -> float:
        """A rough count of a training step's multiplications, with a constant for its overhead."""
