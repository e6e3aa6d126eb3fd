"""Train DeepSensor's ConvNP for so many seconds, and print its predictions for the test rows as JSON.

As in its tutorial on training, a step takes one task, and the best validation RMSE is kept. Validation is not
timed. The target is either a table of stations, or a field with a coarser one as its context.
"""

import copy
import json
import sys
import time

import deepsensor.torch  # noqa: F401  It chooses the backend.
import numpy as np
import pandas as pd
import torch
import xarray as xr
from deepsensor.data import DataProcessor, TaskLoader
from deepsensor.model import ConvNP
from deepsensor.train import Trainer

arrays, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
torch.manual_seed(0)
rng = np.random.default_rng(0)
dates, is_test = pd.DatetimeIndex(arrays["dates"]), arrays["is_test"]
is_validation = ~is_test & (np.arange(len(dates)) % 30 >= 27)
training = dates[~is_test & ~is_validation]


def field(name: str, grid: str) -> xr.DataArray:
    coords = {"lat": arrays[f"{grid}_lat"], "lon": arrays[f"{grid}_lon"]}
    coords = {"time": dates} | coords if arrays[name].ndim == 3 else coords
    return xr.DataArray(arrays[name], coords, list(coords), name).sortby("lat")


def table(name: str) -> pd.DataFrame:
    values, places = arrays[name], np.tile(arrays[f"{name}_places"], (len(dates), 1))
    index = pd.MultiIndex.from_arrays(
        [dates.repeat(values.shape[1]), *places.T], names=["time", "lat", "lon"]
    )
    return pd.DataFrame({"y": values.ravel()}, index)


processor = DataProcessor(x1_name="lat", x2_name="lon")
heights = field("elevation", "fine")
land = {"land": heights.notnull() + 0.0} if heights.isnull().any() else {}
static = processor(xr.Dataset({"elevation": heights.fillna(0), **land}), method="min_max")
if has_stations := "stations" in arrays:
    given, truth = table("stations"), table("scored")
    processor(given.loc[training])
    given, truth = processor(given), processor(truth)
    loader = TaskLoader(context=[given, static], target=given, aux_at_targets=static, links=[(0, 0)])
else:
    given, truth = field("coarse", "coarse"), field("y", "fine")
    processor([given.sel(time=training), truth.sel(time=training)])
    given, truth = processor([given, truth])
    truth = truth.to_dataframe().dropna()
    loader = TaskLoader(context=[given, static], target=truth, aux_at_targets=static)
tester = TaskLoader(context=[given, static], target=truth, aux_at_targets=static)
model = ConvNP(processor, loader, unet_channels=(32,) * 5, verbose=False)


def task(date: pd.Timestamp) -> dict:
    if has_stations:
        return loader(date, ["split", "all"], "split", split_frac=rng.uniform(0.1, 0.9))
    return loader(date, "all", "all")


def errors(tasks: list[dict]) -> np.ndarray:
    return np.hstack([model.mean(one) - one["Y_t"][0] for one in tasks])[0]


trainer, validation = Trainer(model, lr=settings["rate"]), [task(date) for date in dates[is_validation]]
seconds, steps, best = 0.0, 0, np.inf
while seconds < settings["seconds"]:
    for date in rng.permutation(training):
        start = time.perf_counter()
        trainer([task(pd.Timestamp(date))])
        seconds, steps = seconds + time.perf_counter() - start, steps + 1
        if seconds >= settings["seconds"]:
            break
    if (rmse := np.sqrt(np.mean(errors(validation) ** 2))) < best:
        best, kept = rmse, copy.deepcopy(model.model.state_dict())
model.model.load_state_dict(kept)
tasks, unit = [tester(date, "all", "all") for date in dates[is_test]], processor.config["y"]["params"]["std"]
sds = np.hstack([model.std(one) for one in tasks])[0]
print(json.dumps({"errors": (unit * errors(tasks)).tolist(), "sds": (unit * sds).tolist(), "steps": steps}))
