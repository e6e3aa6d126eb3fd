"""The tables and the figure of `uci.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from matplotlib.ticker import FuncFormatter, LogLocator

from ppl_models.plots.style import house_style

# Gal's mean test log-likelihoods over all splits, from the README of yaringal/DropoutUncertaintyExps.
PUBLISHED_DROPOUT = {"concrete": -2.93, "energy": -1.21, "kin8nm": 1.14, "naval": 4.45, "power": -2.80}
PUBLISHED_DROPOUT |= {"protein": -2.87, "wine_red": -0.93, "yacht": -1.25}


def summarise(rows: pd.DataFrame, out: Path) -> None:
    rows.dropna(axis=1, how="all").to_csv(out / "rows.csv", index=False, float_format="%.4g")
    if "log_likelihood" not in rows:
        return
    rows = rows.dropna(subset="log_likelihood")
    alone, audited = rows[rows.job != "audit"], rows[rows.job == "audit"]
    if len(alone):
        groups = alone.groupby(["set", "backend"], sort=False)
        summary = groups[["log_likelihood", "rmse", "coverage", "seconds"]].mean()
        summary.insert(1, "standard_error", groups.log_likelihood.sem())
        summary["splits"] = groups.size()
        summary["published_dropout"] = summary.index.get_level_values("set").map(PUBLISHED_DROPOUT)
        summary.to_csv(out / "summary.csv", float_format="%.4g")
        print(summary.to_string(float_format="%.3f"))
        print("Mean coverage over the sets:", summary.coverage.groupby("backend").mean().round(3).to_dict())
    if len(audited):
        plot_audits(audited, out / "audits.png")


def plot_audits(rows: pd.DataFrame, path: Path) -> None:
    rows = rows.assign(
        too_sure=rows.filter(like="overconfidence").max(axis=1).clip(upper=1000),
        mean_off=rows.filter(like="mean_error").max(axis=1),
    )
    reference = rows[rows.backend == "reference"].set_index(["set", "split"]).log_likelihood
    rows = rows.join(reference.rename("exact"), on=["set", "split"])
    rows = rows.assign(lost=rows.exact - rows.log_likelihood)[rows.backend != "reference"]
    panels = {
        "too_sure": ("reference sd ÷ own sd\n(worst region, cut at 1,000)", 1.25),
        "mean_off": ("mean error in reference sds\n(worst region)", 0.5),
        "lost": ("test log-likelihood\nbelow the reference's", 0.0),
        "seconds": ("seconds", None),
    }
    order = rows.groupby("backend").too_sure.max().sort_values().index
    with house_style():
        size = (12, 1.5 + 0.28 * len(order))
        figure, axes = plt.subplots(1, 4, figsize=size, sharey=True, layout="constrained")
        for ax, (column, (label, limit)) in zip(axes, panels.items(), strict=True):
            ax.set_xscale(**({"value": "symlog", "linthresh": 0.1} if column == "lost" else {"value": "log"}))
            style = {"order": order, "jitter": False, "palette": "colorblind", "legend": column == "seconds"}
            sns.stripplot(rows, x=column, y="backend", hue="set", size=7, alpha=0.8, ax=ax, **style)
            ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            ax.xaxis.set_minor_formatter("")
            if column != "lost":
                ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            ax.grid(axis="y", color="0.92")
            ax.set(xlabel=label, ylabel="")
            if limit is not None:
                ax.axvline(limit, color="0.4", linestyle="--", linewidth=1)
        sns.move_legend(axes[-1], "center left", bbox_to_anchor=(1, 0.5), title=None)
        figure.savefig(path, dpi=100)
