"""DeepSensor beside ppl-models, on maps from stations and on downscaling.

DeepSensor needs an environment of its own, whose interpreter `--set peer_python=PATH` names. It trains for
`seconds`, at its tutorial's rate and at any others listed. Our time is that of the whole fit.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from benchmarks.common import cached_rows, command_line, digest, save_summary
from benchmarks.racing import peer
from support.stations import Network
from support.weather import Weather, of_gaussian, of_run

import ppl_models as ppl
from ppl_models.settings import section


def ours(job: str, name: str, budget: dict[str, Any]) -> list[dict[str, Any]]:
    data = Weather.of(name, budget)
    if job == "stations":
        network = Network.of(data, budget, budget["network"])
        given = [network.table(is_test_day=False, is_known=True)]
        context, truth = (network.table(is_test_day=True, is_known=is_known) for is_known in (True, False))
    else:
        data, coarse = data.coarsened(budget["factor"])
        given, context, truth = [data.training, coarse[~data.is_test]], coarse[data.is_test], data.test
    start, inputs = time.perf_counter(), list(data.static.data_vars)
    run = ppl.fit(
        [*given, data.static], data.field.name, inputs=inputs, settings=section(budget, f"settings.{job}")
    )
    seconds = time.perf_counter() - start
    return [{"method": "ppl-models"} | of_run(run, truth, context) | {"seconds": seconds}]


def theirs(job: str, name: str, budget: dict[str, Any], rate: float) -> list[dict[str, Any]]:
    data = Weather.of(name, budget)
    (heights,) = data.static.data_vars.values()
    arrays = {"dates": data.field.time.to_numpy(), "is_test": data.is_test}
    if job == "stations":
        network = Network.of(data, budget, budget["network"])
        for role, part in {"stations": np.s_[: network.known], "scored": np.s_[network.known :]}.items():
            arrays |= {role: network.values[:, part], f"{role}_places": network.places.to_numpy()[part, :2]}
    else:
        data, coarse = data.coarsened(budget["factor"])
        arrays |= {"y": data.field.to_numpy(), "coarse": coarse.to_numpy(), **_axes("coarse", coarse)}
    heights = heights.rename(dict(zip(heights.dims, data.field.dims[1:], strict=True))).reindex_like(
        data.field
    )
    arrays |= {"elevation": heights.to_numpy(), **_axes("fine", heights)}
    found = peer(budget["peer_python"], "deepsensor", {"seconds": budget["seconds"], "rate": rate}, **arrays)
    about = {"method": f"DeepSensor, rate {rate:g}", "steps": found["steps"], "seconds": budget["seconds"]}
    return [about | of_gaussian(np.array(found["errors"]), np.array(found["sds"]))]


def _axes(grid: str, field: xr.DataArray) -> dict[str, np.ndarray]:
    pairs = zip(("lat", "lon"), field.dims[-2:], strict=True)
    return {f"{grid}_{axis}": field[dim].to_numpy().astype(float) for axis, dim in pairs}


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("data.", "settings."))
    problem = {key: budget[key] for key in ("network", "stations", "scored", "noise", "factor")}
    parts = []

    def rows(job: str, name: str, settings: object, *call: Any) -> None:
        path = Path(out, "jobs", f"race_{job}_{name}-{digest([problem, settings])}.nc")
        parts.append(cached_rows(path, call[0], (job, name, budget, *call[1:]), job=job, set=name))
        print(parts[-1].drop(columns="machine").round(3).to_string(index=False), flush=True)

    for job in budget["jobs"]:
        for name in budget["sets"]:
            for rate in budget["rates"]:
                rows(job, name, [budget["seconds"], rate], theirs, rate)
            if budget["ours"]:
                rows(job, name, section(budget, f"settings.{job}"), ours)
    save_summary(pd.concat(parts, ignore_index=True), out / "deepsensor_race.csv")


if __name__ == "__main__":
    main()
