"""Training on sets of points: the objective of a batch, and how many steps to take."""

import math
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.task import Task
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.assembly import assemble
from ppl_models.models.processes.grids import training_grid, training_shape
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.training.loop import FEWEST_STEPS
from ppl_models.training.objectives import objective
from ppl_models.training.settings import TrainSettings
from ppl_models.training.trainer import Stepper

_PASSES = 500
_WORK = 2.4e12  # about four minutes on two cores


@jax.tree_util.register_static
@dataclass(frozen=True)
class PointStepper(Stepper):
    plan: Architecture

    def assemble(self, seed: int) -> NeuralProcess:
        return assemble(self.plan, seed)

    def count(self, task: Task) -> Array:
        return task.target.cleaned().count.sum()

    def objective(self, network: NeuralProcess, task: Task, key: PRNGKeyArray, noise_cap: Any) -> Array:
        grid_key, latent_key = jax.random.split(key)
        grid = training_grid(self.plan, network, Task(*(points.cleaned() for points in task)), grid_key)
        kind = self.settings.objective
        return objective(network, task, grid, latent_key, kind, self.particles, noise_cap).sum()

    @property
    def tasks_at_once(self) -> int:
        return 1 if self.plan.preset == "thesis" and self.plan.density else 4 if self.plan.latent else 2**16

    @property
    def particles(self) -> int:
        return self.settings.particles or {"ml": 16, "npvi": 4}[self.settings.objective]


def default_steps(plan: Architecture, settings: TrainSettings, passes_over: int | None = None) -> int:
    """A fixed amount of arithmetic, counted in steps so that a seed always gives the same network.

    A few series, `passes_over` of them, get fewer.
    """
    network = assemble(plan, 0)
    cells, points = math.prod(training_shape(plan, network)), plan.most_points
    if cells:
        layers = 2 * plan.depth if plan.preset else 20
        each = cells * (layers * plan.width**2 * 3 ** (plan.axes - 1) + points * (2 * plan.width + 100))
        each += (
            points * 4 * plan.width * (plan.width * plan.depth + plan.rank * plan.targets) + 8 * plan.rank**3
        )
    else:
        each = points * (4 * plan.depth * plan.width**2 + (1000 * points if "a" in plan.name[:1] else 0))
    draws = 1 + PointStepper(plan, settings, 1).particles * (0.7 if cells else 0.3) if plan.latent else 1
    steps = _WORK / (2e7 + settings.batch_size * each * draws)
    if passes_over:
        steps = min(steps, max(_PASSES * passes_over / settings.batch_size, 1000))
    return int(float(f"{max(steps, FEWEST_STEPS):.2g}"))
