"""Where a point lies: a column of numbers or of dates."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns import as_numbers
from ppl_models.data.dates import as_days, holds_dates
from ppl_models.data.settings import DataSettings


class Coordinate(BaseModel, frozen=True):
    """Dates count in days. `low` and `high` bound the training rows, in the user's units."""

    name: str
    is_date: bool = False
    centre: float = 0.0
    unit: float = 1.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, column: pd.Series, settings: DataSettings) -> Self:
        """With no scaling yet."""
        return cls(name=str(column.name), is_date=holds_dates(column, settings.date_format))

    def read(self, column: pd.Series, settings: DataSettings) -> np.ndarray:
        """In the user's units, and NaN where missing."""
        return as_days(column, settings.date_format) if self.is_date else as_numbers(column)

    def to_model(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.unit

    def to_user(self, values: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        own = values * self.unit + self.centre
        return pd.to_datetime(own, unit="D").round("ms") if self.is_date else own
