"""How the time and the memory of the jobs on weather grow with ten times the frames or the stations.

The data are generated. Each command is timed in a process of its own. The last rows are of a field that is
many times what training holds at once, and so is read a part at a time.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from common import command_line, timed_command, write

from ppl_models.data.datasets import examples


def repeated(field: xr.DataArray, path: Path, frames: int, tiles: int = 1) -> str:
    """A field over and over, in time and along both axes. It is written a part at a time."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", frames)
        file.createVariable("time", "i4", ["time"]).units = "days since 2000-01-01"
        file["time"][:] = np.arange(frames)
        for name in field.dims[1:]:
            axis = field[name].to_numpy() / tiles
            file.createDimension(name, tiles * len(axis))
            file.createVariable(name, "f8", [name])[:] = 0.5 * np.diff(axis)[0] + np.diff(axis)[
                0
            ] * np.arange(tiles * len(axis))
        values = file.createVariable("temperature", "f4", field.dims)
        for start in range(0, frames, len(field)):
            values[start : start + len(field)] = np.tile(field[: frames - start], (1, tiles, tiles))
    return path.name


def commands(budget: dict[str, Any], folder: Path) -> Iterator[tuple[dict[str, Any], list[str]]]:
    examples.hills().to_netcdf(folder / "hills.nc")
    frames, count, field = budget["frames"], budget["stations"], examples.fronts().temperature
    fit = ["fit", "--target", "temperature", "--out", "run.nc"]
    predict = ["predict", "run.nc", "--out", "map.nc"]
    for days, stations in ((frames, count), (10 * frames, count), (frames, 10 * count)):
        parts = [examples.stations(stations, seed=seed) for seed in range(-(-days // len(field)))]
        rows = pd.concat(
            part.assign(date=part.date + pd.Timedelta(days=n * len(field))) for n, part in enumerate(parts)
        )
        rows[rows.date < rows.date.min() + pd.Timedelta(days=days)].to_csv(folder / "rows.csv", index=False)
        about = {"job": "stations", "frames": days, "stations": stations}
        yield about, [*fit, "rows.csv", "hills.nc", "--inputs", "elevation", *budget["station_options"]]
        yield about, [*predict, "--context", "rows.csv"]
    for days, tiles in ((frames, 1), (10 * frames, 1), (budget["large.frames"], budget["large.tiles"])):
        fine = repeated(field, folder / "fine.nc", days, tiles)
        coarse = repeated(field.coarsen(latitude=4, longitude=4).mean(), folder / "coarse.nc", days, tiles)
        about = {
            "frames": days,
            "cells": field[0].size * tiles**2,
            "file_mb": round((folder / fine).stat().st_size / 1e6),
        }
        for job, data, context in (
            ("forecast", [fine, "--set", "model.lead=1", "--set", "model.lags=1"], fine),
            ("downscaling", [fine, coarse], coarse),
        ):
            yield {"job": job} | about, [*fit, *data, *budget["grid_options"]]
            if tiles == 1:
                yield {"job": job} | about, [*predict, "--context", context]


def main() -> None:
    (budget, out), rows = command_line(__file__, __doc__), []
    with tempfile.TemporaryDirectory() as folder:
        for about, arguments in commands(budget, Path(folder)):
            rows.append(about | {"verb": arguments[0]} | timed_command(arguments, Path(folder))[0])
            write(rows, out / "weather_scale.csv", budget)


if __name__ == "__main__":
    main()
