"""The figures of `np_synthetic.py`."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS
from ppl_models.plots.style import house_style

# For each figure, its models, and the process and the range of the context in each column.
_INSIDE, _BEYOND, _CONDITIONAL = (-2.0, 2.0), (2.0, 6.0), ("cnp", "acnp", "convcnp")
FIGURES = {
    "5.3": (_CONDITIONAL, [(name, ends) for name in ("matern", "sawtooth") for ends in (_INSIDE, _BEYOND)]),
    "5.11": (
        ("anp-ml", "convlnp-ml", "anp-npvi", "convlnp-npvi"),
        [(name, ends) for name in ("matern", "weakly-periodic") for ends in (_INSIDE, _BEYOND)],
    ),
    "D.1": (_CONDITIONAL, [(name, _INSIDE) for name in ("eq", "noisy-mixture", "weakly-periodic")]),
}


def draw_figures(out: Path) -> None:
    """Those for which the folder holds every run."""
    paths = sorted((out / "runs").glob("thesis_*.nc"), key=lambda path: path.stat().st_mtime)
    latest = {tuple(path.stem[:-9].split("_")[1:]): path for path in paths}
    latest = {(name, label.split("@")[0]): path for (name, label), path in latest.items()} | latest
    for number, (labels, columns) in FIGURES.items():
        if not all((name, label) in latest for name, _ in columns for label in labels):
            continue
        with house_style(), warnings.catch_warnings(action="ignore"):
            size = (4 * len(columns), 0.5 + 2.1 * len(labels))
            figure, grid = plt.subplots(len(labels), len(columns), figsize=size, layout="constrained")
            for axes, label in zip(grid, labels, strict=True):
                for ax, (name, ends) in zip(axes, columns, strict=True):
                    run = ppl.load(latest[name, label]).using({"score.extrapolate": True})
                    _draw(
                        ax, run, ppl.Process(name, context=(10, 10), context_range=ends), 3 * ("-" in label)
                    )
                    ax.set_title(f"{label} on {name}", loc="left")
                    ax.set_ylim((-0.6, 1.6) if name == "sawtooth" else (-4, 4))
            key = dict(zip(*grid[0, 0].get_legend_handles_labels()[::-1], strict=True))
            figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
            figure.savefig(out / f"figure-{number}.png", dpi=80)


def _draw(ax: Axes, run: ppl.Run, process: ppl.Process, draws: int) -> None:
    context, (low, high) = process.tables(1, seed=2)[0], process.context_range
    targets = pd.DataFrame({"task": 0, "x": np.linspace(low - 1, high + 1, 600)})
    predicted = run.predict(targets, context=context, draws=draws, smooth=draws > 0)
    ax.axvspan(max(-2, low - 1), 2, color="0.94", zorder=0, label="training range")
    ax.fill_between(
        predicted.x,
        predicted["mean"] - 2 * predicted.sd,
        predicted["mean"] + 2 * predicted.sd,
        alpha=0.25,
        label="± 2 sd",
    )
    ax.plot(predicted.x, predicted["mean"], label="mean")
    for _, draw in predicted.filter(like="draw_").items():
        ax.plot(predicted.x, draw, color="C0", linewidth=0.5, label="draws")
    if process.name in KERNELS:
        exact = process.exact(targets, context)
        for side in (-2, 0, 2):
            ax.plot(
                exact.x, exact["mean"] + side * exact.sd, "-.", color="purple", linewidth=0.8, label="true GP"
            )
    ax.plot(context.x, context.y, ".", color="black", label="context")
