"""Meta-training: a budget of steps, validation along the way, and the best parameters kept."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ppl_models.budget import affordable
from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.task import Task
from ppl_models.data.training_tasks import TaskSampler, TrainingTasks
from ppl_models.models.processes.architecture import Architecture
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.predictors.amortised.predictor import HISTORY
from ppl_models.progress import progress_bar
from ppl_models.training.parallel import advance
from ppl_models.training.settings import TrainSettings
from ppl_models.training.trainer import State, Trainer

FEWEST_STEPS = 200  # With fewer, the ramp of the learning rate is most of training.

_VALIDATIONS = 40  # They choose the best parameters finely enough, and take a small share of the time.


class Progress(NamedTuple):
    """`history` has a row for each validation so far, with the columns `HISTORY`."""

    state: State
    best: NeuralProcess
    history: np.ndarray

    def best_row(self, architecture: Architecture) -> int:
        scores = np.nan_to_num(self.history[:, 2], nan=-np.inf)
        return int(scores.argmax()) if architecture.stops_early else len(scores) - 1


def default_steps(architecture: Architecture, settings: TrainSettings, tasks: TrainingTasks) -> int:
    """A fixed amount of work, or less if the data are few."""
    particles = settings.particles or architecture.particles[settings.objective]
    cost = architecture.step_cost(settings.batch_size, tasks.layout.most_points, particles)
    steps = affordable(architecture.training_work, cost, FEWEST_STEPS)
    return steps if tasks.enough is None else min(steps, affordable(tasks.enough, settings.batch_size, 1000))


def train(
    trainer: Trainer,
    sampler: TaskSampler | Callable[[int], TaskSampler],
    validation: Task,
    seed: int,
    checkpoint: Checkpoint,
    trained: NeuralProcess | None = None,
) -> Progress:
    """Stop at the cap, when validation stops gaining, or at the first step that is not finite.

    A `sampler` that is too large to hold is a function, which gives part of it for each stretch of steps.
    A network that was `trained` before is validated first, and so is kept if training only makes it worse.
    """
    steps, key = trainer.steps, jax.random.key(seed)
    validate = jit(Trainer.validate)
    state = trainer.start(trainer.architecture.assemble(seed) if trained is None else trained)
    history = [] if trained is None else [0, np.nan, float(validate(trainer, state.average, validation))]
    progress = checkpoint.restore(
        "training", Progress(state, state.average, np.reshape(history, (-1, len(HISTORY))))
    )
    sampler, validation = (
        sampler if callable(sampler) else jax.device_put(sampler),
        jax.device_put(validation),
    )
    with checkpoint.kept(), progress_bar("Training (share of cap)", steps) as update:
        while not _is_over(progress, trainer):
            until = np.int32(min(int(progress.state.step) + max(math.ceil(steps / _VALIDATIONS), 10), steps))
            part = sampler(len(progress.history)) if callable(sampler) else sampler
            state, objective = advance(trainer, progress.state, part, key, until)
            row = [int(state.step), objective, float(validate(trainer, average := state.average, validation))]
            progress = Progress(state, progress.best, np.vstack([progress.history, row]))
            if (best := progress.best_row(trainer.architecture)) == len(progress.history) - 1:
                progress = progress._replace(best=average)
            checkpoint.save("training", progress)
            update(row[0], f"validation {row[2]:.3f}, best {progress.history[best, 2]:.3f}")
    return jax.device_get(progress)


def _is_over(progress: Progress, trainer: Trainer) -> bool:
    settings, step = trainer.settings, int(progress.state.step)
    if not progress.state.is_finite or step >= trainer.steps:
        return True
    waits = int(np.sum(progress.history[:, 0] > settings.low_noise_share * trainer.steps))
    if not waits:
        return False
    return (
        min(waits, len(progress.history) - 1 - progress.best_row(trainer.architecture)) >= settings.patience
    )
