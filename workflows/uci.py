"""Backends on the eight UCI regression sets: test scores, times, and distances from an exact reference.

Each fit runs in a fresh process and leaves a small netCDF file, so a second call does only what is missing.
With `--set bde_python=PATH`, an interpreter that has sklearn-contrib-bde, that peer runs on the same splits.
"""

import hashlib
import json
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from benchmarks import racing
from benchmarks.common import EVERY_ROW, as_dataset, cached_rows, command_line, peak_gigabytes, table
from support.uci_summary import summarise

import ppl_models as ppl
from ppl_models.data.tables.splits import uci_split
from ppl_models.files import replacing
from ppl_models.settings import section

LARGE = ("kin8nm", "naval", "power", "protein")
BDE_SETS = ("yacht", "energy", "concrete")

Rows = list[dict[str, Any]]


def scores(run: ppl.Run, score: Any) -> dict[str, Any]:
    check = run.check()
    about = {"backend": run.label, "model": run.predictor.model.describe(), "seconds": run.record.seconds}
    about |= {"converged": float(check.converged), "r_hat": check.r_hat or np.nan}
    return about | {name: score[name] for name in ("log_likelihood", "rmse", "coverage")}


def fit(name: str, split: int, backend: str, settings: dict[str, Any]) -> Rows:
    warnings.simplefilter("ignore")
    (training, test), fit = uci_split(table(name), split), ppl.fit
    start = time.perf_counter()
    try:
        run = fit(training, training.columns[-1], inference=backend, settings=settings)
    except (ppl.InputError, ppl.FitError) as error:
        return [{"backend": backend, "skipped": str(error)}]
    row = {"seconds": time.perf_counter() - start}
    row = scores(run, run.score(test)) | row
    return [row | {"peak_gb": peak_gigabytes()}]


def audit(name: str, split: int, backends: list[str], settings: dict[str, Any]) -> Rows:
    warnings.simplefilter("ignore")
    training, test = uci_split(table(name), split)
    result = ppl.audit(training, training.columns[-1], inference=backends, test=test, settings=settings)
    rows = [scores(result.reference_run, result.reference_score)]
    for run in result.runs:
        distances = {
            f"{measure}_{region}": np.inf if value is None else value
            for measure in ("overconfidence", "underconfidence", "mean_error")
            for region, value in run[measure].items()
        }
        rows.append(
            scores(run.source, run.score) | {key: run[key] for key in ("verdict", "distance")} | distances
        )
    return rows + [{"backend": label, "skipped": reason} for label, reason in result.skipped.items()]


def peer(name: str, split: int, python: str, settings: dict[str, Any]) -> Rows:
    return [
        {"backend": "bde"}
        | racing.peer(python, "bde", settings, **racing.split_arrays(*uci_split(table(name), split)))
    ]


def jobs(budget: dict[str, Any]) -> Iterator[tuple[Callable[..., Rows], str, int, Any, dict[str, Any]]]:
    def splits(name: str) -> list[int]:
        chosen = np.array(budget["large_splits" if name in LARGE else "splits"])
        chosen += budget["later_by"] * (name in BDE_SETS)
        return [split for split in chosen.tolist() if name != "protein" or split < 5]

    settings = EVERY_ROW | section(budget, "settings")
    for name in budget["sets"]:
        for split in splits(name):
            yield from ((fit, name, split, backend, settings) for backend in budget["backends"])
            if "bde_python" in budget and name in BDE_SETS:
                yield peer, name, split, budget["bde_python"], racing.BDE
    for name in budget["audit_sets"]:
        for split in budget["audit_splits"]:
            yield audit, name, split, budget["audited"], settings


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("bde_python", "settings."))
    parts = []
    for function, name, split, what, settings in jobs(budget):
        digest = hashlib.sha256(json.dumps([what, settings], sort_keys=True).encode()).hexdigest()[:8]
        path = out / "jobs" / f"{function.__name__}-{name.removeprefix('example:')}-{split}-{digest}.nc"
        labels = {"job": function.__name__, "set": name, "split": split}
        parts.append(cached_rows(path, function, (name, split, what, settings), **labels))
        print(
            parts[-1].filter(["set", "split", "backend", "log_likelihood", "seconds", "skipped"]), flush=True
        )
    rows = pd.concat(parts, ignore_index=True)
    with replacing(out / "uci.nc") as temporary:
        as_dataset(rows).assign_attrs(budget=json.dumps(budget)).to_netcdf(temporary)
    summarise(rows.assign(budget=budget["budget"]), out)


if __name__ == "__main__":
    main()
