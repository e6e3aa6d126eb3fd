"""Forecasts of one long series with no flag, beside a periodic Gaussian process that is told the periods.

That has a periodic kernel for each, an Ornstein–Uhlenbeck process and noise, and sees the latest `gp_rows`.
"""

import warnings
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from common import command_line, public_file, write
from gaussian_processes import figures, fitted, predicted
from scipy.signal import lfilter

import ppl_models as ppl


def series(name: str) -> tuple[pd.DataFrame, int, tuple[float, ...]]:
    """The rows, how many at the end are forecast, and the true periods in days."""
    step, noise = np.arange(2200), np.random.default_rng(1).normal(size=2200)
    days, weather = pd.date_range("2015-01-01", periods=len(step)), lfilter([1], [1, -0.7], noise)
    if name == "yearly":
        return (
            pd.DataFrame({"time": days, "y": 12 + 8 * np.sin(2 * np.pi * step / 365.25) + 1.2 * weather}),
            365,
            (365.25,),
        )
    if name == "walk":
        return pd.DataFrame({"time": days, "y": noise.cumsum()}), 365, ()
    if name == "hourly":
        y = 4 * np.exp(np.sin(2 * np.pi * step / 24)) * (1 - 0.5 * (step // 24 % 7 > 4)) + 0.5 * weather
        return (
            pd.DataFrame({"time": pd.date_range("2015-01-05", periods=len(step), freq="h"), "y": y}),
            336,
            (1, 7),
        )
    if name == "madrid":
        with xr.open_dataset(public_file("climate/eobs_iberia_050deg_1991_2010.nc")) as fields:
            cell = fields.tx.sel(latitude=40.4, longitude=-3.7, method="nearest")
            return pd.DataFrame({"time": cell.time, "y": cell}).dropna(), 365, (365.25,)
    rows = pd.read_csv(
        public_file("messy/AirQualityUCI.csv"), sep=";", decimal=",", na_values=["-200", "-200,0"]
    )
    time = pd.to_datetime(rows.Date + rows.Time, format="%d/%m/%Y%H.%M.%S")
    return pd.DataFrame({"time": time, "y": rows["CO(GT)"]}).dropna(), 336, (1, 7)


def kernel(periods: tuple[float, ...], logs: Any, x: Any) -> Any:
    noise, wander, length, *others = jnp.exp(logs)
    gap = x - x.T
    cycles = zip(periods, others[::2], others[1::2], strict=True)
    waves = sum(
        size**2 * jnp.exp(-2 * (jnp.sin(jnp.pi * gap / period) / width) ** 2)
        for period, size, width in cycles
    )
    return 1 + waves + wander**2 * jnp.exp(-jnp.abs(gap) / length) + noise**2 * jnp.eye(len(x))


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore")
    rows = []
    for name in budget["sets"]:
        frame, ahead, periods = series(name)
        past, future, recent = frame[:-ahead], frame[-ahead:], frame[-ahead - budget["gp_rows"] :]
        x = ((recent.time - recent.time.iloc[0]) / pd.Timedelta(days=1)).to_numpy()[:, None]
        centre, scale, periodic = recent.y[:-ahead].mean(), recent.y[:-ahead].std(), partial(kernel, periods)
        y, start = (
            ((recent.y[:-ahead] - centre) / scale).to_numpy(float),
            [0.1, 0.5, 10 * x[1, 0], *[0.7, 0.7] * len(periods)],
        )
        mean, sd = predicted(
            periodic, fitted(periodic, x[None, :-ahead], y[None], [np.log(start)], 1000), x, y
        )
        gp = figures(future.y.to_numpy(), centre + scale * mean, scale * sd)
        rows.append(
            {"set": name, "method": "periodic GP"}
            | gp
            | {"first_sd": scale * sd[0], "last_sd": scale * sd[-1]}
        )

        run = ppl.fit(past, "y", coords="time", settings={"train.steps": budget["steps"]})
        score, found = run.score(future, context=past), run.predict(future, context=past)
        row = {"set": name, "method": "convcnp"} | {key: score[key] for key in gp}
        row |= {"first_sd": found.sd.iloc[0], "last_sd": found.sd.iloc[-1], "seconds": run.record.seconds}
        row |= {"periods": " ".join(f"{period:.5g}" for period in run.check().facts["periods"])}
        rows.append(row | {"converged": run.check().converged})
        write(rows, out / "seasons.csv", budget)


if __name__ == "__main__":
    main()
