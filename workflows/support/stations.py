"""Networks of stations, which are cells of a gridded field with noise added, and kriging on them."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from support.weather import Weather, of_gaussian

CORRELATIONS = {"exponential": lambda r: np.exp(-r), "Matérn 3/2": lambda r: (1 + r) * np.exp(-r)}
_DRIFT_VARIANCE = 1e4  # in K², and in K² for each km², so that the prior says nothing of level or lapse rate


class Network(NamedTuple):
    """`places` has each station's latitude, longitude and elevation, and `values` are days × stations.

    The first `known` stations are trained on and are the context. The others are only ever scored.
    """

    data: Weather
    places: pd.DataFrame
    values: np.ndarray
    known: int

    @classmethod
    def of(cls, data: Weather, budget: dict[str, Any], seed: int) -> Self:
        rng, field = np.random.default_rng(seed), data.field
        (height,) = data.static.data_vars.values()
        height = height.rename(dict(zip(height.dims, field.dims[1:], strict=True))).reindex_like(field)
        cells = height.to_dataframe().reset_index()[[*field.dims[1:], height.name]].astype(float)
        values = field.to_numpy().reshape(len(field), -1)
        usable = np.flatnonzero(cells.notna().all(axis=1) & ~np.isnan(values).any(axis=0))
        chosen = rng.permutation(usable)[: budget["stations"] + budget["scored"]]
        noisy = rng.normal(values[:, chosen], budget["noise"])
        return cls(data, cells.iloc[chosen].reset_index(drop=True), noisy, budget["stations"])

    def table(self, *, is_test_day: bool, is_known: bool) -> pd.DataFrame:
        """A row for each station and day."""
        days = np.flatnonzero(self.data.is_test == is_test_day)
        stations = np.flatnonzero((np.arange(len(self.places)) < self.known) == is_known)
        rows = self.places.iloc[np.tile(stations, len(days))].reset_index(names="station")
        dates = np.repeat(self.data.field.time.to_numpy()[days], len(stations))
        return rows.assign(time=dates, **{str(self.data.field.name): self.values[days][:, stations].ravel()})

    def kriged(self, correlation: str) -> dict[str, float]:
        """With a level and a slope in elevation for each day, and a variogram fitted to all training days."""
        (north, east, height), known, is_test = self.places.to_numpy().T, self.known, self.data.is_test
        x = np.c_[north, east * np.cos(np.radians(north.mean()))]
        distance, drift = cdist(x, x), np.c_[np.ones(len(x)), height / 1000]
        values = self.values - self.values[:, :known].mean(axis=1, keepdims=True)
        scatter = values[~is_test, :known].T @ values[~is_test, :known] / np.sum(~is_test)

        def covariance(logs: np.ndarray) -> np.ndarray:
            sill, length, nugget = np.exp(logs)
            smooth = sill * CORRELATIONS[correlation](distance / length)
            return smooth + nugget * np.eye(len(x)) + _DRIFT_VARIANCE * drift @ drift.T

        def deviance(logs: np.ndarray) -> float:
            among = covariance(logs)[:known, :known]
            return np.linalg.slogdet(among)[1] + np.trace(np.linalg.solve(among, scatter))

        every = covariance(minimize(deviance, [1, 1, -1], method="Nelder-Mead").x)
        weights = np.linalg.solve(every[:known, :known], every[:known, known:])
        variance = np.diag(every)[known:] - np.sum(weights * every[:known, known:], axis=0)
        return of_gaussian(values[is_test, :known] @ weights - values[is_test, known:], np.sqrt(variance))
