"""Each answer about a few series, beside the posterior of their latents."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from ppl_models.audits.latents import LatentComparison
from ppl_models.plots.style import REFERENCE_COLOUR, colours, house_style

_MOST_SERIES = 4


def plot_latents(comparison: LatentComparison) -> Figure:
    """The first target along the first coordinate. Of two, each probe is a dot against the reference."""
    encoding, judge, pairs = comparison.process.encoding, comparison.judge, comparison.pairs[:_MOST_SERIES]
    axis, target, palette = encoding.coordinates[0], encoding.target.columns[0], colours(comparison.names)
    x = judge.probes.x
    with house_style():
        size = (max(4.4 * len(comparison.runs), 7), 2.4 * len(pairs) + 0.5)
        figure, grid = plt.subplots(
            len(pairs), len(comparison.runs), figsize=size, layout="constrained", squeeze=False, sharey="row"
        )
        for axes, name, run in zip(grid.T, comparison.names, comparison.runs, strict=True):
            moments = judge.moments_of(run.source, x)
            for index, (ax, pair) in enumerate(zip(axes, pairs, strict=True)):
                here = (x[:, 0] == index) & (x[:, -1] == 0)
                own, exact, context = moments.at(here), judge.moments.at(here), pair.task.context
                ax.set_title(", ".join([*pair.name, name]), loc="left")
                if len(encoding.coordinates) > 1:
                    ax.plot(exact.sd * target.scale, own.sd * target.scale, ".", color=palette[name])
                    ax.axline((0, 0), slope=1, color=REFERENCE_COLOUR, linestyle="--", linewidth=0.9)
                    ax.set(xlabel="reference's sd", ylabel="own sd")
                    continue
                along, seen = (
                    axis.to_user(values + pair.shift[0]) for values in (x[here, 1], context.x[:, 0])
                )
                band = [target.to_user(own.mean + side * own.sd) for side in (-2, 2)]
                ax.fill_between(
                    along, *band, color=palette[name], alpha=0.3, linewidth=0, label="function, ± 2 sd"
                )
                ax.plot(along, target.to_user(own.mean), color=palette[name], linewidth=1.3)
                for side in (-2, 0, 2):
                    edge = target.to_user(exact.mean + side * exact.sd)
                    ax.plot(
                        along, edge, "--", color=REFERENCE_COLOUR, linewidth=0.9, label="reference's function"
                    )
                values = np.where(context.live[:, 0], target.to_user(context.y[:, 0]), np.nan)
                ax.plot(seen, values, ".", color="black", label="context")
                ax.set(xlabel=axis.name, ylabel=target.name)
                ax.tick_params(axis="x", labelrotation=30 * axis.is_date)
        if key := dict(zip(*grid[0, 0].get_legend_handles_labels()[::-1], strict=True)):
            figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
    return figure
