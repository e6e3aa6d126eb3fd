"""The architecture of kriging."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Task
from ppl_models.models.processes.architecture import MOST_STATIONS, Minibatch
from ppl_models.models.processes.scattered import ScatteredArchitecture
from ppl_models.nn.kriging import Column, Kriging
from ppl_models.nn.neural_process import NeuralProcess


class KrigingArchitecture(ScatteredArchitecture, frozen=True):
    stops_early = False

    @property
    def is_widened(self) -> bool:
        return self.likelihood in ("gaussian", "student-t")

    def assemble(self, seed: int) -> Kriging:
        rng, sizes = np.random.default_rng(seed), (self.axes, self.sides, self.width)
        level_sds = self.level_sd or (1.0,) * self.targets
        return Kriging([Column(sizes, sd, self.head, rng) for sd in level_sds], self.head, self.likelihood)

    def traits(self, network: NeuralProcess) -> ModelTraits:
        return replace(super().traits(network), most_stations=MOST_STATIONS)

    def minibatch(self, network: NeuralProcess, task: Task, objective: str, key: PRNGKeyArray) -> Minibatch:
        """Each task counts alike, whatever its share of targets, so their mean is the marginal likelihood."""
        asked, given = (points.live.sum(axis=(1, 2)) for points in (task.target, task.context))
        return Minibatch(task, weight=(asked + given) / (2 * jnp.maximum(asked, 1)))

    @property
    def tasks_at_once(self) -> int:
        return 1

    def step_cost(self, tasks: int, points: int, particles: int) -> float:
        """The constant keeps a small network to 800 steps, by which it has long converged."""
        return 3e9 + 40 * tasks * self.targets * points**3
