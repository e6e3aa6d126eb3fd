"""Where to add sensors to a network: the sites that `suggest` chooses, beside other ways of choosing.

The network is a few random cells of a field, read with noise. Sites are chosen on training days, and judged
by the RMSE of the same model's maps on held-out days, at the cells that no choice has a sensor in.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial.distance import cdist
from support.weather import Weather, on_each_set

import ppl_models as ppl
from ppl_models.settings import section


def furthest(land: np.ndarray, network: np.ndarray, count: int) -> np.ndarray:
    """Each in turn is the cell that lies furthest from any sensor."""
    for _ in range(count):
        network = np.vstack([network, land[cdist(land, network).min(axis=1).argmax()]])
    return network[-count:]


def evenly(land: np.ndarray, network: np.ndarray, count: int) -> np.ndarray:
    """Each in turn is the cell that most lowers the mean distance to the nearest sensor."""
    apart, nearest, chosen = cdist(land, land), cdist(land, network).min(axis=1), []
    for _ in range(count):
        chosen.append(np.minimum(apart, nearest).sum(axis=1).argmin())
        nearest = np.minimum(nearest, apart[chosen[-1]])
    return land[chosen]


def measure(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    data, count, rows = Weather.of(name, budget), budget["added"], []
    run = data.fitted(section(budget, "settings"), out)
    land, axes = np.argwhere(data.field.notnull().any("time").to_numpy()), data.field.dims[1:]
    readings = data.field + np.random.default_rng(2).normal(0, budget["noise"], data.field.shape)
    days = readings[~data.is_test][:: max(len(data.training) // budget["days"], 1)]

    def mask(*groups: np.ndarray) -> xr.DataArray:
        has_sensor = np.zeros(data.field.shape[1:], bool)
        has_sensor[tuple(np.vstack(groups).T)] = True
        return xr.DataArray(has_sensor, dims=axes)

    def cells(sites: pd.DataFrame) -> np.ndarray:
        return np.column_stack([data.field.indexes[axis].get_indexer(sites[axis]) for axis in axes])

    for seed in range(budget["networks"]):
        network, *others = np.split(np.random.default_rng(seed).permutation(land), [budget["sensors"]])
        sites = ppl.suggest(run, days, context=days.where(mask(network)), n=count)
        choices = {"none": network[:0], "suggest": cells(sites)}
        choices |= {"furthest": furthest(land, network, count), "evenly": evenly(land, network, count)}
        choices |= {f"random {index}": others[0][index * count :][:count] for index in range(3)}
        truth = data.test.where(~mask(network, *choices.values()))
        for method, added in choices.items():
            mean = run.predict(truth, context=readings[data.is_test].where(mask(network, added)))["mean"]
            rmse = float(np.sqrt(((mean - truth) ** 2).mean()))
            rows.append({"network": seed, "method": method.split()[0], "rmse": rmse})
    return rows


if __name__ == "__main__":
    on_each_set(__file__, __doc__, measure)
