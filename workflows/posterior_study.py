"""What posteriors are like: findings 2 to 5 of Allingham, Antorán and Fortuin (2023), on a small network.

The slides report HMC on ResNets and CIFAR-10 (Izmailov et al. 2021). These are not those figures: the network
has one small hidden layer and sees a few hundred shrunken MNIST digits, so that the reference converges.
"""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
import seaborn as sns
from support.digits import digits
from support.network_sweeps import PLAIN_ENSEMBLE, save, start, swept

import ppl_models as ppl

# The slides' accuracy, agreement and total variation on CIFAR-10. HMC's are those of one chain with the rest.
SLIDES = {
    "second": (0.8964, 0.9401, 0.074),
    "map": (0.8344, 0.8548, 0.190),
    "ensemble": (0.8849, 0.9152, 0.115),
    "svi": (0.8645, 0.8875, 0.136),
    "sgld": (0.8932, 0.9154, 0.110),
    "sghmc": (0.8963, 0.9267, 0.099),
}
VARIANTS = PLAIN_ENSEMBLE | {
    "inference.second.backend": "auto",
    "inference.subnetwork": {"backend": "laplace", "weights": "subnetwork", "subnetwork_size": 500},
    "inference.diagonal": {"backend": "laplace", "curvature": "diagonal"},
}


def scored(case: ppl.Case) -> list[dict[str, Any]]:
    (shifts, labels), run, rows = case.data["test"], case.fit(), []
    if case.options["shifted"]:
        case.keep(run)
    check = run.check()
    about = {
        "converged": check.converged,
        "r_hat": check.r_hat,
        "ess": check.ess_bulk,
        "seconds": run.record.seconds,
    }
    for name in list(shifts)[: None if case.options["shifted"] else 1]:
        score, (kind, size) = run.score(shifts[name], labels), name.split()
        found = {key: score[key] for key in ("accuracy", "log_likelihood", "log_likelihood_se")}
        rows.append({"shift": kind, "size": float(size)} | found | about)
    return rows


def descriptions(data: dict[str, Any], budget: dict[str, Any]) -> list[dict[str, Any]]:
    model = {"likelihood": "categorical", "depth": 1, "activation": "tanh", "bias_scale": 1}
    model |= {"width": budget["width"], "weight_scale": budget["weight_scale"]}
    settings = VARIANTS | {"data.standardize": False, "model": model}
    settings |= {f"inference.{name}.draws": 125 for name in ("sgld", "sghmc")}
    settings |= {f"inference.{name}.draws": 500 for name in ("svi", "laplace", "subnetwork", "diagonal")}
    as_reference = {"draws": 300, "max_evaluations": budget["evaluations"], "fix_scales": True}
    settings |= {
        f"inference.{name}.{key}": value for name in ("auto", "second") for key, value in as_reference.items()
    }
    variants = {
        f"{key} {value}": {key: value}
        for key in ("temperature", "weight_scale", "prior")
        for value in budget[f"vary.{key}"]
    }
    mended = {"empirical covariance": {"prior": "empirical-covariance"}}
    parts = [({"usual": {}}, budget["backends"], True), (mended, ["auto"], True), (variants, ["auto"], False)]
    return [
        {
            "data": {"digits": data},
            "models": models,
            "inference": backends,
            "settings": settings | {"job.shifted": shifted},
        }
        for models, backends, shifted in parts
        if models
    ]


def against_reference(result: Any, clean: pd.DataFrame, data: dict[str, Any]) -> pd.DataFrame:
    usual, (shifts, labels) = clean[clean.model == "usual"].set_index("inference"), data["test"]
    runs = {name: ppl.load(result.file(run_name)) for name, run_name in usual.run.items()}
    test = pd.DataFrame({"image": list(next(iter(shifts.values()))), "y": labels})
    comparison = ppl.compare(runs.pop("auto"), *runs.values(), test=test)
    found = {
        entry.inference: (entry.agreement, entry.total_variation, entry.verdict) for entry in comparison.runs
    }
    found["auto"] = (*comparison.class_floor.values(), "its halves against each other")
    rows = usual.join(pd.DataFrame(found, ["agreement", "total_variation", "verdict"]).T.infer_objects())
    theirs = pd.DataFrame(SLIDES, ["slides_accuracy", "slides_agreement", "slides_total_variation"]).T
    return rows.join(theirs).reset_index().drop(columns="model")


def draw(rows: pd.DataFrame, clean: pd.DataFrame, budget: dict[str, Any], out: Path) -> None:
    rows = rows.assign(method=rows.inference.where(rows.model == "usual", "auto, " + rows.model))
    rows = rows[rows.method.isin([*budget["drawn"], "auto, empirical covariance"])]
    rows = pd.concat([rows, rows[rows["size"] == 0].assign(shift="noise")])
    figure, grid = plt.subplots(2, 2, figsize=(11, 6), layout="constrained", sharex="col")
    for axes, shift, unit in zip(grid.T, ("rotation", "noise"), ("degrees", "sd"), strict=True):
        for ax, measure in zip(axes, ("accuracy", "log_likelihood"), strict=True):
            shown = rows[rows["shift"] == shift]
            sns.lineplot(
                shown, x="size", y=measure, hue="method", style="method", legend=ax is grid[0, 1], ax=ax
            )
            ax.set_xlabel(f"{shift} ({unit})")
    sns.move_legend(grid[0, 1], "upper left", bbox_to_anchor=(1, 1), title=None)
    figure.savefig(out / "shift.png", dpi=80)

    exact, usual = (
        clean[clean.inference == "auto"],
        {"temperature": 1, "weight_scale": budget["weight_scale"]},
    )
    figure, grid = plt.subplots(2, 3, figsize=(11, 5), layout="constrained", sharex="col", sharey="row")
    for axes, key in zip(grid.T, ("temperature", "weight_scale", "prior"), strict=True):
        shown = exact[exact.model.str.startswith((key, "usual"))]
        values = shown.model.str.removeprefix(f"{key} ").replace("usual", str(usual.get(key, "gaussian")))
        shown = shown.assign(value=values.astype(float) if key in usual else values).sort_values("value")
        for ax, measure in zip(axes, ("accuracy", "log_likelihood"), strict=True):
            ax.plot(shown.value, shown[measure], "C0o-" if key in usual else "C0o")
            ax.plot(
                shown.value[~shown.converged],
                shown[measure][~shown.converged],
                "o",
                color="C0",
                markerfacecolor="w",
            )
            ax.set(xlabel=key, ylabel=measure)
            if key in usual:
                ax.set_xscale("log")
                ax.set_xticks(shown.value, [f"{value:g}" for value in shown.value]), ax.minorticks_off()
    figure.suptitle("The exact posterior on clean test images; hollow points have not converged")
    figure.savefig(out / "temperature-and-prior.png", dpi=80)


def main() -> None:
    budget, out = start(__file__, __doc__)
    result = swept(descriptions(data := digits(budget), budget), budget, out, scored)
    rows = result.table.drop(columns=["data", "seed", "job_seconds"])
    clean = rows[rows["size"] == 0].drop(columns=["shift", "size"])
    save(against_reference(result, clean, data), out / "methods.csv", budget)
    save(clean[clean.inference == "auto"], out / "temperature-and-prior.csv", budget)
    shifted = rows[rows["size"] > 0].drop(columns=["converged", "r_hat", "ess", "seconds"])
    save(shifted, out / "shift.csv", budget)
    draw(rows, clean, budget, out)


if __name__ == "__main__":
    main()
