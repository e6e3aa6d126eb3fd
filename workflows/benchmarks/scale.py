"""Time and peak memory of whole commands, at a usual size and at ten times it, on generated data.

Steps and evaluations are held fixed along each axis, so that the time is that of the same method.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from common import command_line, in_fresh_process, timed_command, write

import ppl_models as ppl

USUAL = {"rows": 1000, "inputs": 10, "width": 100, "draws": 2000, "rows predicted": 100_000, "series": 300}
USUAL |= {"grid cells": 64**2, "points predicted": 20_000}
NOISE = 0.1

FIT = "fit rows.csv --target y --out run.nc --set model.likelihood=gaussian"
LARGE = {"svi": "", "sghmc": "", "laplace": "--set inference.laplace.weights=last-layer"}


def save_rows(path: Path, count: int, inputs: int = 10, seed: int = 0) -> None:
    x = (rng := np.random.default_rng(seed)).normal(size=(count, inputs))
    y = rng.normal(np.sin(x[:, 0]) + x[:, 1] * x[:, -1] / 2, NOISE)
    pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(path, index=False, float_format="%.6g")


def prepared(axis: str, size: int, folder: Path) -> list[str]:
    """The commands, of which the last is measured."""
    if axis == "series":
        ppl.Process("matern", 0.01).tables(size)[1].to_csv(folder / "rows.csv", index=False)
        return ["fit rows.csv --target y --series task --coords x --set train.steps=300 --out run.nc"]
    if axis == "points predicted":
        rows = ppl.Process("matern", 0.01).tables(300)[1]
        rows.to_csv(folder / "rows.csv", index=False)
        rows[rows.task == 0].to_csv(folder / "context.csv", index=False)
        pd.DataFrame({"task": 0, "x": np.linspace(-1.9, 1.9, size)}).to_csv(folder / "new.csv", index=False)
        return [
            "fit rows.csv --target y --series task --coords x --model tnp --set train.steps=5 --out run.nc",
            "predict run.nc new.csv --context context.csv --out predicted.csv",
        ]
    if axis == "grid cells":
        rng, side = np.random.default_rng(0), np.arange(round(size**0.5))
        waves = np.sin(side / 7 + rng.uniform(0, 6, (40, 1, 1))) * np.cos(side[:, None] / 5)
        field = xr.DataArray(rng.normal(waves, NOISE), {"time": range(40), "y": side, "x": side}, name="v")
        (
            field.to_netcdf(folder / "field.nc"),
            field.where(rng.random(field.shape) < 0.1).to_netcdf(folder / "gappy.nc"),
        )
        return [
            "fit field.nc --target v --set train.steps=20 --out run.nc",
            "predict run.nc gappy.nc --context gappy.nc --out filled.nc",
        ]
    save_rows(folder / "rows.csv", size if axis == "rows" else 1000, size if axis == "inputs" else 10)
    svi = f"{FIT} --inference svi --set inference.svi={{max_steps=3000,infer_scales=true,batch_size=256}}"
    if axis == "rows predicted":
        save_rows(folder / "new.csv", size, seed=1)
        return [f"{svi} --set inference.svi.draws=200", "predict run.nc new.csv --out predicted.csv"]
    if axis in ("rows", "inputs"):
        return [f"{FIT} --set inference.auto.max_evaluations=1500"]
    return [f"{svi} --set {'model.width' if axis == 'width' else 'inference.svi.draws'}={size}"]


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rows: list[dict[str, Any]] = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for axis in budget["axes"]:
            for size in (int(factor * budget["size"] * USUAL[axis]) for factor in (1, 10)):
                for command in in_fresh_process(prepared, axis, size, folder):
                    cost = timed_command(command.split(), folder)[0]
                rows.append({"axis": axis, "size": size} | cost)
                write(rows, out / "scale.csv", budget)
        if budget["largest"]:
            in_fresh_process(save_rows, folder / "rows.csv", budget["largest"])
            save_rows(folder / "test.csv", 2000, seed=1)
        for backend, flags in LARGE.items() if budget["largest"] else ():
            command = f"fit rows.csv --target y --out run.nc --json --inference {backend} {flags}"
            cost, printed = timed_command(command.split(), folder)
            score = json.loads(timed_command(["score", "run.nc", "test.csv", "--json"], folder)[1])
            found = {
                "converged": json.loads(printed)["converged"],
                "rmse": score["rmse"],
                "coverage": score["coverage"],
            }
            rows.append({"axis": f"rows, by {backend}", "size": budget["largest"]} | cost | found)
            write(rows, out / "scale.csv", budget)


if __name__ == "__main__":
    main()
