"""Predictions against what was observed, and their calibration."""

import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from scipy.stats import binom, binomtest

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.diagnostics.scores import coverage
from ppl_models.plots.style import COLOUR, shortened
from ppl_models.runs.score import Score

_MOST_POINTS, _MOST_CLASSES = 2000, 12  # More would hide each other.
_BINS = np.array([0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1])


def draw_checks(
    axes: list[Axes], score: Score, target: Numbers | Classes, outputs: list[int], rows: str
) -> None:
    """`rows` says which were scored."""
    if isinstance(target, Classes):
        _draw_confusion(axes[0], score, target)
        _draw_reliability(axes[1], score, target, outputs)
    else:
        observed, predicted, pit = (
            values.reshape(score.rows, -1)[:, outputs[0]]
            for values in (score.observed, score.predicted, score.pit)
        )
        _draw_predictions(axes[0], observed, predicted, shortened(target.names[outputs[0]]))
        _draw_coverage(axes[1], pit)
    axes[0].set_title(f"Predictions of {rows}", loc="left")
    axes[1].set_title(f"Calibration on {rows}", loc="left")


def _draw_predictions(ax: Axes, observed: np.ndarray, predicted: np.ndarray, name: str) -> None:
    some = np.random.default_rng(0).permutation(len(observed))[:_MOST_POINTS]
    ax.plot(predicted[some], observed[some], ".", color=COLOUR, alpha=0.6, markersize=5)
    ax.axline((middle := observed.mean(), middle), slope=1, color="black", linestyle="--", linewidth=1)
    ax.set(xlabel=f"predicted {name}", ylabel=f"observed {name}")


def _draw_coverage(ax: Axes, pit: np.ndarray) -> None:
    levels = np.linspace(0, 1, 51)
    low, high = (100 * bound / len(pit) for bound in binom.interval(0.95, len(pit), levels))
    ax.fill_between(100 * levels, low, high, color="0.88", linewidth=0, label="within chance")
    ax.plot(100 * levels, [100 * coverage(pit, level) for level in levels], color=COLOUR)
    ax.set(xlabel="probability of the interval, %", ylabel="rows inside it, %")
    ax.legend(loc="upper left")


def _draw_confusion(ax: Axes, score: Score, target: Classes) -> None:
    counts = np.zeros((len(target.outputs),) * 2, int)
    np.add.at(counts, (score.observed.astype(int), score.predicted.argmax(axis=1)), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:_MOST_CLASSES])
    names = [shortened(target.outputs[index], 12) for index in shown]
    labels = {"xticklabels": names, "yticklabels": names, "annot_kws": {"size": "small"}}
    sns.heatmap(counts[np.ix_(shown, shown)], annot=True, fmt="d", cmap="Blues", cbar=False, ax=ax, **labels)
    ax.tick_params(axis="y", labelrotation=0)
    ax.set(xlabel="likeliest class", ylabel="observed class")


def _draw_reliability(ax: Axes, score: Score, target: Classes, outputs: list[int]) -> None:
    """Each bar is the 90% interval of a share, given how few rows its bin has."""
    probabilities, happened = (
        score.predicted[:, outputs].ravel(),
        (score.observed[:, None] == outputs).ravel(),
    )
    bins = np.digitize(probabilities, _BINS[1:-1])
    for here in (bins == number for number in np.unique(bins)):
        interval = binomtest(int(happened[here].sum()), int(here.sum())).proportion_ci(0.9, "wilson")
        ax.plot([place := probabilities[here].mean()] * 2, interval, color=COLOUR)
        ax.plot(place, happened[here].mean(), "o", color=COLOUR)
    ax.plot([0, 1], [0, 1], color="black", linestyle="--", linewidth=1)
    which = "a class" if outputs[1:] else shortened(target.outputs[outputs[0]])
    ax.set(xlabel=f"predicted probability of {which}", ylabel="share of rows that had it")
