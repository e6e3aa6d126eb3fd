"""Each answer about a few series, beside the posterior of their latents."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ppl_models.audits.measurements import LatentTasks, Measurements
from ppl_models.plots.style import REFERENCE_COLOUR, colours, house_style

_MOST_SERIES = 4  # which fit on a screen


def plot_latents(comparison: Measurements, latents: LatentTasks) -> Figure:
    """The first target along the first coordinate. Of two, each probe is a dot against the reference."""
    encoding, against, tasks = latents.encoding, comparison.against, latents.tasks[:_MOST_SERIES]
    axis, target, palette = encoding.coordinates[0], encoding.target.columns[0], colours(comparison.names)
    x = against.probes.x
    with house_style():
        size = (max(4.4 * len(comparison.runs), 7), 2.4 * len(tasks) + 0.5)
        figure, grid = plt.subplots(
            len(tasks), len(comparison.runs), figsize=size, layout="constrained", squeeze=False, sharey="row"
        )
        for axes, name, run in zip(grid.T, comparison.names, comparison.runs, strict=True):
            moments = against.moments_of(run.source, x)
            for index, (ax, series) in enumerate(zip(axes, tasks, strict=True)):
                here = (x[:, 0] == index) & (x[:, -1] == 0)
                found, exact, context = moments.at(here), against.moments.at(here), series.task.context
                ax.set_title(", ".join([*series.name, name]), loc="left")
                if len(encoding.coordinates) > 1:
                    ax.plot(exact.sd * target.scale, found.sd * target.scale, ".", color=palette[name])
                    ax.axline((0, 0), slope=1, color=REFERENCE_COLOUR, linestyle="--", linewidth=0.9)
                    ax.set(xlabel="reference's sd", ylabel="own sd")
                    continue
                along, given = (
                    axis.to_user(values + series.shift[0]) for values in (x[here, 1], context.x[:, 0])
                )
                band = [target.to_user(found.mean + side * found.sd) for side in (-2, 2)]
                ax.fill_between(
                    along, *band, color=palette[name], alpha=0.3, linewidth=0, label="function, ± 2 sd"
                )
                ax.plot(along, target.to_user(found.mean), color=palette[name], linewidth=1.3)
                for side in (-2, 0, 2):
                    edge = target.to_user(exact.mean + side * exact.sd)
                    ax.plot(
                        along, edge, "--", color=REFERENCE_COLOUR, linewidth=0.9, label="reference's function"
                    )
                values = np.where(context.live[:, 0], target.to_user(context.y[:, 0]), np.nan)
                ax.plot(given, values, ".", color="black", label="context")
                ax.set(xlabel=axis.name, ylabel=target.name)
                ax.tick_params(axis="x", labelrotation=30 * axis.is_date)
        if key := dict(zip(*grid[0, 0].get_legend_handles_labels()[::-1], strict=True)):
            figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
    return figure
