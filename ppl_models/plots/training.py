"""The course of a neural process's training."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ppl_models.errors import InputError
from ppl_models.plots.style import colours, house_style
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.runs.run import Run


def plot_training(run: Run) -> Figure:
    """Draw the objective on training and on validation tasks, step by step.

    Args:
        run: A neural process.

    Returns:
        A figure with both curves, and the step whose parameters were kept.

    Raises:
        InputError: If the run is not a neural process.
    """
    if not isinstance(process := run.predictor, Amortised):
        raise InputError("This draws a neural process. For a network, use plot_network.")
    (steps, *curves), facts, palette = (
        process.history.T,
        run.check().facts,
        colours(["training", "validation"]),
    )
    with house_style():
        figure, ax = plt.subplots(figsize=(7, 3.6), layout="constrained")
        for (name, colour), values in zip(palette.items(), curves, strict=True):
            ax.plot(steps, values, ".-", color=colour, label=name)
        ax.axvline(facts["best_step"], color="0.5", linestyle="--", linewidth=1, label="parameters kept")
        later = np.ravel([values[len(steps) // 10 :] for values in curves])
        if np.ptp(later := later[np.isfinite(later)] if np.isfinite(later).any() else np.zeros(1)):
            ax.set_ylim(
                later.min() - 0.5 * np.ptp(later), later.max() + 0.1 * np.ptp(later)
            )  # The start is far off.
        bound = "bound on the " if process.traits.has_latent else ""
        ax.set(xlabel="step", ylabel=f"{bound}log-likelihood\nof an encoded value", xlim=(0, None))
        state = "converged" if run.check().converged else "not converged"
        ax.set_title(f"{process.traits.name}, validated on {facts['held_out']}: {state}", loc="left")
        ax.legend(loc="lower right")
    return figure
