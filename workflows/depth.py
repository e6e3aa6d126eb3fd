"""Whether depth mends overconfidence: Figures 3.9 to 3.11 of Foong (2022), with the exact finite network.

The ratio is the wide limit's sd over a method's, at 300 points between the clusters. The exact sampler goes
deeper under each prior until it first fails to converge.
"""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from support.network_sweeps import THESIS, as_in_thesis, diagonal, save, start, swept, two_clusters

import ppl_models as ppl

SCALES = {"vague": [4, 3, 2.25, 2, 2, 1.9, 1.75, 1.75, 1.7, 1.65], "root 2": [2**0.5] * 10}
# The median ratio of the authors' saved HMC results (cambridge-mlg/expressiveness-approx-bnns).
THESIS_HMC = {("vague", 1): 1.09, ("vague", 2): 0.87, ("root 2", 1): 0.74, ("root 2", 2): 0.50}


def on_line(case: ppl.Case) -> pd.DataFrame:
    check = (run := case.fit()).check()
    line = run.predict(case.data["test"])[["along", "sd_function"]]
    return line.assign(
        converged=check.converged, r_hat=check.r_hat, ess=check.ess_bulk, seconds=run.record.seconds
    )


def described(prior: str, depth: int, backends: list[str], budget: dict[str, Any]) -> dict[str, Any]:
    data = {name: dataset | {"test": diagonal()[100:400]} for name, dataset in two_clusters(budget).items()}
    return {
        "data": data,
        "models": {prior: {"weight_scale": SCALES[prior][depth - 1], "noise": 0.1}},
        "inference": backends,
        "grid": {"model.depth": [depth]},
        "settings": THESIS | as_in_thesis(budget["steps"], budget["particles"]),
    }


def ratios(budget: dict[str, Any], out: Path) -> pd.DataFrame:
    backends, priors = ["nngp", *budget["backends"]], list(SCALES)
    every = [
        described(prior, depth, backends, budget) for depth in budget["depths"][::-1] for prior in priors
    ]
    parts = [swept(every, budget, out, on_line).table]
    for depth in budget["depths"]:
        if priors:
            exact = [described(prior, depth, ["auto"], budget) for prior in priors]
            parts.append(sampled := swept(exact, budget, out, on_line).table)
            priors = list(sampled.model[sampled.converged].unique())
    rows = pd.concat(parts).rename(columns={"model": "prior", "model.depth": "depth"})
    limit = rows[rows.inference == "nngp"][["prior", "depth", "along", "sd_function"]]
    rows = rows[rows.inference != "nngp"].merge(
        limit, on=["prior", "depth", "along"], suffixes=["", "_limit"]
    )
    return rows.assign(ratio=rows.sd_function_limit / rows.sd_function).sort_values("depth", kind="stable")


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    about = {key: (key, "first") for key in ("converged", "r_hat", "ess", "seconds", "hardware")}
    spread = {f"{name}_ratio": ("ratio", name) for name in ("min", "median", "max")}
    table = rows.groupby(["prior", "inference", "depth"]).agg(**spread, **about).reset_index()
    theirs = [
        THESIS_HMC.get((row.prior, row.depth)) if row.inference == "auto" else None
        for row in table.itertuples()
    ]
    return table.astype({"r_hat": float, "ess": float}).assign(thesis_median=theirs)


def draw(rows: pd.DataFrame, out: Path) -> None:
    unmixed = (rows.inference == "auto") & ~rows.converged.astype(bool)
    rows = rows.assign(method=rows.inference.mask(unmixed, "auto, unconverged"))
    order = sorted(rows.method.unique())
    for number, prior in zip((9, 10), SCALES, strict=True):
        figure, ax = plt.subplots(figsize=(10, 3.6), layout="constrained")
        prior_rows = rows[rows.prior == prior]
        sns.boxplot(
            prior_rows,
            x="depth",
            y="ratio",
            hue="method",
            hue_order=order,
            whis=(0, 100),
            log_scale=True,
            ax=ax,
        )
        ax.axhline(1, color="k", linestyle="--", linewidth=1)
        ax.set(xlabel="hidden layers", ylabel="sd of the wide limit ÷ the method's", title=f"{prior} prior")
        sns.move_legend(ax, "center left", bbox_to_anchor=(1, 0.5), title=None)
        figure.savefig(out / f"figure-3.{number}.png", dpi=80)
    some = rows[rows.depth.isin([1, 5, 9]) & ~unmixed].astype({"depth": str})
    grid = sns.relplot(
        some, x="along", y="ratio", hue="depth", col="inference", row="prior", kind="line", height=2.6
    )
    grid.set(yscale="log").refline(y=1, color="k").set_titles("{col_name}, {row_name} prior")
    grid.set_xlabels("along; the data are at ±1.4").savefig(out / "figure-3.11.png", dpi=80)


def main() -> None:
    budget, out = start(__file__, __doc__)
    save(summary(rows := ratios(budget, out)), out / "ratios.csv", budget)
    draw(rows, out)


if __name__ == "__main__":
    main()
