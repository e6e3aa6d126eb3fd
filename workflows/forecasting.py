"""Frames in time: tomorrow's field beside persistence and an autoregression, and a day wholly under cloud.

No model is fitted to a test day. Each is given the days around the one that it predicts.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmarks.common import cached_rows, command_line, digest, save_summary
from support.weather import Weather, of_guess, of_run

from ppl_models.settings import section


def earlier(values: np.ndarray, lag: int) -> np.ndarray:
    return np.concatenate([np.full_like(values[:lag], np.nan), values[:-lag]])


def autoregression(data: Weather, order: int) -> np.ndarray:
    """Each cell's errors after least squares on its own last days and two harmonics of the year."""
    y = data.field.to_numpy().astype(float).reshape(len(data.field), -1)
    angles = 2 * np.pi * np.outer(data.field.time.dt.dayofyear, [1, 2]) / 365.25
    seasons, errors = np.c_[np.ones(len(y)), np.sin(angles), np.cos(angles)], np.full_like(y, np.nan)
    for cell, values in enumerate(y.T):
        x = np.column_stack([seasons, *(earlier(values, lag + 1) for lag in range(order))])
        if (usable := ~data.is_test & ~np.isnan(x).any(axis=1) & ~np.isnan(values)).sum() > x.shape[1]:
            errors[:, cell] = x @ np.linalg.lstsq(x[usable], values[usable])[0] - values
    return errors.reshape(data.field.shape)


def forecast(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    data, lags = Weather.of(name, budget), budget["lags"]
    run = data.fitted(section(budget, "settings") | {"model.lead": 1, "model.lags": lags}, out)
    values = data.field.to_numpy()
    return [
        {"method": "convcnp"} | of_run(run, data.test, data.field),
        {"method": "persistence"} | of_guess(earlier(values, 1) - values, data.is_test),
        {"method": "autoregression"} | of_guess(autoregression(data, lags + 1), data.is_test),
    ]


def cloud(name: str, budget: dict[str, Any], out: Path) -> list[dict[str, Any]]:
    """Every fourth test day is hidden, wholly or but for a few cells, and the days between are clear."""
    data, rows = Weather.of(name, budget), []
    truth = data.test[2::4]
    for lags, lead in ((0, 0), (budget["lags"], 0), (budget["lags"], -1)):
        run = data.fitted(section(budget, "settings") | {"model.lags": lags, "model.lead": lead}, out)
        for share in (0, 0.01):
            context = data.field.where(~data.field.time.isin(truth.time), data.seen(share))
            context = context if lags else context.sel(time=truth.time)
            rows.append(
                {"method": f"convcnp, {lags} lags, lead {lead}", "seen": share} | of_run(run, truth, context)
            )
    return rows


def main() -> None:
    budget, out = command_line(__file__, __doc__, optional=("settings.", "data."))
    parts = []
    for job in (forecast, cloud):
        for name in budget[job.__name__]:
            identity = digest([section(budget, f"data.{name}"), section(budget, "settings"), budget["lags"]])
            path, labels = (
                out / "jobs" / f"{job.__name__}_{name}-{identity}.nc",
                {"job": job.__name__, "set": name},
            )
            parts.append(cached_rows(path, job, (name, budget, out), True, **labels, budget=budget["budget"]))
            print(parts[-1].drop(columns="machine").round(3).to_string(index=False), flush=True)
    save_summary(pd.concat(parts, ignore_index=True), out / "forecasting.csv")


if __name__ == "__main__":
    main()
