"""What the workflows on weather share: a field with its held-out days, one fit, and the scores of a guess."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from benchmarks.common import (
    cached_rows,
    command_line,
    digest,
    fitted_once,
    peak_gigabytes,
    public_file,
    save_summary,
)
from scipy.stats import norm

import ppl_models as ppl
from ppl_models.settings import section


class Weather(NamedTuple):
    """`field` is time × latitude × longitude, and `static` has any side inputs."""

    name: str
    field: xr.DataArray
    static: xr.Dataset
    is_test: np.ndarray

    @classmethod
    def of(cls, name: str, budget: dict[str, Any]) -> Self:
        """The test days are those from the year `test_from` on, or else five in a row of every thirty."""
        about = section(budget, f"data.{name}")
        files = [xr.load_dataset(public_file(file)) for file in about["files"]]
        files = files or [ppl.example(about.get("example", "weather"))]
        field = files[0][about["target"]].reset_coords(drop=True)
        field = field.rename({field.dims[0]: "time"})
        inputs = [next(file[side] for file in files if side in file) for side in about.get("inputs", ())]
        is_test = np.isin(np.arange(len(field)) % 30, range(10, 15))
        if "test_from" in about:
            is_test = field.time.dt.year.to_numpy() >= about["test_from"]
        return cls(name, field, xr.Dataset({side.name: side for side in inputs}), is_test)

    @property
    def training(self) -> xr.DataArray:
        return self.field[~self.is_test]

    @property
    def test(self) -> xr.DataArray:
        return self.field[self.is_test]

    def fitted(self, settings: dict[str, Any], out: Path, *coarser: xr.DataArray) -> ppl.Run:
        warnings.simplefilter("ignore")
        path = out / "runs" / f"{self.name}-{digest([settings, [one.shape for one in coarser]])}.nc"
        data, inputs = [self.training, self.static, *coarser], list(self.static.data_vars)
        return fitted_once(path, data, self.field.name, inputs=inputs, settings=settings)

    def coarsened(self, factor: int) -> tuple[Self, xr.DataArray]:
        """Cropped to whole blocks of so many cells a side, and the means of those blocks."""
        whole = {dim: slice(size - size % factor) for dim, size in list(self.field.sizes.items())[1:]}
        field = self.field.isel(whole)
        return self._replace(field=field), field.coarsen(dict.fromkeys(whole, factor)).mean()

    def seen(self, share: float, seed: int = 1) -> xr.DataArray:
        """Every day at the same few cells, as from a network of stations."""
        return self.field.where(np.random.default_rng(seed).random(self.field.shape[1:]) < share)


def of_run(run: ppl.Run, truth: xr.DataArray, context: Any) -> dict[str, Any]:
    score = run.using({"score.autoregressive": False}).score(truth, context=context)
    fit = {"steps": run.check().facts["steps"], "seconds": run.record.seconds, "gigabytes": peak_gigabytes()}
    return (
        {key: score[key] for key in ("rmse", "crps", "coverage")}
        | fit
        | {"converged": float(run.check().converged)}
    )


def of_guess(errors: np.ndarray, is_test: np.ndarray) -> dict[str, float]:
    """The guess is taken for a Gaussian, with each cell's root mean square error in training for its sd."""
    with warnings.catch_warnings(action="ignore"):  # The sea has no errors to average.
        sd = np.sqrt(np.nanmean(errors[~is_test] ** 2, axis=0))
    return of_gaussian(errors[is_test], sd)


def of_gaussian(errors: np.ndarray, sd: np.ndarray) -> dict[str, float]:
    z = errors / sd
    crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    coverage = np.mean(np.abs(z[~np.isnan(z)]) < norm.ppf(0.95))
    return {"rmse": np.sqrt(np.nanmean(errors**2)), "crps": np.nanmean(crps), "coverage": coverage}


def on_each_set(script: str, description: str | None, measure: Callable[..., list[dict[str, Any]]]) -> None:
    """Run a workflow whose rows come from `measure(name, budget, out)`, for each of its budget's `sets`."""
    budget, out = command_line(script, description, optional=("settings.", "data."))
    workflow, parts = Path(script).stem, []
    for name in budget["sets"]:
        path = out / "jobs" / f"{workflow}_{name}-{digest(budget | {'sets': name})}.nc"
        parts.append(cached_rows(path, measure, (name, budget, out), True, set=name, budget=budget["budget"]))
        print(parts[-1].drop(columns="machine").round(3).to_string(index=False), flush=True)
    save_summary(pd.concat(parts, ignore_index=True), out / f"{workflow}.csv")
