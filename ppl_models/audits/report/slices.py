"""Bands and sd ratios along the line through the data's widest gap."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ppl_models.audits.assessment import Assessment
from ppl_models.audits.measurements import Measurements
from ppl_models.audits.report.grades import graded
from ppl_models.audits.report.latents import plot_latents
from ppl_models.audits.report.probes import plot_probes
from ppl_models.diagnostics.distances import LIMITS
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.errors import InputError
from ppl_models.plots.line import Line, gap_line
from ppl_models.plots.style import REFERENCE_COLOUR, colours, house_style, plain_log_ticks
from ppl_models.runs.predict import unwarped
from ppl_models.runs.run import PosteriorRun


def predicting_runs(comparison: Measurements) -> dict[str, Assessment]:
    """Those that can be drawn along a line beside the reference, nearest first."""
    runs = comparison.ranked() if comparison.reference_run.predictor.predicts_anywhere else []
    return {name: run for name, run in runs if run.source.predictor.predicts_anywhere}


def plot_slice(comparison: Measurements) -> Figure:
    if comparison.latent_tasks:
        return plot_latents(comparison, comparison.latent_tasks)
    reference, runs = comparison.reference_run, predicting_runs(comparison)
    if not runs:
        return plot_probes(comparison, dict(comparison.ranked()))
    if (line := gap_line(reference.preprocessor.encoding, reference.preprocessor.training)) is None:
        raise InputError(
            "A slice needs a numeric input, and a reference that was saved with its training rows."
        )
    palette = colours(comparison.names)
    exact = _bands(comparison, reference, line)
    bands = {name: _bands(comparison, run.source, line) for name, run in runs.items()}

    columns = min(len(bands) + 2, 3)
    rows = math.ceil((len(bands) + 2) / columns)
    with house_style():
        figure, grid = plt.subplots(
            rows, columns, figsize=(3.7 * columns, 2.9 * rows + 0.4), sharex=True, layout="constrained"
        )
        axes = grid.ravel()
        title = "reference" if comparison.reference.converged else "reference (not converged)"
        _draw_bands(axes[0], line, exact, exact, REFERENCE_COLOUR, title)
        for ax, (name, band), run in zip(axes[1:], bands.items(), runs.values(), strict=False):
            ax.sharey(axes[0])
            _draw_bands(ax, line, band, exact, palette[name], f"{name}: {graded(run)[0]}")
        low = min(exact["lower"].min(), *line.nearby[1], np.inf)
        high = max(exact["upper"].max(), *line.nearby[1], -np.inf)
        low, high = (0.0, 1.0) if comparison.against.classifies else (low, high)
        axes[0].set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
        ratios = {name: _sd_ratio(comparison, run.source, line) for name, run in runs.items()}
        _draw_ratios(axes[len(bands) + 1], line, ratios, palette)

        for ax in axes[: len(bands) + 1 : columns]:
            ax.set_ylabel(line.output_label)
        for ax in axes[: len(bands) + 2]:
            ax.axvspan(*line.gap, color="0.95", zorder=0, linewidth=0)
        for ax in axes[len(bands) + 2 - columns : len(bands) + 2]:
            ax.set_xlabel(line.label)
            ax.tick_params(labelbottom=True)
        for ax in axes[len(bands) + 2 :]:
            ax.remove()
        key = {
            "function, ± 2 sd": Patch(color="0.6"),
            "new observation, 95%": Patch(color="0.85"),
            "reference's function": Line2D([], [], color=REFERENCE_COLOUR, linestyle="--", linewidth=0.9),
            "training rows": Line2D([], [], color="black", marker=".", linestyle=""),
            "widest gap": Patch(color="0.95"),
        }
        if comparison.against.classifies:
            del key["new observation, 95%"]
        figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
    return figure


def _bands(comparison: Measurements, run: PosteriorRun, line: Line) -> dict[str, np.ndarray]:
    mixture = run.predictor.marginals_at(comparison.against.translate(run, line.x))
    target = run.preprocessor.target
    moments = unwarped(mixture, target.warp)
    mean, sd = target.rescaled(moments.mean), moments.sd_function * target.scale
    if isinstance(mixture, NumericMixture):
        lower, upper = (target.to_user(mixture.quantile(probability)) for probability in (0.025, 0.975))
    else:
        lower = upper = mean
    bands = {"mean": mean, "lower": lower, "upper": upper}
    for name, side in (("below", -2), ("above", 2)):
        bands[name] = target.to_user(target.to_model(mean + side * sd))  # That keeps it within any bounds.
    limits = (0.0, 1.0) if comparison.against.classifies else (-np.inf, np.inf)
    return {name: line.shown(values).clip(*limits) for name, values in bands.items()}


def _sd_ratio(comparison: Measurements, run: PosteriorRun, line: Line) -> np.ndarray:
    against = comparison.against
    exact, sd = (
        np.hypot(against.moments_of(one, line.x).sd, against.resolution) for one in (against.run, run)
    )
    return line.shown(exact / np.maximum(sd, 1e-12 * run.preprocessor.target.scale))


def _draw_bands(
    ax: Axes, line: Line, band: dict[str, np.ndarray], exact: dict[str, np.ndarray], colour: Any, title: str
) -> None:
    ax.fill_between(line.axis, band["lower"], band["upper"], color=colour, alpha=0.15, linewidth=0)
    ax.fill_between(line.axis, band["below"], band["above"], color=colour, alpha=0.35, linewidth=0)
    ax.plot(line.axis, band["mean"], color=colour, linewidth=1.3)
    for side in ("below", "above"):
        ax.plot(line.axis, exact[side], "--", color=REFERENCE_COLOUR, linewidth=0.9)
    ax.plot(*line.nearby, ".", color="black", markersize=3 if len(line.nearby[0]) > 20 else 7)
    ax.set_title(title, loc="left")


def _draw_ratios(ax: Axes, line: Line, ratios: dict[str, np.ndarray], palette: dict[str, Any]) -> None:
    ax.axhspan(1 / LIMITS.underconfidence, LIMITS.overconfidence, color="#cfe8d4", linewidth=0)
    for name, ratio in ratios.items():
        sns.lineplot(x=line.axis, y=np.clip(ratio, 1e-2, 1e3), color=palette[name], label=name, ax=ax)
    ax.set_yscale("log")
    low, high = ax.get_ylim()
    ax.set_ylim(min(low, 0.5), max(high, 2) * (high / low) ** 0.3)
    plain_log_ticks(ax.yaxis, "×")
    ax.set_title("reference sd ÷ method's sd", loc="left")
    ax.legend(
        fontsize="x-small", ncols=2 + (len(ratios) > 4), loc="upper center", columnspacing=1, handlelength=1.2
    )
