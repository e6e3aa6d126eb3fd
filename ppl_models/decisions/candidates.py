"""A pool of candidates, and what a run believes about them."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ppl_models.data.query import Columns, Query
from ppl_models.runs.run import Run

_LEVEL = 0.9  # of the intervals in the result, as for `predict`
_MOST_STORED_DRAWS = 2000  # More would not change a choice.


@dataclass(frozen=True)
class Candidates:
    """The rows of a query. Arrays are candidates × outputs, in the user's units."""

    run: Run
    query: Query
    inference: str | None

    @property
    def scale(self) -> np.ndarray:
        """The size of each output, by which their sds are put together."""
        return np.broadcast_to(self.query.target.sd, self.mean.shape[1])

    @property
    def mean(self) -> np.ndarray:
        return self._columns["mean"].astype(float)

    @property
    def sd(self) -> np.ndarray:
        """Of the function if the model can tell that from the noise, and otherwise of an observation."""
        return self._columns["sd_function" if self.run.predictor.traits.splits_sd else "sd"].astype(float)

    def draws(self, rows: np.ndarray, count: int) -> np.ndarray:
        """At least `count` joint draws of the same at some rows, or all that a posterior has stored."""
        if stored := math.prod(self.run.diagnostics.function.shape[:2]):
            count = min(stored, max(count, _MOST_STORED_DRAWS))
        predict = self.run.predict_fn(self.inference, None, count, self.run.predictor.traits.splits_sd)
        with warnings.catch_warnings(action="ignore"):  # They were given with the predictions.
            columns = self.query.columns(predict, rows)
        return np.stack([columns[f"draw_{index}"] for index in range(count)])

    def table(self, rows: np.ndarray) -> pd.DataFrame:
        """What `predict` gives for some rows."""
        if self._defers_intervals:
            return self.query.table(
                self.query.columns(self.run.predict_fn(self.inference, _LEVEL), rows), rows
            )
        return self.query.table({name: values[rows] for name, values in self._columns.items()}, rows)

    @property
    def _defers_intervals(self) -> bool:
        """Quantiles take most of a prediction's time, so where rows stand alone only the chosen get them."""
        return not self.run.preprocessor.has_context

    @cached_property
    def _columns(self) -> Columns:
        return self.query.columns(
            self.run.predict_fn(self.inference, None if self._defers_intervals else _LEVEL)
        )
