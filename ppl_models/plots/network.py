"""What a network learned, and how well it predicts."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from ppl_models.data.columns.targets import Classes
from ppl_models.data.io.dataframes import Table
from ppl_models.data.query import LEAVE_ONE_OUT, TEST, TRAINING, UNKNOWN
from ppl_models.devices import as_fitted
from ppl_models.errors import InputError
from ppl_models.plots.checks import draw_checks
from ppl_models.plots.style import COLOUR, colours, house_style, shortened
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs.explanation import chosen_outputs, explain, why_no_effects
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.runs.score import Score
from ppl_models.runs.training_scores import score_rows, score_without_test_rows

_MOST_RANKED, _MOST_POINTS, _MOST_LABELS = 15, 500, 12
_ROWS = {
    TEST: "the test rows",
    UNKNOWN: "the given rows",
    LEAVE_ONE_OUT: "rows left out in turn",
    TRAINING: "the rows that were fitted",
}


def plot_network(
    run: Run, *, test: Table | None = None, target: str | None = None, count: int = 6, seed: int | None = None
) -> Figure:
    """Draw a network's inputs by importance, their effects, its predictions and its calibration.

    Args:
        run: A network.
        test: Rows on which to check it. By default they are those that `holdout` or `folds` held out. Failing
            that, each training row is left out in turn if that can be worked out, and otherwise they are
            taken as they were fitted.
        target, seed: As for `explain`.
        count: How many of the most important inputs get a panel for their effect.

    Returns:
        A figure. A run that `explain` refuses gets only the checks.

    Raises:
        InputError: If the run is not a network, or there are no rows to check it on.
    """
    if not isinstance(run.predictor, Posterior):
        raise InputError("This draws a network. For a neural process, use plot_series or plot_fields.")
    outputs, (score, rows) = chosen_outputs(run.preprocessor.target, target), _scored(run, test, seed)
    explanation = None if why_no_effects(run) else explain(run, target=target, seed=seed)
    shown = list(explanation.importance.index[:count]) if explanation else []
    columns, checks = 4 if len(shown) in (4, 7, 8) else 3, 2 + (explanation is not None)
    lines = -(-len(shown) // columns)
    with house_style():
        figure = plt.figure(figsize=(4 * checks, 3.1 * (1 + lines) + 0.3), layout="constrained")
        parts = figure.subfigures(1 + bool(lines), squeeze=False, height_ratios=[1, lines][: 1 + bool(lines)])
        axes = list(parts[0, 0].subplots(1, checks))
        draw_checks(axes[-2:], score, run.preprocessor.target, outputs, rows)
        if explanation:
            _draw_importance(axes[0], explanation.importance, _unit(run, outputs))
        if explanation and shown:
            panels = list(parts[1, 0].subplots(lines, columns, sharey=True, squeeze=False).flat)
            points = _training_points(run, outputs)
            for ax, name in zip(panels, shown, strict=False):
                _draw_effect(ax, explanation.effects[explanation.effects.input == name], *points)
                ax.set_xlabel(shortened(name, 32))
            for ax in panels[::columns]:
                ax.set_ylabel(f"change in {_unit(run, outputs)}")
            for ax in panels[len(shown) :]:
                ax.remove()
            panels[0].set_title("Effects, with 90% bands", loc="left")
            if outputs[1:]:
                panels[0].legend(fontsize="small")
        if not run.check().converged:
            figure.suptitle("This run has not converged, so its bands may be wrong.", color="#b3261e")
    return figure


def _scored(run: PosteriorRun, test: Table | None, seed: int | None) -> tuple[Score, str]:
    if test is not None:
        return (score := run.score(test, seed=seed)), _ROWS[score.basis]
    if run.held_out and run.held_out.model.pit.size:
        return run.held_out.model, "held-out rows"
    with as_fitted(run.record.device_choice):
        if (found := score_without_test_rows(run)) is None:
            raise InputError(
                "This run was saved without its training rows. Give rows to check it on with --test."
            )
    return found, _ROWS[found.basis]


def _unit(run: PosteriorRun, outputs: list[int]) -> str:
    if not isinstance(target := run.preprocessor.target, Classes):
        return shortened(target.names[outputs[0]])
    return "probability" if outputs[1:] else f"P({shortened(target.outputs[outputs[0]])})"


def _training_points(run: PosteriorRun, outputs: list[int]) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Some rows' inputs and, unless the target is a class, their residuals."""
    assert run.preprocessor.training is not None
    some = np.random.default_rng(0).permutation(run.record.rows)[:_MOST_POINTS]
    x, y = (values[some] for values in run.preprocessor.training)
    inputs = run.preprocessor.encoding.decode_inputs(x)
    if isinstance(run.preprocessor.target, Classes):
        return inputs, None
    with as_fitted(run.record.device_choice):
        score = score_rows(run, x, y)
    return inputs, (score.observed - score.predicted).reshape(len(y), -1)[:, outputs[0]]


def _draw_importance(ax: Axes, importance: pd.DataFrame, unit: str) -> None:
    top, places = importance[:_MOST_RANKED], np.arange(min(len(importance), _MOST_RANKED))
    ax.hlines(places, top.lower, top.upper, color=COLOUR)
    ax.plot(top.importance, places, "o", color=COLOUR, markersize=5)
    ax.set_yticks(places, [shortened(name) for name in top.index])
    ax.set(xlabel=f"sd of its effect on {unit}", xlim=(0, None), ylim=(len(top) - 0.5, -0.5))
    of_more = f": {len(top)} of {len(importance)}" if len(top) < len(importance) else ""
    ax.set_title(f"Inputs by importance{of_more}", loc="left")


def _draw_effect(ax: Axes, effects: pd.DataFrame, inputs: pd.DataFrame, residuals: np.ndarray | None) -> None:
    """Each row is drawn at the effect plus its residual or, for classes, as a tick on the axis."""
    values, levels = (
        inputs[effects.input.iloc[0]],
        list(effects.value[effects.output == effects.output.iloc[0]]),
    )
    is_named = isinstance(levels[0], str)
    if is_named:
        places = pd.Index(levels).get_indexer(values)
        along, values = np.arange(len(levels)), np.where(places < 0, np.nan, places)
        step = -(-len(levels) // _MOST_LABELS)
        ax.set_xticks(along[::step], [shortened(level, 12) for level in levels[::step]])
        ax.tick_params(axis="x", labelrotation=45 * (sum(map(len, levels[::step])) > 30))
        ax.set_xlim(-0.6, len(levels) - 0.4)
    elif isinstance(levels[0], pd.Timestamp):  # Matplotlib counts days since 1970 too.
        along = date2num(levels)
        ax.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        along = np.array(levels, float)
    spread = np.random.default_rng(0).uniform(-0.25, 0.25, len(values)) * is_named
    if residuals is None:
        ticks = np.full(len(values), 0.02)
        ax.plot(values + spread, ticks, "|", color="black", alpha=0.3, transform=ax.get_xaxis_transform())
    else:
        at_rows = np.interp(values, along, effects.effect) + residuals
        ax.plot(values + spread, at_rows, ".", color="0.55", markersize=3, alpha=0.6, zorder=1)
    palette = colours(list(effects.output.unique()))
    for place, (name, colour) in enumerate(palette.items()):
        one, label = effects[effects.output == name], shortened(name)
        if is_named:
            beside = along + 0.6 * ((place + 0.5) / len(palette) - 0.5)
            ax.vlines(beside, one.lower, one.upper, color=colour)
            ax.plot(beside, one.effect, "o", markersize=5, color=colour, label=label)
        else:
            ax.fill_between(along, one.lower, one.upper, color=colour, alpha=0.25, linewidth=0)
            ax.plot(along, one.effect, color=colour, label=label)
    ax.axhline(0, color="black", linewidth=0.5)
