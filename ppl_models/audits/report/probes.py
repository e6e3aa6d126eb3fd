"""The error at each probe, for runs that cannot be drawn along a line."""

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ppl_models.audits.assessment import Assessment
from ppl_models.audits.measurements import Measurements
from ppl_models.audits.report.grades import graded
from ppl_models.diagnostics.distances import LIMITS
from ppl_models.diagnostics.probes import PLACES
from ppl_models.plots.style import colours, house_style, plain_log_ticks


def plot_probes(comparison: Measurements, runs: dict[str, Assessment]) -> Figure:
    columns, palette = min(len(runs), 3), colours(list(PLACES))
    rows, against = math.ceil(len(runs) / columns), comparison.against
    with house_style():
        size = (max(3.7 * columns, 5.2), 2.9 * rows + 0.4)
        figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
        for ax, (name, run) in zip(grid.flat, runs.items(), strict=False):
            exact, found = against.moments, against.moments_of(run.source, against.probes.x)
            exact_sd, sd = (np.hypot(part.sd, against.resolution) for part in (exact, found))
            with np.errstate(all="ignore"):
                error, ratio = (found.mean - exact.mean) / exact_sd, np.clip(exact_sd / sd, 1e-2, 1e3)
            corner = (-LIMITS.mean_error, 1 / LIMITS.underconfidence)
            ax.add_patch(
                Rectangle(corner, -2 * corner[0], LIMITS.overconfidence - corner[1], color="#cfe8d4")
            )
            for region, here in against.members.items():
                ax.plot(
                    error[here].ravel(), ratio[here].ravel(), ".", color=palette[region], label=PLACES[region]
                )
            ax.set(
                yscale="log",
                xlabel="error in the mean, in reference sds",
                ylabel="reference sd ÷ method's sd",
            )
            ax.set_ylim(min(ax.get_ylim()[0], 0.5), max(ax.get_ylim()[1], 2))
            plain_log_ticks(ax.yaxis, "×")
            ax.set_title(f"{name}: {graded(run)[0]}", loc="left")
        for ax in grid.flat[len(runs) :]:
            ax.remove()
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
