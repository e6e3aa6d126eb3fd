"""Generated data sets, so that examples, tests and benchmarks need no download."""

from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from ppl_models.errors import InputError, listing


def gap(rows: int = 120, *, seed: int = 0) -> pd.DataFrame:
    """A smooth `response` to a `dose`, measured with noise of sd 0.15 at low and at high doses only."""
    rng = np.random.default_rng(seed)
    dose = np.sort(rng.uniform(0, 3, rows) + 7 * (np.arange(rows) % 2))
    response = 2 + np.sin(0.9 * dose) + 0.15 * dose + rng.normal(0, 0.15, rows)
    return pd.DataFrame({"dose": dose, "response": response})


def reactions(rows: int = 90, *, seed: int = 0) -> pd.DataFrame:
    """The `purity` of a product, in percent, with noise of sd 1.5.

    It peaks at a `temperature` near 65, levels off with the `minutes`, and depends on the `catalyst`. The
    `humidity` follows the temperature, and has no effect of its own.
    """
    rng = np.random.default_rng(seed)
    temperature, minutes = rng.integers(20, 91, rows), rng.integers(5, 121, rows)
    catalyst, humidity = rng.integers(3, size=rows), 80 - 0.5 * temperature + rng.normal(0, 5, rows)
    purity = 35 + 30 * np.exp(-(((temperature - 65) / 25) ** 2)) + 18 * (1 - np.exp(-minutes / 30))
    purity = rng.normal(purity + np.array([0, 6, -3])[catalyst], 1.5)
    inputs = {"temperature": temperature, "minutes": minutes, "humidity": humidity.round(1)}
    inputs["catalyst"] = np.array(["nickel", "palladium", "copper"])[catalyst]
    return pd.DataFrame(inputs | {"purity": purity.round(1)})


def two_clusters(rows: int = 100, *, seed: int = 0) -> pd.DataFrame:
    """Inputs `x1` and `x2` in tight clusters at (1, 1) and (−1, −1), as in Foong (2022), Figure 3.6.

    The target `y` is a random wide ReLU network with σ_w = 4 and σ_b = 1, plus noise of sd 0.1.
    """
    rng = np.random.default_rng(seed)
    x = np.where(np.arange(rows) < rows // 2, 1.0, -1.0)[:, None] + rng.normal(0, 0.1, (rows, 2))
    width = 5000
    hidden = np.maximum(x @ rng.normal(0, 4 / np.sqrt(2), (2, width)) + rng.normal(size=width), 0)
    f = hidden @ rng.normal(0, 4 / np.sqrt(width), width) + rng.normal()
    return pd.DataFrame({"x1": x[:, 0], "x2": x[:, 1], "y": f + rng.normal(0, 0.1, rows)})


def visits(patients: int = 200, *, seed: int = 0) -> pd.DataFrame:
    """Series: each `patient` has a `marker` that drifts and swings, measured on 5 to 40 irregular days."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), rng.integers(5, 41, patients))
    day = rng.integers(0, 365, len(patient))
    level, drift, swing, phase = rng.normal(size=(4, patients))[:, patient]
    curve = 40 + 5 * level + 3 * drift * day / 365 + (3 + swing) * np.sin(day / 20 + 3 * phase)
    frame = pd.DataFrame({"patient": patient + 1, "day": day, "marker": rng.normal(curve, 0.6).round(2)})
    return frame.sort_values(["patient", "day"], ignore_index=True)


def weather(days: int = 120, *, seed: int = 0) -> xr.Dataset:
    """Fields: daily `temperature` and `rain` over the `elevation` of an island, with a third under cloud."""
    rng, shape = np.random.default_rng(seed), (24, 32)

    def smooth(rng: np.random.Generator, count: int, width: float) -> np.ndarray:
        values = scipy.ndimage.gaussian_filter(
            rng.normal(size=(count, 64, 64)), (0, width, width), mode="wrap"
        )
        return values[:, : shape[0], : shape[1]] / values.std()

    north, east = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    height = 1000 * (1 - north**2 - east**2) + 250 * smooth(np.random.default_rng(0), 1, 2)[0] + 200
    height, front = np.where(height > 0, height, np.nan), smooth(rng, days, 4)
    daily = 18 - 0.006 * height + rng.normal(0, 2, (days, 1, 1))
    temperature = daily - 1.5 * front + 0.5 * smooth(rng, days, 2)
    rain = 4 * np.maximum(front + 0.4 * smooth(rng, days, 1.5) + height / 2000 - 0.7, 0) ** 1.5
    grid, is_clear = ("time", "latitude", "longitude"), smooth(rng, days, 2) < 0.43
    variables = {
        "elevation": (grid[1:], height.round(), {"units": "m"}),
        "temperature": (grid, np.where(is_clear, temperature.round(2), np.nan), {"units": "degC"}),
        "rain": (grid, np.where(is_clear, rain.round(1), np.nan), {"units": "mm"}),
    }
    axes = [pd.date_range("2020-01-01", periods=days), 40 + np.arange(shape[0]) / 4, np.arange(shape[1]) / 4]
    return xr.Dataset(variables, dict(zip(grid, axes, strict=True)))


def fronts(days: int = 120, *, seed: int = 0) -> xr.Dataset:
    """Fields in time: daily `temperature` over hills of some `elevation`, as fronts drift to the east."""
    rng, (rows, columns) = np.random.default_rng(seed), (24, 32)
    hills = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(rows, columns)), 1.5)
    height = 250 * (hills - hills.min()) / hills.std()
    air = scipy.ndimage.gaussian_filter(rng.normal(size=(days, 64, 128)), (2, 4, 4), mode="wrap")
    air = np.array(
        [np.roll(one, 3 * day, axis=1)[:rows, :columns] for day, one in enumerate(air / air.std())]
    )
    # The air cools with height, and the more so on a cold day.
    temperature = rng.normal(18 + 3 * air - height * (0.006 - 0.001 * air), 0.1)
    grid = ("time", "latitude", "longitude")
    variables = {
        "elevation": (grid[1:], height.round(), {"units": "m"}),
        "temperature": (grid, temperature.round(2), {"units": "degC"}),
    }
    axes = [pd.date_range("2020-01-01", periods=days), 40 + np.arange(rows) / 4, np.arange(columns) / 4]
    return xr.Dataset(variables, dict(zip(grid, axes, strict=True)))


def hills(*, seed: int = 0) -> xr.Dataset:
    """A map: the `elevation` under `fronts` and `stations`, which is the same for every seed."""
    return fronts(1, seed=seed)[["elevation"]]


def stations(count: int = 60, *, seed: int = 0) -> pd.DataFrame:
    """Stations: one network's daily readings of the `fronts`, with noise of sd 0.2, and one in 20 missing."""
    field, places = fronts(seed=seed), np.random.default_rng(0).random((2, count))
    ends = {name: (field[name].min().item(), field[name].max().item()) for name in ("latitude", "longitude")}
    at = {
        name: ("station", np.interp(u, (0, 1), ends[name]).round(3))
        for name, u in zip(ends, places, strict=True)
    }
    rows = field.interp(at).to_dataframe(["time", "station"]).reset_index().rename(columns={"time": "date"})
    rng = np.random.default_rng([seed, 1])
    rows = rows.assign(
        station=[f"S{number + 1:02d}" for number in rows.station],
        elevation=rows.elevation.round(),
        temperature=rng.normal(rows.temperature, 0.2).round(1),
    )
    columns = ["station", "date", "latitude", "longitude", "elevation", "temperature"]
    return rows.loc[rng.random(len(rows)) > 0.05, columns].reset_index(drop=True)


def example(name: str = "gap", *, seed: int = 0) -> Any:
    """Generate an example data set.

    Args:
        name: The table `gap`, `reactions` or `two-clusters`, the series `visits`, the fields `weather` or
            `fronts`, or `stations` and the map `hills` that they stand on.
        seed: Another seed gives other data of the same kind, as for a test set.

    Returns:
        A DataFrame whose last column is the target, or for fields an xarray Dataset.

    Raises:
        InputError: If there is no example of that name.
    """
    makers: dict[str, Any] = {
        "gap": gap,
        "reactions": reactions,
        "two-clusters": two_clusters,
        "visits": visits,
    }
    makers |= {"weather": weather, "fronts": fronts, "hills": hills, "stations": stations}
    if name not in makers:
        raise InputError(f"There is no example called {name!r}. Choose from {listing(makers)}.")
    return makers[name](seed=seed)
