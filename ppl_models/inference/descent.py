"""Adam on a noisy objective, run until the objective has levelled off."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from ppl_models import checkpoints
from ppl_models.budget import Budget
from ppl_models.checkpoints import GrowingList, strongly_typed
from ppl_models.compilation import jit
from ppl_models.concurrency import call_compiled
from ppl_models.devices import current_mesh, gathered, shared_out
from ppl_models.errors import FitError
from ppl_models.inference.backend import Data
from ppl_models.inference.batches import Batch, BatchSettings, batch_size, bucket, filled_up, minibatch
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.model import Model
from ppl_models.progress import progress_bar
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count, Positive

WINDOW = 1000  # steps in one compiled call; the objective's mean over fewer would be too noisy to judge
_PLATEAUS = 4  # The learning rate falls threefold at each but the last, which ends the run.
_GAIN_PER_ROW = 5e-4  # nats in a window; less is a plateau. A lower limit trades time for a small gain.
_VECTOR = itemgetter(0)  # of an `_AdamStep`'s state; one object, so that `_window` finds it in its cache

ELBO, LOG_POSTERIOR = "ELBO", "log posterior"

Loss = Callable[[Any, Batch, PRNGKeyArray], Array]
Step = Callable[[Any, Batch, PRNGKeyArray], tuple[Any, Array]]


class DescentSettings(BatchSettings):
    learning_rate: Positive = Field(0.01, description="Adam's first rate; it falls when progress stalls")
    max_steps: Count = Field(60_000, description="the cap on steps")
    stop_early: bool = Field(True, description="if false, take all of max_steps at a constant rate")


class Descent(NamedTuple):
    """The parameters averaged over the last window, and how the run went."""

    parameters: Any
    objective: str
    history: tuple[float, ...]
    steps: int
    levelled: bool

    def outcome(self, **info: Any) -> dict[str, Any]:
        """The attributes of a posterior that report this run."""
        problem = f"The {self.objective} had not levelled off after {self.steps:,} steps."
        info |= {"elbo": self.history[-1]} if self.objective == ELBO else {}
        return {
            "elbo": self.history,
            "info": info | Budget("max_steps", self.steps).as_info(),
            "problems": () if self.levelled else (problem,),
        }


def adam(learning_rate: float) -> optax.GradientTransformation:
    # A short memory for the gradients' size, or the huge first ones hold the steps back for thousands more.
    return optax.inject_hyperparams(optax.adam)(learning_rate, b2=0.99)


@dataclass(frozen=True)
class _AdamStep:
    """A step of Adam on one vector of all the parameters, which compiles faster than a tree of them."""

    loss: Loss
    learning_rate: float
    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, state: Any, batch: Batch, key: PRNGKeyArray) -> tuple[Any, Array]:
        value, gradient = jax.value_and_grad(self.loss)(self.as_tree(state[0]), batch, key)
        flat = jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(gradient)])
        updates, moments = adam(self.learning_rate).update(flat, state[1])
        return (state[0] + updates, moments), value

    def as_tree(self, vector: Array | np.ndarray) -> Any:
        ends = pairwise(accumulate(map(prod, self.shapes), initial=0))
        leaves = (vector[slice(*end)].reshape(shape) for end, shape in zip(ends, self.shapes, strict=True))
        return self.structure.unflatten(leaves)


def minimise(
    loss: Loss,
    start: Any,
    model: Model,
    data: Data,
    key: PRNGKeyArray,
    settings: DescentSettings,
    *,
    title: str,
    objective: str = ELBO,
    is_near: bool = False,
) -> Descent:
    """`loss(parameters, batch, key)` estimates minus the whole table's objective.

    If the `start` `is_near` the optimum, the learning rate is at its lowest from the first step.
    A later fit whose `loss` is equal, on about as many rows, needs no compilation.
    """
    leaves, structure = jax.tree.flatten(start)
    step = _AdamStep(loss, settings.learning_rate, structure, tuple(map(np.shape, leaves)))
    state = jit(_first_state, static_argnums=0)(
        settings.learning_rate, np.concatenate(list(map(np.ravel, leaves)))
    )
    pads = isinstance(model, HasPriorScales)
    descent = descend(
        step, _VECTOR, state, model, data, key, settings, title, objective, pads=pads, is_near=is_near
    )
    return descent._replace(parameters=jax.device_put(step.as_tree(np.asarray(descent.parameters))))


def descend(
    step: Step,
    parameters_of: Callable[[Any], Any],
    state: Any,
    model: Model,
    data: Data,
    key: PRNGKeyArray,
    settings: DescentSettings,
    title: str,
    objective: str = ELBO,
    *,
    pads: bool = False,
    is_near: bool = False,
) -> Descent:
    """Repeat `state, loss = step(state, batch, key)`, where `state` holds that of `adam`.

    The `title` also names the checkpoint's state. With `pads`, a full batch gains rows that have no weight.
    """
    count = len(data.y)
    window, size = min(WINDOW, settings.max_steps), batch_size(model, count, settings.batch_size)
    # Near a mode the log posterior creeps up along flat valleys long after the function has settled.
    least_gain = _GAIN_PER_ROW * max(count, 100) * (1 if objective == ELBO else 10)
    rows = Batch(data.x, data.y, np.float32(count / size))
    if pads and size == count:
        rows = filled_up(data.x, data.y, size := bucket(count))
    run_window, rows = _window(step, parameters_of, window, size, current_mesh()), jax.device_put(rows)

    def has_stalled() -> bool:
        """Judged over two windows, which halves the noise in the gain, and only at one learning rate."""
        return len(history) - last_plateau >= 3 and (history[-1] - history[-3]) / 2 < least_gain

    def slowed(state: Any, plateaus: int) -> Any:
        dtype = optax.tree_utils.tree_get(state, "learning_rate").dtype
        rate = jax.device_put(np.asarray(settings.learning_rate / 3**plateaus, dtype))
        return optax.tree_utils.tree_set(state, learning_rate=rate)

    plateaus = (_PLATEAUS - 1) * (is_near and settings.stop_early)
    first = strongly_typed((slowed(state, plateaus), parameters_of(state), GrowingList(), plateaus, 0))
    state, average, history, plateaus, last_plateau = checkpoints.restore(title, first)
    with progress_bar(title, settings.max_steps) as update:
        while (steps := window * len(history)) < settings.max_steps and plateaus < _PLATEAUS:
            (state, average), losses = strongly_typed(
                call_compiled(run_window, state, rows, key, steps + window)
            )
            history.append(-float(np.mean(np.asarray(losses), dtype=float)))
            if not np.isfinite(history[-1]):
                raise FitError(
                    f"{title}: the {objective} stopped being finite within {steps + window:,} steps. "
                    "Lower this backend's learning_rate, or keep data.standardize on."
                )
            if settings.stop_early and has_stalled():
                plateaus, last_plateau = plateaus + 1, len(history)
                state = slowed(state, plateaus)
            checkpoints.save(title, (state, average, history, plateaus, last_plateau))
            update(steps + window, f"{objective} {history[-1]:.1f}")
    levelled = plateaus == _PLATEAUS if settings.stop_early else has_stalled()
    return Descent(gathered(average), objective, tuple(history), steps, levelled)


@lru_cache(maxsize=16)
def _window(
    step: Step, parameters_of: Callable[[Any], Any], length: int, size: int, mesh: Mesh | None
) -> Any:
    def run(state: Any, rows: Batch, key: PRNGKeyArray, index: int) -> Any:
        def body(carry: Any, keys: PRNGKeyArray) -> Any:
            batch = shared_out(Batch(*minibatch(keys[0], rows.x, rows.y, size), rows.weight), mesh)
            state, loss = step(carry[0], batch, keys[1])
            average = jax.tree.map(lambda mean, new: mean + new / length, carry[1], parameters_of(state))
            return (state, average), loss

        keys = jax.random.split(jax.random.fold_in(quick_key(key), index), (length, 2))
        return jax.lax.scan(body, (state, jax.tree.map(jnp.zeros_like, parameters_of(state))), keys)

    return jit(run)


def _first_state(learning_rate: float, start: Array) -> tuple[Array, optax.OptState]:
    return start, adam(learning_rate).init(start)
