"""A fine field from a coarse one and the elevation, beside interpolation with a correction for each cell.

The coarse field is the mean of blocks of the fine one, and the stations are some of its cells with noise. So
the two agree better than a real model's output would with real stations.
"""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from support.weather import Weather, of_guess, of_run, on_each_set

import ppl_models as ppl
from ppl_models.settings import section


def interpolated(coarse: xr.DataArray, fine: xr.DataArray) -> xr.DataArray:
    """Bilinearly from the cells that have values, and as at the edge beyond it."""
    cells = {dim: fine[dim].clip(coarse[dim].min(), coarse[dim].max()).to_numpy() for dim in fine.dims[1:]}
    total, weight = (maps.interp(cells) for maps in (coarse.fillna(0), coarse.notnull().astype(float)))
    return (total / weight).assign_coords(fine.coords)


def measure(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    data, coarse = Weather.of(name, budget).coarsened(budget["factor"])
    run = data.fitted(section(budget, "settings"), out, coarse[~data.is_test])
    errors, given = (interpolated(coarse, data.field) - data.field).to_numpy(), coarse[data.is_test]
    bias = xr.DataArray(errors[~data.is_test]).mean("dim_0").to_numpy()
    stations = data.seen(budget["stations"])[data.is_test]
    stations += np.random.default_rng(2).normal(0, budget["noise"], stations.shape)
    stations = stations.to_dataframe().dropna().reset_index()
    figure = ppl.plot_fields(run, given, test=data.test, draws=1)
    figure.savefig(out / f"{name}.png", dpi=70)
    return [
        {"method": "convcnp"} | of_run(run, data.test, given),
        {"method": "convcnp, with stations"} | of_run(run, data.test, [given, stations]),
        {"method": "interpolation"} | of_guess(errors, data.is_test),
        {"method": "interpolation, corrected"} | of_guess(errors - bias, data.is_test),
    ]


if __name__ == "__main__":
    on_each_set(__file__, __doc__, measure)
