"""The tables and the figures of `np_synthetic.py`."""

import tomllib
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from support.synthetic_training import REGIMES

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS
from ppl_models.plots.style import house_style

PUBLISHED = tomllib.loads(Path(__file__).with_name("synthetic_published.toml").read_text())
TITLES = {
    "5.1": "Table 5.1: marginal log-likelihood",
    "5.3": "Table 5.3: joint log-likelihood",
    "later": "The later benchmark: joint KL divergence, or on the sawtooth log-likelihood",
}
LEGEND = """# Neural processes on synthetic tasks

Written by `workflows/np_synthetic.py`. Figures are for each target point, ± one standard error over
tasks, with the published one in brackets. A model without `@` has this library's architecture, and its
brackets hold the figure for the source's model of that name. Figures for a latent model are lower bounds.
The exact rows are the true GP on the same tasks. `rows.csv` has each cell's budget and hardware.
"""


def published(table: str, regime: str, model: str, process: str) -> float:
    models = PUBLISHED[table].get(regime, {})
    found = [models[name] for name in (model, f"{model}@thesis", f"{model}@thesis-xl") if name in models]
    return found[0][PUBLISHED["processes"].index(process)] if found else np.nan


def write_tables(rows: pd.DataFrame, out: Path) -> None:
    rows.to_csv(out / "rows.csv", index=False, float_format="%.4g")
    lines = [LEGEND]
    for table, title in TITLES.items():
        processes = [name for name in PUBLISHED["processes"] if table == "5.3" or name != "noisy-mixture"]
        lines.append(f"## {title}\n")
        for regime in REGIMES:
            here = rows[(rows.table == table) & (rows.regime == regime)]
            lines += [f"| {regime} | {' | '.join(processes)} |", "|---" * (len(processes) + 1) + "|"]
            for model in [
                "exact, joint",
                "exact, marginal",
                *dict.fromkeys([*here.model, *PUBLISHED[table].get(regime, {})]),
            ]:
                cells = [_cell(table, regime, model, name, here[here.process == name]) for name in processes]
                lines.append(f"| {model} | {' | '.join(cells)} |")
            lines.append("")
    (out / "tables.md").write_text("\n".join(lines), encoding="utf-8")


def _cell(table: str, regime: str, model: str, process: str, rows: pd.DataFrame) -> str:
    is_exact, as_kl = model.startswith("exact"), table == "later" and process in KERNELS
    if is_exact and process not in KERNELS:
        return "–"
    rows, theirs = rows if is_exact else rows[rows.model == model], published(table, regime, model, process)
    text = "not run"
    if len(rows):
        row = rows.iloc[0]
        value = row[model.replace(", ", "_")] if is_exact else row.log_likelihood
        text = (
            f"{row.exact_joint - value:.3f}"
            if as_kl
            else f"{value:.2f}" + ("" if is_exact else f" ± {row.se:.2f}")
        )
    return (text if np.isnan(theirs) else f"{text} ({theirs:.2f})").replace("-", "−")


def draw_figures(out: Path) -> None:
    """Figure 5.3 for the conditional models in the folder, and Figure 5.11 for the latent ones."""
    paths = sorted((out / "runs").glob("thesis_*.nc"), key=lambda path: path.stat().st_mtime)
    latest = {tuple(path.stem[:-9].split("_")[1:]): path for path in paths}
    for figure_name, is_latent in (("figure-5.3", False), ("figure-5.11", True)):
        names = ("matern", "weakly-periodic") if is_latent else ("matern", "sawtooth")
        chosen = [
            (name, label)
            for name, label in sorted(latest)
            if name in names and ("-" in label.split("@")[0]) == is_latent
        ]
        if not chosen:
            continue
        with house_style(), warnings.catch_warnings(action="ignore"):
            size = (12, 0.5 + 2.3 * len(chosen))
            figure, grid = plt.subplots(
                len(chosen), 2, figsize=size, layout="constrained", squeeze=False, sharey="row"
            )
            for axes, (name, label) in zip(grid, chosen, strict=True):
                run = ppl.load(latest[name, label]).using({"score.extrapolate": True})
                for ax, ends in zip(axes, [(-2.0, 2.0), (2.0, 6.0)], strict=True):
                    _draw(ax, run, ppl.Process(name, context=(10, 10), context_range=ends), 5 * is_latent)
                    ax.set_title(f"{label} on {name}, context in [{ends[0]:g}, {ends[1]:g}]", loc="left")
            key = dict(zip(*grid[0, 0].get_legend_handles_labels()[::-1], strict=True))
            figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
            figure.savefig(out / f"{figure_name}.png", dpi=90)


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
