"""Finding the day's heaviest rain, one cell at a time: Figure 5.14 of Foong (2022), with standard errors.

Its budgets are under `search` in precipitation.toml, whose trained model it reuses if --out is the same.
Regret is the heaviest rain less the heaviest found so far, and average regret its mean up to then.
"""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from benchmarks.common import cached_rows, command_line, digest, save_summary
from support.rainfall import GRID, Rainfall
from support.rainfall_gp import GP, starting_points

import ppl_models as ppl
from ppl_models.plots.style import colours, house_style
from ppl_models.settings import section

EXPLORATION = 2.0


def by_process(run: ppl.Run, tasks: xr.Dataset, target: str, strategy: str, queries: int) -> np.ndarray:
    """Tasks × queries: the rain that was found."""
    cells = tasks[target].to_dataframe(dim_order=["time", *GRID]).dropna().reset_index()
    sides, known, found = tasks.drop_vars(target), cells.iloc[:0], []
    for query in range(queries):
        pool = cells.drop(index=known.index, columns=target)
        options = {"strategy": strategy, "exploration": EXPLORATION, "each": True, "seed": query}
        chosen = cells.loc[ppl.suggest(run, [pool, sides], context=known, **options).index]
        known = pd.concat([known, chosen])
        found.append(chosen.set_index("time")[target].reindex(tasks.time.to_numpy(), fill_value=0))
    return np.transpose(found)


def by_gp(data: Rainfall, tasks: xr.Dataset, strategy: str, queries: int) -> np.ndarray:
    """It is refitted after each query, from its last optimum. The first two queries are random."""
    rng, floor, scale = np.random.default_rng(0), data.floor, data.scale
    found = np.zeros((tasks.sizes["time"], queries))
    for task, (x, y) in enumerate(zip(*data.points(tasks), strict=True)):
        free, asked = list(rng.permutation(np.flatnonzero(~np.isnan(y)))), []
        usual = starts = starting_points(1, x.shape[1], rng)
        while free and len(asked) < queries and y[asked].max(initial=-1) < np.nanmax(y):
            score = np.zeros(len(free))
            if len(asked) >= 2 and strategy != "random":
                gp = GP.fit(x[asked], y[asked], floor, starts)
                starts = [gp.logs] if np.ptp(y[asked]) and gp.logs[0] > -4 else usual
                mean, variance = gp.predict(x[free], joint=False)
                score = mean + EXPLORATION * np.sqrt(variance) if strategy == "ucb" else gp.draw(x[free], rng)
            asked.append(free.pop(score.argmax()))
        found[task, : len(asked)] = scale * y[asked]
    return found


def search(region: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    data, queries = Rainfall.of(budget["search.data"], budget), budget["search.queries"]
    run = data.trained("bernoulli-gamma", budget, out).using(
        {"score.components": budget["search.components"]}
    )
    rng = np.random.default_rng([budget["test.seed"], 1, data.regions.index(region)])
    tasks = data.tasks(region, budget["search.tasks"], budget["search.side"], rng)
    heaviest = tasks[data.target].max(GRID).to_numpy()
    wet = tasks.isel(time=heaviest > 0)  # On a dry day every regret is zero.
    found = {"random": by_gp(data, wet, "random", queries)}
    for strategy in ("ucb", "thompson"):
        found[f"convlnp, {strategy}"] = by_process(run, wet, data.target, strategy, queries)
        found[f"GP, {strategy}"] = by_gp(data, wet, strategy, queries)

    regrets, rows = {}, []
    for method, queried in found.items():
        regret = np.zeros((len(heaviest), queries))
        regret[heaviest > 0] = np.maximum(
            heaviest[heaviest > 0, None] - np.maximum.accumulate(queried, axis=1), 0
        )
        regrets[method] = {"regret": regret, "average": regret.cumsum(axis=1) / np.arange(1, queries + 1)}
        columns: dict[str, Any] = {"method": method, "query": np.arange(1, queries + 1), "tasks": len(regret)}
        for name, values in regrets[method].items():
            columns |= {name: values.mean(axis=0), f"{name}_se": pd.DataFrame(values).sem()}
            columns[f"{name}_lead_se"] = pd.DataFrame(values - regrets["random"][name]).sem()
        rows += pd.DataFrame(columns).to_dict("records")
    return rows


def draw(rows: pd.DataFrame, units: str, path: Path) -> None:
    palette = colours(list(dict.fromkeys(rows.method))) | {"random": (0.4, 0.4, 0.4)}
    with house_style():
        count = rows.region.nunique()
        figure, grid = plt.subplots(
            1, count, figsize=(3 * count + 2, 3.4), layout="constrained", squeeze=False
        )
        for ax, (region, here) in zip(grid[0], rows.groupby("region", sort=False), strict=True):
            for method, curve in here.groupby("method", sort=False):
                low, high = curve.average - curve.average_se, curve.average + curve.average_se
                ax.fill_between(curve["query"], low, high, color=palette[method], alpha=0.15, linewidth=0)
                ax.plot(
                    curve["query"],
                    curve.average,
                    "--" if "GP" in method else "-",
                    color=palette[method],
                    label=method,
                )
            ax.set(title=region, xlabel="queries", ylim=(0, None))
        grid[0, 0].set_ylabel(f"average regret ({units}), ± one se")
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right center")
        figure.savefig(path, dpi=90)


def main() -> None:
    budget, out = command_line(
        str(Path(__file__).with_stem("precipitation")), __doc__, ("settings.", "data.")
    )
    data, parts = Rainfall.of(budget["search.data"], budget), []
    identity = digest(
        [data.about, section(budget, "settings"), section(budget, "search"), budget["test.seed"]]
    )
    for region in data.regions:
        path = out / "jobs" / f"search_{region}-{identity}.nc"
        parts.append(cached_rows(path, search, (region, budget, out), region=region, budget=budget["budget"]))
        last = parts[-1][parts[-1]["query"] == budget["search.queries"]]
        print(last.drop(columns=["budget", "machine"]).to_string(index=False), flush=True)
    rows = pd.concat(parts)
    save_summary(rows[rows["query"].isin([10, 25, budget["search.queries"]])], out / "regret.csv")
    draw(rows, data.fields[data.target].attrs.get("units", ""), out / "figure-5.14.png")


if __name__ == "__main__":
    main()
