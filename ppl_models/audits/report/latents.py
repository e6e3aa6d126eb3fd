"""Each answer about a few series or frames, beside the posterior of their latents."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ppl_models.audits.measurements import LatentTasks, Measurements
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.grids.dimensions import GRIDS, find_axis
from ppl_models.data.query import Probed
from ppl_models.diagnostics.distances import Moments
from ppl_models.plots.style import REFERENCE_COLOUR, Colour, colours, house_style

_MOST_TASKS = 4  # which fit on a screen
_RATIOS = (0.25, 0.5, 1, 2, 4)


def plot_latents(comparison: Measurements, latents: LatentTasks) -> Figure:
    """The first target, or the last class. Along one coordinate it has bands, and otherwise a map of sds."""
    against, tasks, palette = comparison.against, latents.tasks[:_MOST_TASKS], colours(comparison.names)
    starts, is_line = np.cumsum([0, *(len(one.region) for one in tasks)]), len(tasks[0].places) == 1
    with house_style():
        size = (max(4.4 * len(comparison.runs), 7), (2.4 if is_line else 3) * len(tasks) + 0.5)
        figure, grid = plt.subplots(
            len(tasks), len(comparison.runs), figsize=size, layout="constrained", squeeze=False, sharey="row"
        )
        for axes, name, run in zip(grid.T, comparison.names, comparison.runs, strict=True):
            moments = against.moments_of(run.source, against.probes.x)
            for ax, start, probed in zip(axes, starts, tasks, strict=False):
                first = np.flatnonzero(np.nonzero(probed.task.target.live)[-1] == 0)
                found, exact = (
                    Moments(
                        *(
                            values[start + first].reshape(len(first), -1)[:, -1]
                            for values in (one.mean, one.sd)
                        )
                    )
                    for one in (moments, against.moments)
                )
                ax.set_title(f"{probed.name}: {name}", loc="left")
                if is_line:
                    _draw_bands(ax, probed, first, latents.target, (found, exact), palette[name])
                else:
                    dots = _draw_map(ax, probed, first, exact.sd / found.sd)
        if not is_line:
            bar = figure.colorbar(
                dots, ax=grid, label="reference sd ÷ method's sd", extend="both", shrink=0.6
            )
            bar.set_ticks(_RATIOS, labels=[f"{ratio:g}×" for ratio in _RATIOS])
            bar.minorticks_off()
        key = dict(zip(*grid[0, 0].get_legend_handles_labels()[::-1], strict=True))
        figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
    return figure


def _draw_bands(
    ax: Axes,
    probed: Probed,
    kept: np.ndarray,
    target: Numbers | Classes,
    moments: tuple[Moments, Moments],
    colour: Colour,
) -> None:
    ((axis, along),), context, (found, exact) = probed.places.items(), probed.task.context, moments
    if isinstance(target, Classes):
        to_user, label, y = (
            target.to_user,
            f"p_{target.outputs[-1]}",
            context.y[:, 0] == len(target.outputs) - 1,
        )
    else:
        to_user, label, y = target.columns[0].to_user, target.names[0], context.y[:, 0]
    low, high = [to_user(found.mean + side * found.sd) for side in (-2, 2)]
    ax.fill_between(along[kept], low, high, color=colour, alpha=0.3, linewidth=0, label="function, ± 2 sd")
    ax.plot(along[kept], to_user(found.mean), color=colour, linewidth=1.3)
    for side in (-2, 0, 2):
        edge = to_user(exact.mean + side * exact.sd)
        ax.plot(along[kept], edge, "--", color=REFERENCE_COLOUR, linewidth=0.9, label="reference's function")
    ax.plot(
        probed.context[axis],
        np.where(context.live[:, 0], to_user(y), np.nan),
        ".",
        color="black",
        label="context",
    )
    ax.set(xlabel=axis, ylabel=label)
    ax.tick_params(axis="x", labelrotation=30 * (along.dtype.kind != "f"))


def _draw_map(ax: Axes, probed: Probed, kept: np.ndarray, ratio: np.ndarray) -> PathCollection:
    """Over the first two coordinates, with east across."""
    across, up = list(probed.places)[:2]
    if any(find_axis(north, [across]) or find_axis(east, [up]) for north, east in GRIDS):
        across, up = up, across
    ax.plot(probed.context[across], probed.context[up], ".", color="0.6", markersize=2.5, label="context")
    ax.set(xlabel=across, ylabel=up)
    (x, y), norm = (probed.places[name][kept] for name in (across, up)), LogNorm(_RATIOS[0], _RATIOS[-1])
    return ax.scatter(
        x, y, c=ratio, cmap="RdBu_r", norm=norm, s=40, edgecolors="0.3", linewidths=0.4, zorder=3
    )
