"""Build the suite of reference posteriors, check it against NUTS, and rank every backend on it.

A reference pools two independent runs of `auto`, which have to agree. One that is already in the folder
`references` is kept, so delete its file to build it again. The `laptop` budget writes into the package.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from benchmarks.common import cached_rows, command_line, digest, in_fresh_process, save_summary
from support.suite_problems import RECIPES, rows_of

from ppl_models.audits.compare import measure
from ppl_models.audits.report.ranking import draw_ranking
from ppl_models.audits.suite.benchmark import score_on
from ppl_models.audits.suite.leaderboard import ranking
from ppl_models.audits.suite.storage import FOLDER, load_reference, save_reference
from ppl_models.data.preprocessor import Roles
from ppl_models.diagnostics.probes import REGIONS, Probes
from ppl_models.plots.style import house_style
from ppl_models.predictors.tabulated import Tabulated
from ppl_models.runs.config import resolve
from ppl_models.runs.diagnostics import diagnose
from ppl_models.runs.problem import Problem, read_rows
from ppl_models.runs.run import PosteriorRun, Run
from ppl_models.settings import section

PROBES_PER_REGION = 20
LABELS = ("first", "second")


def problem_of(name: str, budget: dict[str, Any]) -> Problem:
    sampler = {"backend": "auto", **section(budget, "sampler")}
    config = resolve(settings=RECIPES[name].settings | {f"inference.{label}": sampler for label in LABELS})
    rows = rows_of(name)
    problem = Problem.of(read_rows(rows, Roles(rows.columns[-1], None), config), config)
    probes = problem.data.probes
    kept = np.concatenate([np.flatnonzero(probes.region == region)[:PROBES_PER_REGION] for region in REGIONS])
    return replace(problem, data=replace(problem.data, probes=Probes(probes.x[kept], probes.region[kept])))


def pooled(runs: list[PosteriorRun], draws: int, facts: dict[str, Any]) -> PosteriorRun:
    """All the chains of the runs, each thinned to so many draws at the probes."""

    def thinned(values: np.ndarray) -> np.ndarray:
        return values[:, np.linspace(0, values.shape[1] - 1, min(draws, values.shape[1])).astype(int)]

    first, probes = runs[0], runs[0].diagnostics.probes
    f = np.concatenate([thinned(run.predictor.draws_at(probes.x)) for run in runs])
    noises = [getattr(run.predictor.marginals_at(probes.x), "sd_noise", 0 * f[0, 0]) for run in runs]
    medians = [run.predictor.median_scales() for run in runs]
    posterior = Tabulated(
        model=first.predictor.model,
        stats={"lp": np.concatenate([thinned(run.predictor.stats["lp"]) for run in runs])},
        info=facts,
        x=probes.x,
        f=f,
        sd_function=0 * f[0, 0],
        sd_noise=np.mean(noises, axis=0),
        scales={name: np.mean([found[name] for found in medians], axis=0) for name in medians[0]},
    )
    seconds = sum(run.record.seconds for run in runs)
    record = first.record.model_copy(update={"inference": "reference", "seconds": seconds})
    diagnostics = diagnose(posterior, first.preprocessor.without_rows(), record, probes)
    return Run(record, first.preprocessor, posterior, diagnostics)


def build(name: str, path: Path, budget: dict[str, Any]) -> None:
    problem = problem_of(name, budget)
    runs = [problem.solve(problem.config.method(label)) for label in LABELS]
    (apart,) = measure(runs[0], runs[1:], problem.data.probes, None).runs
    if apart.verdict != "faithful":
        raise SystemExit(f"On {name}, the second run is {apart.verdict}. {runs[0].warning} {runs[1].warning}")
    facts = {"runs_distance": apart.distance, "runs_joint_distance": apart.joint_distance}
    facts["ess_of_runs"] = sum(run.check().ess_bulk for run in runs)
    reference = pooled(runs, budget["draws"], facts)
    check = reference.check()
    if not check.converged or min(check.ess_bulk, check.ess_tail) < budget["least_ess"]:
        raise SystemExit(
            f"On {name}, the ESS is {check.ess_bulk:.0f} and {check.ess_tail:.0f}. {reference.warning}"
        )
    save_reference(reference, path)


def scores(name: str, path: Path, backend: str, settings: dict[str, Any]) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    result = score_on({name: load_reference(path)}, [], resolve(settings=settings, inference=backend))
    skipped = [
        {"problem": name, "method": backend, "skipped": why[backend]} for why in result.skipped.values()
    ]
    return result.to_frame().astype({"converged": float}).fillna(np.nan).to_dict("records") + skipped


def described(name: str, path: Path, rows: pd.DataFrame) -> dict[str, Any]:
    """A reference's own figures, and those of NUTS against it."""
    run = load_reference(path)
    check, floor = run.check(), measure(run, [], run.diagnostics.probes, None).noise_floor
    row = {"problem": name, "rows": run.record.rows, "inputs": len(run.preprocessor.features)}
    row |= {"model": run.predictor.model.describe(), "seconds": run.record.seconds}
    row |= {key: getattr(check, key) for key in ("r_hat", "ess_bulk", "ess_tail")} | check.facts
    row |= {f"{key}_floor": floor[key] for key in ("distance", "joint_distance")}
    for nuts in rows[(rows.problem == name) & (rows.method == "nuts")].itertuples():
        row |= {
            f"nuts_{key}": getattr(nuts, key)
            for key in ("converged", "verdict", "distance", "joint_distance")
        }
    return row | {"kilobytes": path.stat().st_size / 1000}


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    folder = FOLDER if budget["references"] == "package" else out / budget["references"]
    folder.mkdir(exist_ok=True)
    paths = {name: folder / f"{name}.nc" for name in budget["problems"] or RECIPES}
    for name in [name for name, path in paths.items() if not path.exists()]:
        in_fresh_process(build, name, paths[name], budget)

    parts, settings = [], section(budget, "settings")
    for backend in budget["backends"]:
        own = {key: value for key, value in settings.items() if key.startswith(f"inference.{backend}.")}
        for name, path in paths.items():
            job = out / "jobs" / f"{name}-{backend}-{digest([own, path.read_bytes().hex()])}.nc"
            parts.append(cached_rows(job, scores, (name, path, backend, own), supersedes=True))
    if not parts:
        return
    rows = pd.concat(parts, ignore_index=True).assign(budget=budget["budget"])
    references = pd.DataFrame([described(name, path, rows) for name, path in paths.items()])
    board = ranking(rows.dropna(subset="distance"))
    classes = rows[rows.problem.isin(references.problem[references.model.str.endswith("classes")])]
    board["distance_on_classes"] = board.method.map(classes.groupby("method").distance.mean())
    for name, table in {"runs": rows, "references": references, "leaderboard": board}.items():
        table = table.assign(budget=budget["budget"], machine=rows.machine.iloc[0])
        save_summary(table, out / f"{name}.csv")
    print(board.to_string(index=False, float_format="%.3g"))
    with house_style():
        figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
        points = {row.method: (row.seconds, row.distance) for row in board.itertuples()}
        draw_ranking(ax, points, references.distance_floor.mean())
        ax.set(xlabel="median seconds to fit", ylabel="mean distance from the references")
        figure.savefig(out / "leaderboard.png", dpi=100)
    exact = rows[(rows.method == "nuts") & (rows.converged == 1)]
    if len(wrong := exact.problem[exact.verdict != "faithful"]):
        raise SystemExit(f"NUTS converged to another posterior on {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
