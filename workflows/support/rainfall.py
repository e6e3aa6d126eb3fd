"""What the rainfall workflows share: their data, their regions, their tasks and their trained models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from benchmarks.common import digest, fitted_once, public_file

import ppl_models as ppl
from ppl_models.settings import section

GRID = ("latitude", "longitude")


@dataclass(frozen=True)
class Rainfall:
    """Daily fields, with the settings under `data.NAME` in the budget. The first region is trained on."""

    name: str
    fields: xr.Dataset
    about: dict[str, Any]

    @classmethod
    def of(cls, name: str, budget: dict[str, Any]) -> Self:
        about = section(budget, f"data.{name}")
        if not about.get("files"):
            raise SystemExit(
                f"Name the netCDF files of {name!r}, as in --set data.{name}.files=rain.nc,height.nc."
            )
        parts = [_opened(path, about) for path in about["files"]]
        fields = xr.combine_by_coords(
            parts, compat="override", coords="minimal", combine_attrs="drop_conflicts", data_vars="minimal"
        )
        if lacking := [
            variable for variable in (about["target"], *about["inputs"]) if variable not in fields
        ]:
            raise SystemExit(f"The files of {name!r} lack {lacking}. Add them, or set data.{name}.inputs.")
        if empty := [dim for dim, size in fields.sizes.items() if not size]:
            raise SystemExit(
                f"No {empty[0]} in the files of {name!r} is of its regions and hour. Set data.{name}.regions "
                f"or data.{name}.hour; ERA5-Land has the whole of the day before at hour 0."
            )
        return cls(name, fields[[about["target"], *about["inputs"]]].load(), about)

    @property
    def target(self) -> str:
        return self.about["target"]

    @property
    def regions(self) -> list[str]:
        return list(section(self.about, "regions"))

    def part(self, region: str | None, *, is_test: bool) -> xr.Dataset:
        """Test days are those from the year `test_from`, or without it every fourth week."""
        days = self.fields.time.dt
        tested = (
            days.year >= self.about["test_from"]
            if "test_from" in self.about
            else days.dayofyear // 7 % 4 == 2
        )
        period = self.fields.isel(time=tested == is_test)
        if region is None:
            return period
        south, north, west, east = self.about[f"regions.{region}"]
        return period.sel(latitude=slice(south, north), longitude=slice(west, east))

    @property
    def training(self) -> xr.Dataset:
        return self.part(self.regions[0], is_test=False)

    @property
    def scale(self) -> float:
        return float(self.training[self.target].std())

    def trained(self, likelihood: str, budget: dict[str, Any], out: Path) -> ppl.Run:
        """As in the thesis, it is not told each cell's mean, and trains on scattered contexts.

        Other regions have heavier storms than any in training, and they are scored like the rest.
        """
        settings = {"model.name": "convlnp", "model.likelihood": likelihood, "model.climatology": False}
        settings |= {"train.context_share": [0, 0.3], "train.mirror": True} | section(budget, "settings")
        if likelihood == "gaussian":
            settings["model.noise_floor"] = self.floor
        path = out / "runs" / f"{self.name}-{likelihood}-{digest([settings, self.about])}.nc"
        run = fitted_once(path, self.training, self.target, inputs=self.about["inputs"], settings=settings)
        return run.using({"score.extrapolate": True})

    @property
    def floor(self) -> float:
        """The least noise sd of both Gaussian models, over `scale`. It bounds a dry day's density."""
        return self.about["noise_floor"] / self.scale

    def tasks(self, region: str | None, count: int, side: int, rng: np.random.Generator) -> xr.Dataset:
        """Random test days and windows, as the days of one field far from the training grid."""
        period, windows = self.part(region, is_test=True), []
        while len(windows) < count:
            starts = {dim: rng.integers(max(period.sizes[dim] - side, 0) + 1) for dim in GRID}
            window = period.isel({dim: slice(start, start + side) for dim, start in starts.items()})
            window = window.isel(time=rng.integers(period.sizes["time"]), drop=True)
            if window[self.target].count() > 8:
                windows.append(window.drop_vars(GRID))
        steps = {dim: float(period[dim].diff(dim).mean()) for dim in GRID}
        axes = {dim: 1000 + step * np.arange(windows[0].sizes[dim]) for dim, step in steps.items()}
        return xr.concat(windows, pd.date_range("1700", periods=count, name="time")).assign_coords(axes)

    def points(self, tasks: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """For the GP, tasks × cells: the place in cells with standardised inputs, and rain over `scale`."""
        y, known = tasks[self.target].to_numpy(), self.training
        sides = [
            ((tasks[name] - known[name].mean()) / known[name].std()).fillna(0)
            for name in self.about["inputs"]
        ]
        x = np.stack([*np.indices(y.shape)[1:], *sides], axis=-1)
        return x.reshape(len(y), -1, x.shape[-1]), y.reshape(len(y), -1).astype(float) / self.scale


def _opened(path: str, about: dict[str, Any]) -> xr.Dataset:
    """An hourly file gives the accumulation at `hour`, and a variable with one time is static."""
    if path == "example":
        return ppl.example("weather")
    dataset = xr.open_dataset(path if Path(path).exists() else public_file(path))
    dataset = dataset.rename({"valid_time": "time"} if "valid_time" in dataset.dims else {}).reset_coords(
        drop=True
    )
    if dataset.sizes.get("time") == 1:
        dataset = dataset.isel(time=0, drop=True)
    elif "hour" in about and "time" in dataset.dims:
        dataset = dataset.isel(time=dataset.time.dt.hour == about["hour"])
    dataset = dataset.assign_coords(
        latitude=dataset.latitude.astype(float).round(4),
        longitude=((dataset.longitude.astype(float) + 180) % 360 - 180).round(4),
    )
    south, north, west, east = np.transpose(list(section(about, "regions").values()))
    return dataset.sortby(list(GRID)).sel(
        latitude=slice(south.min(), north.max()), longitude=slice(west.min(), east.max())
    )
