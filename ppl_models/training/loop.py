"""Meta-training: a budget of steps, validation along the way, and the best parameters kept."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.task import Source
from ppl_models.progress import progress_bar
from ppl_models.training.parallel import advance
from ppl_models.training.trainer import Batch, Network, State, Stepper

HISTORY = ("step", "training", "validation")
FEWEST_STEPS = 200

_VALIDATIONS = 40


class Progress(NamedTuple):
    """`history` has a row for each validation so far, with the columns `HISTORY`."""

    state: State
    best: Network
    history: np.ndarray

    @property
    def best_row(self) -> int:
        return int(np.nan_to_num(self.history[:, 2], nan=-np.inf).argmax())


def train(
    stepper: Stepper,
    source: Source | Callable[[int], Source],
    validation: Batch,
    seed: int,
    checkpoint: Checkpoint,
) -> Progress:
    """Stop at the cap, when validation stops gaining, or at the first step that is not finite.

    A `source` that is too large to hold is a function, which gives part of it for each stretch of steps.
    """
    steps, key = stepper.steps, jax.random.key(seed)
    validate = jit(Stepper.validate)
    state = stepper.start(stepper.assemble(seed))
    progress = checkpoint.restore("training", Progress(state, state.average, np.zeros((0, len(HISTORY)))))
    source, validation = source if callable(source) else jax.device_put(source), jax.device_put(validation)
    with checkpoint.kept(), progress_bar("Training (share of cap)", steps) as update:
        while not _is_over(progress, stepper):
            until = np.int32(min(progress.state.step + max(math.ceil(steps / _VALIDATIONS), 10), steps))
            own = source(len(progress.history)) if callable(source) else source
            state, trained = advance(stepper, progress.state, own, key, until)
            row = [int(state.step), trained, float(validate(stepper, state.average, validation))]
            progress = Progress(state, progress.best, np.vstack([progress.history, row]))
            if progress.best_row == len(progress.history) - 1:
                progress = progress._replace(best=state.average)
            checkpoint.save("training", progress)
            update(row[0], f"validation {row[2]:.3f}, best {progress.history[progress.best_row, 2]:.3f}")
    return jax.device_get(progress)


def _is_over(progress: Progress, stepper: Stepper) -> bool:
    settings, step = stepper.settings, int(progress.state.step)
    if not progress.state.is_finite or step >= stepper.steps:
        return True
    waits = int(np.sum(progress.history[:, 0] > settings.low_noise_share * stepper.steps))
    return bool(waits) and min(waits, len(progress.history) - 1 - progress.best_row) >= settings.patience
