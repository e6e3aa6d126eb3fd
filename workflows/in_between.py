"""Uncertainty between two clusters: Figures 3.4 to 3.6 and 3.12 of Foong (2022), for every backend.

Methods are ranked by their mean Hellinger distance from the converged finite network on the line between the
clusters: 0 if their Gaussian summaries agree, and 1 if they do not overlap. `gap_sd` is a method's sd at the
origin over the exact one.
"""

from itertools import product
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from benchmarks.common import save_summary
from support.network_sweeps import (
    PLAIN_ENSEMBLE,
    THESIS,
    as_in_thesis,
    band,
    diagonal,
    save,
    start,
    swept,
    two_clusters,
)

import ppl_models as ppl

SHOWN = {"nngp": 10.3, "auto": 8.55, "svi": 0.39, "dropout": 1.19}  # the tops of the thesis's colour bars
SIDE = np.linspace(-2, 2, 40)
SQUARE = pd.DataFrame(product(SIDE, SIDE), columns=["x2", "x1"])


def ranking(runs: dict[str, ppl.Run], lines: dict[str, pd.DataFrame]) -> pd.DataFrame:
    exact, rows = lines["auto"].iloc[100:400], []
    standings = {entry.inference: entry for entry in ppl.compare(runs["auto"], *runs.values()).runs}
    for name, run in runs.items():
        line, standing = lines[name].iloc[100:400], standings[name]
        total = line.sd_function**2 + exact.sd_function**2
        overlap = np.sqrt(2 * line.sd_function * exact.sd_function / total)
        overlap *= np.exp(-((line["mean"] - exact["mean"]) ** 2) / total / 4)
        row = {"inference": name, "distance": np.sqrt(1 - overlap.clip(upper=1)).mean()}
        row |= {"gap_sd": line.sd_function[250] / exact.sd_function[250], "verdict": standing.verdict}
        row |= {key: standing[key]["between"] for key in ("overconfidence", "underconfidence", "mean_error")}
        row |= {"largest_sd": run.predict(SQUARE).sd_function.max(), "thesis_largest_sd": SHOWN.get(name)}
        rows.append(row)
    return pd.DataFrame(rows).sort_values("distance")


def draw_maps(
    runs: dict[str, ppl.Run], lines: dict[str, pd.DataFrame], data: pd.DataFrame, path: Path
) -> None:
    names = [name for name in SHOWN if name in runs]
    figure, grid = plt.subplots(2, len(names), figsize=(13, 5), layout="constrained", height_ratios=[2, 1])
    for (top, bottom), name in zip(grid.T, names, strict=True):
        sd = runs[name].predict(SQUARE).sd_function.to_numpy().reshape(len(SIDE), -1)
        figure.colorbar(top.contourf(SIDE, SIDE, sd, 20, cmap="viridis"), ax=top)
        top.plot([-2, 2], [-2, 2], "w--", data.x1, data.x2, "rx", markersize=3)
        top.set(title=f"{name}: sd of f", xlabel="x1", ylabel="x2")
        band(bottom, lines[name].along, lines[name]["mean"], lines[name].sd_function, "C0")
        bottom.plot((data.x1 + data.x2) / 2**0.5, data.y, "rx", markersize=3)
        bottom.set(xlabel="along the dashed line", ylabel="f ± 2 sd", ylim=(-8, 8))
    figure.savefig(path, dpi=75)


def draw_ranking(rows: pd.DataFrame, lines: dict[str, pd.DataFrame], path: Path) -> None:
    rows, exact = rows[rows.inference != "auto"], lines["auto"]
    count = -(-len(rows) // 4)
    figure, grid = plt.subplots(count, 4, figsize=(12, 2 * count + 0.4), layout="constrained", sharey=True)
    for ax, row in zip(grid.flat, rows.itertuples(), strict=False):
        line = lines[row.inference]
        band(ax, line.along, line["mean"], line.sd_function, "C0")
        ax.plot(exact.along, exact[["mean"]].to_numpy() + exact[["sd_function"]].to_numpy() * [-2, 2], "k:")
        note = "" if row.converged else ", unconverged"
        ax.set(title=f"{row.inference}: {row.distance:.2f}{note}", ylim=(-7, 7))
    for ax in grid.flat[len(rows) :]:
        ax.remove()
    figure.suptitle("f ± 2 sd along the diagonal, by distance from the exact network, which is dotted")
    figure.savefig(path, dpi=75)


def draw_one_unit(path: Path) -> None:
    x, fixed = np.linspace(-5, 5, 200), (np.full((1, 1), -20.0), np.full(1, -20.0))
    means = [(np.ones((1, 1)), np.zeros(1))] * 2
    unit = ppl.MeanField(means, [(np.log([[0.3]]), np.log([0.5])), fixed])
    figure, ax = plt.subplots(figsize=(4.5, 3), layout="constrained")
    ax.plot(x, unit.moments(x[:, None])[1])
    ax.set(xlabel="x", ylabel="variance of ReLU(Wx + b)", title="W ~ N(1, 0.3²), b ~ N(0, 0.5²)")
    figure.savefig(path, dpi=75)


def random_clusters(seed: int, noise: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """In five dimensions, with targets from a very wide network; and the line through their centres."""
    rng, names = np.random.default_rng(seed), [f"x{index}" for index in range(5)]
    centres = rng.normal(size=(2, 5))
    centres *= 5**0.5 / np.linalg.norm(centres, axis=1, keepdims=True)
    x, middle, step = (
        rng.normal(centres.repeat(50, axis=0), 0.1),
        centres.mean(axis=0),
        centres[1] - centres[0],
    )
    hidden = np.maximum(x @ rng.normal(0, (2 / 5) ** 0.5, (5, 20_000)) + rng.normal(size=20_000), 0)
    y = rng.normal(hidden @ rng.normal(0, 0.01, 20_000) + rng.normal(), noise)
    points = [x, middle + np.linspace(-1, 1, 200)[:, None] * step]
    data, line = (
        pd.DataFrame(inputs, columns=names).assign(along=(inputs - middle) @ step) for inputs in points
    )
    return data.assign(y=y), line


def on_line(case: ppl.Case) -> pd.DataFrame:
    run = case.fit()
    return run.predict(case.data["test"])[["along", "mean", "sd_function"]].assign(
        converged=run.check().converged
    )


def random_lines(depth: int, budget: dict[str, Any], out: Path) -> pd.DataFrame:
    sets = {f"set {seed}": random_clusters(seed, budget["random.noise"]) for seed in budget["random.sets"]}
    columns = {"target": "y", "inputs": [f"x{index}" for index in range(5)]}
    settings = {"model.depth": depth, "model.weight_scale": 2**0.5, "model.noise": budget["random.noise"]}
    description = {
        "data": {name: columns | {"rows": rows, "test": line} for name, (rows, line) in sets.items()},
        "inference": budget["random.backends"],
        "settings": THESIS | as_in_thesis(budget["random.steps"], budget["particles"]) | settings,
    }
    rows, shape = swept(description, budget, out, on_line).table, (len(sets), len(budget["random.backends"]))
    figure, grid = plt.subplots(*shape, figsize=(11, 2.1 * len(sets)), sharey="row", layout="constrained")
    summary = []
    for ax, ((name, method), predicted) in zip(
        grid.flat, rows.groupby(["data", "inference"], sort=False), strict=True
    ):
        band(ax, predicted.along, predicted["mean"], predicted.sd_function, "C0")
        ax.plot(sets[name][0].along, sets[name][0].y, "rx", markersize=3)
        ax.set(title=f"{name}: {method}", xticks=[])
        sd, about = predicted.sd_function.to_numpy(), dict(predicted.iloc[0][["converged", "hardware"]])
        summary.append({"depth": depth, "data": name, "inference": method, **about})
        summary[-1] |= {"sd_between": sd[100], "sd_at_data": sd[[50, 149]].mean()}
    figure.suptitle(f"f ± 2 sd on the line through two clusters in 5-D, with {depth} hidden layer(s)")
    figure.savefig(out / f"figure-3.{4 if depth == 1 else 12}.png", dpi=75)
    return pd.DataFrame(summary)


def main() -> None:
    budget, out = start(__file__, __doc__)
    model = THESIS | {"model.depth": 1, "model.weight_scale": 4, "model.noise": 0.1}
    description = {"data": (data := two_clusters(budget)), "inference": budget["backends"]}
    result = swept(
        description
        | {"settings": model | PLAIN_ENSEMBLE | as_in_thesis(budget["steps"], budget["particles"])},
        budget,
        out,
    )
    runs = {row.inference: ppl.load(result.file(row.run)) for row in result.table.itertuples()}
    lines = {name: run.predict(diagonal()) for name, run in runs.items()}
    rows = ranking(runs, lines).merge(
        result.table[["inference", "converged", "r_hat", "seconds", "hardware"]]
    )
    save(rows, out / "ranking.csv", budget)
    curves = pd.concat(lines, names=["inference", None]).iloc[::10][["along", "mean", "sd_function"]]
    save_summary(curves.reset_index("inference"), out / "lines.csv")
    draw_maps(runs, lines, data["clusters"]["rows"], out / "figure-3.6.png")
    draw_ranking(rows, lines, out / "ranking.png")
    draw_one_unit(out / "figure-3.5.png")
    save(
        pd.concat(random_lines(depth, budget, out) for depth in budget["random.depths"]),
        out / "random.csv",
        budget,
    )


if __name__ == "__main__":
    main()
