"""Columns of dates, which count in days since 1970. A spelling with two meanings is refused."""

import numpy as np
import pandas as pd

from ppl_models.data.columns import as_text, first_fault, some_cells
from ppl_models.errors import InputError

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")

_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]\d{4}"
_DATE_LIKE = (
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d$|[12]\d{3}-[01]\d$"
    rf"|(?:\w+, )?(?:\d\d?(?:st|nd|rd|th)?[ -]?{_MONTH}[ ,-]*\d\d"
    rf"|{_MONTH}\.? (?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}})"
)


def holds_dates(column: pd.Series, date_format: str | None) -> bool:
    """Whether a column is meant to be dates, even if some of its cells do not parse."""
    if pd.api.types.is_datetime64_any_dtype(column):
        return True
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_timedelta64_dtype(column):
        return False
    text = as_text(some_cells(column)).dropna()
    dated = text.str.lower().str.match(_DATE_LIKE)
    if date_format:
        dated |= _parsed(text, date_format).notna()
    return bool(len(text) and dated.mean() >= 0.5)


def as_days(column: pd.Series, date_format: str | None) -> np.ndarray:
    """NaN where missing."""
    cells = column if pd.api.types.is_datetime64_any_dtype(column) else as_text(column)
    dates = _parsed(cells, date_format or "ISO8601")
    if date_format and dates.isna().all():  # Another file may be in ISO 8601.
        dates = _parsed(cells, "ISO8601")
    days, years = _days(dates), dates.dt.year.to_numpy(float, na_value=np.nan).copy()
    if not date_format and (left := np.isnan(days) & cells.notna().to_numpy()).any():
        dates = _in_other_spellings(cells[left])
        days[left], years[left] = _days(dates), dates.dt.year
    if (remote := (years < 1678) | (years > 2261)).any():
        raise InputError(
            f"In {column.name!r}, {first_fault(column, remote)}, outside the years 1678 to 2261. "
            "Correct it or leave it empty, or count time in numbers."
        )
    if (stray := np.isnan(days) & cells.notna().to_numpy()).any():
        raise InputError(
            f"Column {column.name!r} should hold dates, but {first_fault(column, stray)}. Write them as "
            f"{date_format or '2024-01-31'}, or say how they are written, "
            "as in --set data.date_format=%d/%m/%y. A word for a missing one goes in data.na_values."
        )
    return days


def _in_other_spellings(text: pd.Series) -> pd.Series:
    """With a whole year, and either a month's name or a day past the twelfth to show the order."""
    first, mark, second = (own for _, own in text.str.extract(_YEAR_LAST).items())
    first, second = (pd.to_numeric(own).to_numpy(float, na_value=np.nan) for own in (first, second))
    day_first, month_first = (first > 12) | (mark == ".").fillna(False).to_numpy(bool), second > 12
    if day_first.any() == month_first.any() and (doubtful := np.abs(first - second) > 0).any():
        raise InputError(
            f"Column {text.name!r} may give the day or the month first: {first_fault(text, doubtful)}. "
            "Say which, with --set data.date_format=%d/%m/%Y or %m/%d/%Y."
        )
    is_named = text.str.lower().str.contains(rf"{_MONTH}.*\d{{4}}").to_numpy(bool)
    whole = text.where(is_named | ~np.isnan(first))
    return pd.to_datetime(whole, format="mixed", dayfirst=bool(day_first.any()), errors="coerce", utc=True)


def _parsed(cells: pd.Series, date_format: str) -> pd.Series:
    try:
        return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(
            f"data.date_format cannot be {date_format!r}: {error}. Write it as %d/%m/%Y."
        ) from None


def _days(dates: pd.Series) -> np.ndarray:
    return ((dates - EPOCH) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan).copy()
