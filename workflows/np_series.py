"""A neural process on real series, beside Gaussian processes, on stars and patients that none has seen.

A fifth of the stars or patients are held out. Each of their series is split at random into a context and
targets, and every method predicts the same targets from the same context.
"""

import hashlib
import json
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from benchmarks.common import cached_rows, command_line, peak_gigabytes, public_file, save_summary
from support.series_gp import gaussian_processes

import ppl_models as ppl
from ppl_models.settings import section


class Study(NamedTuple):
    """The first of `series` is the unit that is held out. `period` is that of a folded coordinate."""

    frame: pd.DataFrame
    series: list[str]
    coordinate: str
    target: str
    inputs: tuple[str, ...] = ()
    error: str | None = None
    period: float | None = None


def study(name: str) -> Study:
    if name == "pbcseq":
        return Study(pd.read_csv(public_file("series/pbcseq.csv")), ["id"], "day", "albumin")
    if name == "rrlyrae":
        curves, periods = (
            pd.read_csv(public_file(f"series/rrlyrae_{part}"))
            for part in ("lightcurves.csv.gz", "periods.csv")
        )
        curves = curves[curves.mag_err < 99]  # Five rows have a code for an unknown error.
        frame = curves.merge(periods).eval("phase = (mjd - g_epoch_mjd) / period_days % 1")
        return Study(frame, ["star_id", "band"], "phase", "mag", ("band",), "mag_err", 1.0)
    if name == "visits":
        return Study(ppl.example("visits"), ["patient"], "day", "marker")
    process = ppl.Process(name, noise_variance=0.05, targets=(60, 60))
    return Study(process.tables(625)[1], ["task"], "x", "y")


def compare(name: str, model: str, settings: dict[str, Any], picture: str) -> list[dict[str, Any]]:
    warnings.simplefilter("ignore")
    dataset, rng = study(name), np.random.default_rng(0)
    units = dataset.frame[dataset.series[0]]
    is_test = units.isin(rng.permutation(units.unique())[: units.nunique() // 5])
    training, test = dataset.frame[~is_test], dataset.frame[is_test].sample(frac=1, random_state=0)
    groups = test.groupby(dataset.series)
    is_context = groups.cumcount() < groups[dataset.target].transform("size") // 2
    context, targets = test[is_context], test[~is_context]

    start, settings = (
        time.perf_counter(),
        settings | ({"model.noise_column": dataset.error} if dataset.error else {}),
    )
    run = ppl.fit(
        training,
        dataset.target,
        series=dataset.series,
        coords=dataset.coordinate,
        inputs=dataset.inputs,
        model=model,
        settings=settings,
    )
    cost = {
        "seconds": time.perf_counter() - start,
        "peak_gb": peak_gigabytes(),
        "steps": run.check().facts["steps"],
    }
    score = run.score(targets, context=context)
    rows = [{"method": model, "converged": float(run.check().converged)} | cost]
    rows[0] |= {key: score[key] for key in ("log_likelihood", "log_likelihood_se", "rmse", "coverage")}
    ppl.plot_series(run, context, test=targets).savefig(picture, dpi=80)
    rows += gaussian_processes(dataset, training, context, targets)
    counts = {"training_series": training.groupby(dataset.series).ngroups, "test_series": groups.ngroups}
    return [row | counts for row in rows]


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    settings, parts = section(budget, "settings"), []
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]
    for name in budget["sets"]:
        for model in budget["models"]:
            path, picture = (
                out / "jobs" / f"series-{name}-{model}-{digest}.nc",
                out / "plots" / f"{name}-{model}.png",
            )
            picture.parent.mkdir(exist_ok=True)
            parts.append(
                cached_rows(
                    path, compare, (name, model, settings, str(picture)), set=name, budget=budget["budget"]
                )
            )
            print(parts[-1].filter(["set", "method", "log_likelihood", "coverage", "seconds"]), flush=True)
    rows = pd.concat(parts, ignore_index=True).drop_duplicates(["set", "method"])
    save_summary(rows, out / "series.csv")


if __name__ == "__main__":
    main()
