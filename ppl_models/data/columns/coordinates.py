"""Where a point lies: a column of numbers or of dates."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.dates import TIME_OF_DAY, ZONED, as_days, holds_dates, time_scale
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_quantities, require_unit
from ppl_models.data.settings import DataSettings


class Coordinate(BaseModel, frozen=True):
    """Dates count in days. `low` and `high` bound the training rows, in the user's units.

    `scale` is the dates' `time_scale` or the unit typed beside the numbers, if that is known.
    """

    name: str
    is_date: bool = False
    scale: str | None = None
    centre: float = 0.0
    unit: float = 1.0
    low: float = 0.0
    high: float = 0.0

    @classmethod
    def of(cls, column: pd.Series, settings: DataSettings) -> Self:
        """The coordinate that a column holds, with no scaling yet."""
        is_date = holds_dates(column, settings.date_format)
        scale = time_scale(column) if is_date else as_quantities(column)[1]
        return cls(name=str(column.name), is_date=is_date, scale=scale)

    def read(self, column: pd.Series, settings: DataSettings) -> np.ndarray:
        """A column's values in the user's units, with NaN where missing."""
        if self.is_date:
            return as_days(column, settings.date_format, self.scale)
        values, unit = as_quantities(column)
        if self.scale is not None:
            require_unit(self.name, unit, self.scale)
        known = (self.low, self.high) if self.low < self.high else ()
        refuse_codes(values, f"Column {self.name!r}", settings.real_values, known)
        return values

    def to_model(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.unit

    def to_user(self, values: np.ndarray) -> np.ndarray | pd.DatetimeIndex:
        numbers = values * self.unit + self.centre
        if not self.is_date or self.scale == TIME_OF_DAY:
            return numbers
        return pd.to_datetime(numbers, unit="D", utc=self.scale == ZONED).round("ms")
