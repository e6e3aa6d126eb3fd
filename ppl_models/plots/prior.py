"""What a model believes before it sees a target."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpyro import handlers

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Roles, Target
from ppl_models.files import PathLike
from ppl_models.inference.variational.guides import draw_many
from ppl_models.plots.line import Line, gap_line
from ppl_models.plots.style import house_style
from ppl_models.runs.config import ModelChoice, resolve
from ppl_models.runs.predict import unwarped
from ppl_models.runs.problem import Problem, read_rows

_MOST_COUNTS = 1e12
_BEYOND = 20  # An axis reaches at most so many of the targets' ranges past them.
_DRAWS, _CURVES, _ROWS = 500, 12, 200  # enough for a smooth band, and few enough curves to tell apart


def plot_prior(
    data: Table,
    target: Target,
    *,
    inputs: Sequence[str] | None = None,
    model: ModelChoice = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Figure:
    """Draw functions and observations from the prior of the model that `fit` would take, without fitting.

    Args:
        data, target, inputs, model, config, settings, seed: As for `fit`, with a network.

    Returns:
        A figure. One panel runs along a line through the data, and the other sets the prior's targets at the
        training rows beside the observed ones.

    Raises:
        InputError: If the data or the settings cannot be used.
    """
    resolved = resolve(config, settings, model=model, seed=seed)
    problem = Problem.of(read_rows(data, Roles(target, inputs), resolved), resolved)
    line = gap_line(problem.encoding, (problem.data.x, problem.data.y))
    rows = np.random.default_rng(resolved.seed).permutation(len(problem.data.y))[:_ROWS]
    x = problem.data.x[rows] if line is None else np.vstack([problem.data.x[rows], line.x])

    def draw(key: jax.Array) -> dict[str, jax.Array]:
        trace = handlers.trace(handlers.seed(built, key)).get_trace(x[:1], problem.data.y[:1])
        sites = {name: site["value"] for name, site in trace.items() if name != "y"}
        return built.parameters(built.outputs(sites, jax.numpy.asarray(x)), sites, jax.numpy.asarray(x))

    built, encoded = problem.model, problem.encoding.target
    drawn = draw_many(draw, jax.random.key(resolved.seed % 2**32), _DRAWS)
    parameters = jax.tree.map(lambda values: values[0], drawn)
    if isinstance(encoded, Numbers) and encoded.counts:  # NumPy cannot draw counts of any size.
        parameters = jax.tree.map(lambda values: np.minimum(values, _MOST_COUNTS), parameters)
    mixture = built.family.mixture(np.zeros(_DRAWS), parameters)
    y = encoded.to_user(mixture.sample(np.random.default_rng(resolved.seed), np.arange(_DRAWS)[:, None]))
    f = encoded.rescaled(unwarped(mixture, encoded.warp).location)
    observed = encoded.to_user(problem.data.y).reshape(len(problem.data.y), -1)[:, 0]
    reach = observed.min() - _BEYOND * np.ptp(observed), observed.max() + _BEYOND * np.ptp(observed)
    with house_style():
        panels = 1 if line is None else 2
        figure, axes = plt.subplots(
            1, panels, figsize=(5.5 * panels, 3.6), layout="constrained", squeeze=False
        )
        if line is not None:
            _draw_functions(axes[0, 0], line, line.shown(f[:, len(rows) :], 2), reach)
        _draw_targets(axes[0, -1], problem, f[:, : len(rows)], y[:, : len(rows)], reach)
        figure.suptitle(f"The prior of {problem.model.describe()}", fontsize="medium", wrap=True)
    return figure


def _draw_functions(ax: Axes, line: Line, f: np.ndarray, reach: tuple[float, float]) -> None:
    colour = sns.color_palette("colorblind")[0]
    ax.fill_between(
        line.axis, *np.quantile(f, [0.05, 0.95], axis=0), color=colour, alpha=0.15, label="90% of draws"
    )
    ax.plot(line.axis, f[:_CURVES].T, color=colour, linewidth=0.8, alpha=0.8)
    ax.plot(*line.nearby, ".", color="black", markersize=4, label="training rows")
    low, high = np.clip([np.quantile(f, 0.03, axis=0).min(), np.quantile(f, 0.97, axis=0).max()], *reach)
    low, high = np.min([low, *line.nearby[1]]), np.max([high, *line.nearby[1]])
    ax.set(xlabel=line.label, ylabel=line.output_label, ylim=(1.1 * low - 0.1 * high, 1.1 * high - 0.1 * low))
    ax.set_title("Functions drawn from the prior", loc="left")
    ax.legend()


def _draw_targets(
    ax: Axes, problem: Problem, f: np.ndarray, y: np.ndarray, reach: tuple[float, float]
) -> None:
    target, style = problem.encoding.target, {"stat": "density", "element": "step", "ax": ax}
    if isinstance(target, Classes):
        sns.histplot(f.max(axis=2).ravel(), bins=np.linspace(1 / len(target.outputs), 1, 30), **style)
        ax.set(xlabel="probability of the likeliest class")
        ax.set_title("How sure one draw is of a training row", loc="left")
        return
    drawn = y.reshape(*y.shape[:2], -1)[..., 0].ravel()
    observed = target.to_user(problem.data.y).reshape(len(problem.data.y), -1)[:, 0]
    low, high = np.quantile(drawn, [0.025, 0.9 if target.counts else 0.975]).clip(*reach)
    bins = np.linspace(min(low, observed.min()), max(high, observed.max()), 60)
    sns.histplot(drawn, bins=bins, label="drawn from the prior", **style)
    sns.histplot(observed, bins=bins, color="black", fill=False, label="observed", **style)
    ax.set(xlabel=target.names[0])
    ax.set_title("Targets at the training rows", loc="left")
    ax.legend()
