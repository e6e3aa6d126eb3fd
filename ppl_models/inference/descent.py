"""Adam on a noisy objective, run until the objective has levelled off."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from pydantic import Field

from ppl_models.errors import FitError
from ppl_models.inference.compiling import jit
from ppl_models.progress import progress_bar
from ppl_models.settings import Count, Positive, Settings

WINDOW = 1000
_PLATEAUS = 4  # The learning rate falls threefold at each but the last, which ends the run.
_GAIN_PER_ROW = 5e-4  # nats in a window; less than this is a plateau


class DescentSettings(Settings):
    learning_rate: Positive = Field(0.01, description="Adam's first rate; it falls when the ELBO stalls")
    max_steps: Count = Field(60_000, description="the cap on full-batch steps")
    stop_early: bool = Field(True, description="if false, take all of max_steps at a constant rate")
    draws: Count = Field(2000, ge=4, description="draws kept from the fitted distribution")


class Descent(NamedTuple):
    """The parameters averaged over the last window, and how the run went."""

    parameters: Any
    elbo: tuple[float, ...]
    steps: int
    levelled: bool

    def outcome(self) -> dict[str, Any]:
        """The attributes of a posterior that report this run."""
        problem = f"The ELBO had not levelled off after {self.steps:,} steps."
        return {
            "elbo": self.elbo,
            "facts": {"elbo": self.elbo[-1], "budget": {"setting": "max_steps", "used": self.steps}},
            "problems": () if self.levelled else (problem,),
        }


def adam(settings: DescentSettings) -> optax.GradientTransformation:
    # A short memory for the gradients' size, or the huge first ones hold the steps back for thousands more.
    return optax.inject_hyperparams(optax.adam)(settings.learning_rate, b2=0.99)


def descend(
    step: Callable[[Any], tuple[Any, Array]],
    parameters_of: Callable[[Any], Any],
    state: Any,
    settings: DescentSettings,
    *,
    rows: int,
    title: str,
) -> Descent:
    """Repeat `state, loss = step(state)`, where `state` holds the state of `adam` and the loss is −ELBO."""
    window = min(WINDOW, settings.max_steps)

    @jit
    def run_window(state: Any) -> Any:
        def body(carry: Any, _: None) -> Any:
            state, loss = step(carry[0])
            return (
                state,
                jax.tree.map(lambda mean, new: mean + new / window, carry[1], parameters_of(state)),
            ), loss

        return jax.lax.scan(body, (state, jax.tree.map(jnp.zeros_like, parameters_of(state))), length=window)

    elbo: list[float] = []
    plateaus = since_plateau = 0
    with progress_bar(title, settings.max_steps) as update:
        for steps in range(window, settings.max_steps + window, window):
            (state, average), losses = run_window(state)
            elbo.append(-float(np.mean(losses, dtype=float)))
            if not np.isfinite(elbo[-1]):
                raise FitError(
                    f"{title}: the ELBO stopped being finite within {steps:,} steps. "
                    "Lower this backend's learning_rate, or keep data.standardize on."
                )
            update(steps, f"ELBO {elbo[-1]:.1f}")
            since_plateau += 1
            # Over two windows, which halves the noise in the gain, and only at one learning rate.
            stalled = since_plateau >= 3 and (elbo[-1] - elbo[-3]) / 2 < _GAIN_PER_ROW * max(rows, 100)
            if stalled and settings.stop_early:
                plateaus, since_plateau = plateaus + 1, 0
                if plateaus == _PLATEAUS:
                    break
                rate = jnp.float32(settings.learning_rate / 3**plateaus)
                state = optax.tree_utils.tree_set(state, learning_rate=rate)
    return Descent(average, tuple(elbo), steps, plateaus == _PLATEAUS if settings.stop_early else stalled)
