"""What trained neural processes share: their file, and the joint likelihood under a latent."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from ppl_models.data.preprocessor import ModelTraits, Preprocessor
from ppl_models.data.task import Task
from ppl_models.diagnostics.weights import evidence
from ppl_models.errors import InputError
from ppl_models.models.processes.architecture import Architecture
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid
from ppl_models.predictors.amortised.estimators import annealed_weights, importance_weights
from ppl_models.predictors.predictor import Joint, Marginals, Predictor, read_outcome
from ppl_models.predictors.settings import ScoreSettings

HISTORY = ("step", "training", "validation")


class LatentProblem(NamedTuple):
    """One task as a batch, whose context gives the prior and whose targets are the rest of its context.

    Problems that agree in `shapes` share their compiled code. `placement` is that of `LatentDraws`.
    """

    task: Task
    grid: Grid | None = None
    placement: tuple[np.ndarray, tuple[int, ...]] | None = None

    @property
    def shapes(self) -> tuple[object, ...]:
        return self.task.target.y.shape, self.grid.shape if self.grid else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Amortised(Predictor):
    """A trained network. A subclass says how tasks are batched for it.

    Attributes:
        objective: What it was trained by.
        history: A row for each validation in training, with the columns `HISTORY`.
        particles: The draws of a latent that each estimator takes by default.
    """

    architecture_type: ClassVar[type[Architecture]]
    particles: ClassVar[dict[str, int]]

    architecture: Architecture
    network: NeuralProcess
    objective: str = "ml"
    settings: ScoreSettings = field(default_factory=ScoreSettings)
    history: np.ndarray = field(default_factory=lambda: np.zeros((0, len(HISTORY))))

    @cached_property
    def traits(self) -> ModelTraits:
        return self.architecture.traits(self.network)

    def joint(self, tasks: Sequence[Task]) -> Joint | None:
        if not self.architecture.latent:
            return self._conditional_joint(tasks)
        estimator = self.settings.estimator or ("importance" if self.objective == "npvi" else "ml")
        particles = self.settings.particles or self.particles[estimator]
        if estimator == "annealed":
            options = (self._anneals_from_guide, self.settings.temperatures)
            log_weights = self._log_weights(annealed_weights, tasks, particles, *options, at_once=True)
        else:
            log_weights = self._log_weights(importance_weights, tasks, particles, estimator == "importance")
        return joint_from_weights(estimator, log_weights)

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        return self.components(tasks)

    @abstractmethod
    def components(self, tasks: Sequence[Task]) -> Marginals:
        """The marginals, with one component for each draw of any latent."""

    @abstractmethod
    def latent_problems(self, tasks: Sequence[Task], is_encoded: Sequence[np.ndarray]) -> list[LatentProblem]:
        """For each task, where `is_encoded` marks the part of its context that gives the latent's prior."""

    @property
    @abstractmethod
    def component_count(self) -> int:
        """The draws of a latent behind a prediction."""

    def using(self, settings: ScoreSettings) -> Self:
        return replace(self, settings=settings)

    def to_tree(self, preprocessor: Preprocessor) -> xr.DataTree:
        parameters = {
            _name(path): ([f"{_name(path)}_dim_{axis}" for axis in range(leaf.ndim)], leaf)
            for path, leaf in jax.tree.leaves_with_path(self.network)
        }
        history = {name: ("step", column) for name, column in zip(HISTORY, self.history.T, strict=True)}
        root = xr.Dataset(attrs={"model": self.architecture.model_dump_json(), "outcome": self.outcome()})
        return xr.DataTree.from_dict(
            {"/": root, "parameters": xr.Dataset(parameters), "training": xr.Dataset(history)}
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree, given: object) -> Self:
        if given is not None:
            raise InputError("This run holds a neural process, whole. Leave out the model.")
        architecture = cls.architecture_type.model_validate_json(tree.attrs["model"])
        config = json.loads(tree.attrs["config"])
        return cls(
            architecture=architecture,
            network=jax.tree.map_with_path(
                lambda path, leaf: tree["parameters"][_name(path)].to_numpy().reshape(leaf.shape),
                architecture.assemble(0),
            ),
            objective=config["train"]["objective"],
            settings=ScoreSettings(**config["score"]),
            history=np.column_stack([tree["training"][name].to_numpy() for name in HISTORY]),
            **read_outcome(tree),
        )

    @property
    def _anneals_from_guide(self) -> bool:
        return False

    @abstractmethod
    def _conditional_joint(self, tasks: Sequence[Task]) -> Joint | None:
        """The same as `joint`, for a process without a latent."""

    @abstractmethod
    def _log_weights(
        self,
        function: Callable[..., Array],
        tasks: Sequence[Task],
        particles: int,
        *options: int,
        at_once: bool = False,
    ) -> np.ndarray:
        """Tasks × particles, from an estimator that may need a whole task and all particles `at_once`."""


def joint_from_weights(estimator: str, log_weights: Sequence[np.ndarray] | np.ndarray) -> Joint:
    """From each task's importance weights."""
    log_density, error, effective = np.transpose([evidence(weights) for weights in log_weights])
    return Joint(estimator, log_density, error, effective, min(map(len, log_weights)))


def _name(path: jax.tree_util.KeyPath) -> str:
    """A parameter is stored under its path, so renaming a module's field needs a migration."""
    return jax.tree_util.keystr(path, simple=True, separator=".")
