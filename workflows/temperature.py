"""Filling ERA5's temperature on held-out days from a few of its cells, beside linear interpolation.

The fit has no flags but the target, and its time and memory are recorded.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from benchmarks.common import command_line, in_fresh_process, peak_gigabytes, public_file, write
from scipy.interpolate import griddata

import ppl_models as ppl
from ppl_models.settings import section


def split(budget: dict[str, Any]) -> tuple[xr.DataArray, xr.DataArray]:
    """Five days in a row of every thirty are for the test."""
    source = (
        ppl.example("weather")
        if budget["file"] == "example"
        else xr.load_dataset(public_file(budget["file"]))
    )
    field = source[budget["target"]]
    is_test = np.isin(np.arange(len(field)) % 30, range(10, 15))
    return field[~is_test], field[is_test]


def interpolated(gappy: np.ndarray) -> np.ndarray:
    """Linearly within the hull of the cells that were seen, and as the nearest of them outside it."""
    is_context, cells = ~np.isnan(gappy), tuple(np.indices(gappy.shape))
    inner, outer = (
        griddata(np.argwhere(is_context), gappy[is_context], cells, way) for way in ("linear", "nearest")
    )
    return np.where(np.isnan(inner), outer, inner)


def measure(budget: dict[str, Any], out: Path) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    training, test = split(budget)
    run = ppl.fit(training, budget["target"], settings=section(budget, "settings"))
    diagnostics, gigabytes = run.check().facts, peak_gigabytes()
    context = test.where(np.random.default_rng(1).random(test.shape) < budget["share"])
    score, usual = run.score(test, context=context), training.mean(training.dims[0]).to_numpy()

    def rmse(shift: Any) -> float:
        guess = np.array([interpolated(frame - shift) + shift for frame in context.to_numpy()])
        return float(np.sqrt(((guess - test) ** 2).where(context.isnull()).mean()))

    ppl.plot_fields(run, context, test=test, draws=1).savefig(out / "temperature.png", dpi=80)
    row = {"days": len(test), "rmse": score.rmse, "linear_rmse": rmse(0), "linear_anomaly_rmse": rmse(usual)}
    row |= {"coverage": score.coverage, "crps": score.crps, "log_likelihood": score.log_likelihood}
    fit = {"steps": diagnostics["steps"], "seconds": run.record.seconds, "gigabytes": gigabytes}
    return row | fit | {"converged": run.check().converged}


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.",))
    write([in_fresh_process(measure, budget, out)], out / "temperature.csv", budget)


if __name__ == "__main__":
    main()
