"""Rainfall in regions and years that were not trained on: Table 5.5 and Figures 5.13 and F.5 of Foong (2022).

Log-likelihoods are joint, for each target cell, of rain over its sd in training. Only the two Gaussian
models' can be compared; CRPS compares all three. `kept` drops the tasks on which the GP scores below zero.
Of those, `wet` also drops the tasks with no rain at all, where the GP predicts exactly zero and is kept only
because that proved right.
"""

import warnings
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from benchmarks.common import cached_rows, command_line, digest, gathered_rows, save_summary
from matplotlib.colors import PowerNorm
from scipy.stats import multivariate_normal, norm
from support.rainfall import GRID, Rainfall
from support.rainfall_gp import GP, starting_points

from ppl_models.plots.style import house_style
from ppl_models.settings import section

LIKELIHOODS = ("gaussian", "bernoulli-gamma")
THESIS = {"central": (4.47, 3.33), "west": (4.55, 3.65), "east": (5.07, 4.07), "south": (4.65, 3.34)}


def context_of(data: Rainfall, tasks: xr.Dataset, shares: np.ndarray, rng: np.random.Generator) -> xr.Dataset:
    """At least three cells, so that the GP has something to fit."""
    rain = tasks[data.target]
    order = np.where(rain.notnull(), rng.random(rain.shape), np.inf)
    third = np.sort(order.reshape(len(rain), -1))[:, 2]
    return tasks.assign({data.target: rain.where(order <= np.maximum(shares, third)[:, None, None])})


def gp_scores(data: Rainfall, tasks: xr.Dataset, context: xr.Dataset, restarts: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(0), []
    for x, y, told in zip(*data.points(tasks), data.points(context)[1], strict=True):
        is_context, is_target = ~np.isnan(told), np.isnan(told) & ~np.isnan(y)
        gp = GP.fit(x[is_context], y[is_context], data.floor, starting_points(restarts, x.shape[1], rng))
        mean, covariance = gp.predict(x[is_target])
        covariance += gp.noise**2 * np.eye(len(mean))
        sd = np.sqrt(np.diag(covariance))
        z = (y[is_target] - mean) / sd
        rows.append(
            {
                "joint_log_likelihood": multivariate_normal(mean, covariance).logpdf(y[is_target]) / len(z),
                "rmse": data.scale * np.sqrt(np.mean((z * sd) ** 2)),
                "crps": data.scale
                * np.mean(sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)),
                "coverage": np.mean(np.abs(z) < norm.ppf(0.95)),
            }
        )
    return pd.DataFrame(rows)


def table(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    data, rows = Rainfall.of(name, budget), []
    runs = {
        kind: data.trained(kind, budget, out).using(section(budget, "test.using")) for kind in LIKELIHOODS
    }
    for index, region in enumerate(data.regions):
        rng = np.random.default_rng([budget["test.seed"], index])
        tasks = data.tasks(region, budget["test.tasks"], budget["test.side"], rng)
        context = context_of(data, tasks, rng.uniform(0, 0.3, budget["test.tasks"]), rng)
        scores = {"GP": (gp := gp_scores(data, tasks, context, budget["test.restarts"]))}
        for likelihood, run in runs.items():
            by_frame = run.score(tasks, context=context).by_frame[gp.columns]
            by_frame["joint_log_likelihood"] += np.log(data.scale) if likelihood == "gaussian" else np.nan
            scores[f"convlnp, {likelihood}"] = by_frame
        is_kept, is_wet = gp.joint_log_likelihood >= 0, tasks[data.target].max(GRID).to_numpy() > 0
        subsets = {"all": gp.index, "kept": gp.index[is_kept], "wet": gp.index[is_kept & is_wet]}
        for subset, kept in subsets.items():
            for model, by_frame in scores.items():
                row = {"region": region, "subset": subset, "model": model, "tasks": len(kept)}
                row |= dict(by_frame.loc[kept].mean()) | dict(by_frame.loc[kept].sem().add_suffix("_se"))
                row |= dict(
                    (by_frame - gp).loc[kept, ["joint_log_likelihood", "rmse"]].sem().add_suffix("_lead_se")
                )
                if run := runs.get(model.removeprefix("convlnp, ")):
                    row |= {"steps": run.check().facts["steps"], "converged": float(run.check().converged)}
                    row["training_seconds"] = run.record.seconds
                is_theirs = subset == "kept" and region in THESIS and "gamma" not in model
                rows.append(row | {"thesis": THESIS[region][model == "GP"] if is_theirs else np.nan})
    return rows


def wet_day(data: Rainfall) -> xr.Dataset:
    """The whole of the data on the test day at the 90th percentile of wetness."""
    days = data.part(None, is_test=True)
    day = days.isel(time=np.argsort(days[data.target].mean(GRID).to_numpy())[[int(0.9 * days.sizes["time"])]])
    return day.broadcast_like(day[data.target])


def draw_densities(name: str, budget: dict[str, Any], out: Path) -> None:
    """Draws at the hidden cells whose chance of staying dry is nearest a half, and lowest."""
    data, draws = Rainfall.of(name, budget), budget["test.tasks"]
    day = wet_day(data)
    context, found = context_of(data, day, np.array([0.1]), np.random.default_rng(0)), {}
    for likelihood in LIKELIHOODS:
        run = data.trained(likelihood, budget, out).using({"score.everywhere": True})
        found[likelihood] = run.predict(context, context=context, draws=draws).isel(time=0)
    truth = day[data.target][0].to_numpy().ravel()
    is_hidden = ~np.isnan(truth) & context[data.target].isnull().to_numpy().ravel()
    dry = np.where(is_hidden, found["bernoulli-gamma"].p_dry.to_numpy().ravel(), np.nan)
    with house_style():
        figure, axes = plt.subplots(1, 2, figsize=(9, 3), layout="constrained")
        for ax, cell in zip(axes, (np.nanargmin(np.abs(dry - 0.5)), np.nanargmin(dry)), strict=True):
            values = {kind: one.draws.to_numpy().reshape(draws, -1)[:, cell] for kind, one in found.items()}
            ax.hist(list(values.values()), 24, density=True, histtype="step", label=list(values))
            ax.axvline(truth[cell], color="black", linestyle="--", linewidth=1, label="truth")
            ax.set(xlabel=f"rain ({day[data.target].attrs.get('units')})", ylabel="density of the draws")
        axes[1].legend()
        figure.savefig(out / "figure-F.5.png", dpi=90)


def draw_figure(name: str, budget: dict[str, Any], out: Path) -> None:
    data, rng = Rainfall.of(name, budget), np.random.default_rng(0)
    day = wet_day(data)
    context, truth = context_of(data, day, np.array([0.1]), rng), day[data.target][0]
    (x,), (told,) = data.points(context)
    land, is_context = truth.notnull().to_numpy().ravel(), ~np.isnan(told)
    gp = GP.fit(x[is_context], told[is_context], data.floor, starting_points(1, x.shape[1], rng))
    drawn = {"GP": np.full((3, len(x)), np.nan)}
    drawn["GP"][:, land] = [data.scale * rng.normal(gp.draw(x[land], rng), gp.noise) for _ in range(3)]
    for likelihood in LIKELIHOODS:
        run = data.trained(likelihood, budget, out).using({"score.everywhere": True})
        drawn[f"convlnp, {likelihood}"] = run.predict(context, context=context, draws=3).draws.to_numpy()

    colours = plt.get_cmap("YlGnBu").with_extremes(under="#d55e00", bad="0.85")
    style = {
        "cmap": colours,
        "norm": PowerNorm(0.5, -1e-3 * data.scale, float(truth.max())),
        "shading": "nearest",
    }
    with house_style():
        figure, grid = plt.subplots(3, 4, figsize=(13, 6.5), layout="constrained", sharex=True, sharey=True)
        panels = {(0, 0): ("truth", truth), (1, 0): ("context", context[data.target][0])}
        for row, (model, draws) in enumerate(drawn.items()):
            for column, draw in enumerate(draws, 1):
                panels[row, column] = (f"{model}: draw {column}", np.where(land, draw.ravel(), np.nan))
        for place, (title, values) in panels.items():
            mesh = grid[place].pcolormesh(
                day.longitude, day.latitude, np.reshape(np.asarray(values), truth.shape), **style
            )
            grid[place].set_title(title, loc="left")
        for region in data.regions:
            south, north, west, east = data.about[f"regions.{region}"]
            grid[2, 0].add_patch(
                plt.Rectangle((west, south), east - west, north - south, fill=False, color="k")
            )
            grid[2, 0].text((west + east) / 2, (south + north) / 2, region, ha="center", va="center")
        grid[2, 0].set_title(f"regions; {data.regions[0]} is trained on", loc="left")
        figure.colorbar(
            mesh, ax=grid, extend="min", label=f"rain ({truth.attrs.get('units')}); orange is negative"
        )
        figure.savefig(out / f"figure-5.13-{name}.png", dpi=80)


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.", "data.", "test.using."))
    warnings.simplefilter("ignore")
    for name in budget["rows"]:
        identity = digest([section(budget, prefix) for prefix in (f"data.{name}", "settings", "test")])
        path = out / "jobs" / f"table_{name}-{identity}.nc"
        rows = cached_rows(
            path, table, (name, budget, out), supersedes=True, row=name, budget=budget["budget"]
        )
        print(
            rows[["region", "subset", "model", "tasks", "joint_log_likelihood", "rmse", "crps"]].to_string(),
            flush=True,
        )
    rows = gathered_rows(out / "jobs", "table_", out / "table-5.5.csv")
    save_summary(rows, out / "table-5.5.csv")
    draw_figure(budget["rows"][0], budget, out)
    draw_densities(budget["rows"][0], budget, out)


if __name__ == "__main__":
    main()
