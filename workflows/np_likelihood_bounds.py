"""How loose a latent process's likelihood bounds are: Figures E.1 and E.2 of Foong (2022).

E.1 varies the draws in the estimate, for each of `rows`. E.2 varies those in training, for each of
`training_rows`. Annealed importance sampling shows what the same models really reach.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from benchmarks.common import command_line, gathered_rows, save_summary
from support.synthetic_tables import published
from support.synthetic_training import ceilings, scored, test_process, trained

import ppl_models as ppl
from ppl_models.data.task import Seed
from ppl_models.plots.style import house_style
from ppl_models.predictors.settings import ScoreSettings

DASHES = {"ml": "", "importance": (4, 2), "annealed": (1, 1)}


def bounds(
    run: ppl.Run, process: ppl.Process, ways: list[tuple[str, int]], budget: dict[str, Any]
) -> list[dict[str, Any]]:
    context, targets = process.tables(budget["test.tasks"], seed=1)
    with run.open_query(targets, context, None, is_scored=True) as query:
        tasks = [replace(task, seed=Seed(index)) for index, task in enumerate(next(query.batches()).tasks)]
    about = {"process": process.name, "tasks": len(tasks), "steps": run.check().facts["steps"]}
    about |= ceilings(process, context, targets)
    rows = []
    for estimator, count in ways:
        settings = ScoreSettings.model_construct(
            estimator=estimator, particles=count, temperatures=budget["test.temperatures"]
        )
        result = run.predictor.using(settings).joint(tasks)
        values = {"log_likelihood": result.log_density.mean() / process.targets[0]}
        values |= {"effective_draws": np.median(result.effective_draws)}
        rows.append(about | {"estimator": estimator, "particles": count} | values)
    return rows


def by_estimate(row: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    ways = [(estimator, count) for estimator in ("ml", "importance") for count in budget["test.particles"]]
    process = test_process("5.3", row.split("/")[1], "interpolation")
    return bounds(trained(row, budget, out), process, [*ways, ("annealed", budget["test.annealed"])], budget)


def by_training(row: str, budget: dict[str, Any], out: Path, particles: int) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    run = trained(
        row, budget, out, **{"train.particles": particles, "train.steps": budget["test.training_steps"]}
    )
    ways = [
        ("importance" if "npvi" in row else "ml", budget["test.training_estimate"]),
        ("annealed", budget["test.annealed"]),
    ]
    return [
        estimate | {"training_particles": particles}
        for estimate in bounds(run, ppl.Process(row.split("/")[1]), ways, budget)
    ]


def draw(rows: pd.DataFrame, along: str, label: str, path: Path) -> None:
    rows, is_first = rows.assign(model=rows.row.str.split("/").str[2]), along == "particles"
    models = sorted(set(rows.model))
    palette = dict(zip(models, sns.color_palette("colorblind"), strict=False))
    with house_style():
        size = (3 + 5 * rows.process.nunique(), 4)
        figure, grid = plt.subplots(
            1, rows.process.nunique(), figsize=size, layout="constrained", squeeze=False
        )
        for ax, (name, estimates) in zip(grid[0], rows.groupby("process"), strict=True):
            if is_first:  # One annealed figure, drawn across the panel.
                annealed, ends = (
                    estimates[estimates.estimator == "annealed"],
                    (estimates[along].min(), estimates[along].max()),
                )
                estimates = pd.concat(
                    [estimates.drop(annealed.index), *(annealed.assign(particles=end) for end in ends)],
                    ignore_index=True,
                )
                for model in set(estimates.model):
                    theirs = published("5.3", "interpolation", model, name)
                    ax.plot(4096, theirs, "*", color=palette[model], markersize=11, label="thesis, Table 5.3")
            sns.lineplot(
                estimates,
                x=along,
                y="log_likelihood",
                hue="model",
                style="estimator",
                palette=palette,
                dashes=DASHES,
                marker=".",
                ax=ax,
            )
            for column, style in (("exact_joint", "-"), ("exact_marginal", "--")):
                ax.axhline(
                    estimates[column].iloc[0],
                    color="0.5",
                    linestyle=style,
                    label=column.replace("exact_", "true GP, "),
                )
            ax.set_xscale("log", base=2)
            ax.xaxis.set_major_formatter("{x:g}")
            floor = max(estimates.log_likelihood.min(), estimates.exact_marginal.iloc[0] - 1.5)
            ax.set(
                title=name,
                xlabel=label,
                ylabel="log-likelihood a point",
                ylim=(floor - 0.1, estimates.exact_joint.iloc[0] + 0.1),
            )
            key = dict(zip(*ax.get_legend_handles_labels()[::-1], strict=True))
            ax.get_legend().remove()
        figure.legend(key.values(), key.keys(), loc="outside right center")
        figure.savefig(path, dpi=100)


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    for row in budget["rows"]:
        print(
            scored(by_estimate, row, budget, out).filter(["row", "estimator", "particles", "log_likelihood"]),
            flush=True,
        )
    for row in budget["training_rows"]:
        for particles in budget["training_particles"]:
            print(
                scored(by_training, row, budget, out, particles).filter(
                    ["row", "estimator", "log_likelihood"]
                ),
                flush=True,
            )
    rows = gathered_rows(out / "jobs", "by_", out / "bounds.csv")
    save_summary(rows, out / "bounds.csv")
    is_second = rows.reindex(columns=["training_particles"]).training_particles.notna()
    if not is_second.all():
        draw(rows[~is_second], "particles", "draws in the estimate", out / "figure-E.1.png")
    if is_second.any():
        draw(rows[is_second], "training_particles", "draws in training", out / "figure-E.2.png")


if __name__ == "__main__":
    main()
