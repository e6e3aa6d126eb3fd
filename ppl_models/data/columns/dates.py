"""Columns of dates, which count in days since 1970, and of times of day. A spelling in doubt is refused."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype, is_timedelta64_dtype

from ppl_models.data.columns.cells import MODEL_CALENDARS, as_text, calendar_of, first_fault, some_cells
from ppl_models.data.columns.numbers import as_numbers, plain_numbers
from ppl_models.errors import InputError

EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")
CLOCK = r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AaPp][Mm])?"

ZONED, TIME_OF_DAY = "dates with a time zone", "times of day"
_STANDARD = "dates of the standard calendar"
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_YEAR_LAST = r"^(\d\d?)([-/.])(\d\d?)[-/.]\d{4}"
_MONTH_YEAR = rf"({_MONTH})[- '/]{{0,2}}(\d\d)"
_DOTTED_CLOCK = r"^([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)$"
_ZONE = r"\d:\d\d.*(?:z|[+-]\d\d:?(?:\d\d)?|utc|gmt)$"
# Spellings of a period, and how to write the day on which it starts.
_PERIODS = {
    r"^(\d{4})[- /]?q([1-4])$": lambda found: f"{found[1]}-{3 * int(found[2]) - 2:02}-01",
    r"^q([1-4])[- /]?(\d{4})$": lambda found: f"{found[2]}-{3 * int(found[1]) - 2:02}-01",
    r"^q([1-4])[- /']([0-4]\d)$": lambda found: f"20{found[2]}-{3 * int(found[1]) - 2:02}-01",
    r"^([12]\d{7})(\d\d|\d{4}|\d{6})$": lambda found: f"{found[1]}T{found[2]:0<6}",
    rf"^({_MONTH})/?(\d{{4}})$": r"\1 \2",
    r"^(\d{4})[- ]?w([0-5]\d)$": lambda found: _monday(int(found[1]), int(found[2])),
    r"^([12]\d{3})[m/]?(0[1-9]|1[0-2])$": r"\1-\2-01",
    r"^(0?[1-9]|1[0-2])[-/]([12]\d{3})$": lambda found: f"{found[2]}-{int(found[1]):02}-01",
}
_DATE_LIKE = (
    r"[12]\d{7}[t ]\d\d"
    r"|\d{4}[-/.]\d\d?[-/.]\d|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d$"
    r"|[12]\d{3}[-/m][01]\d$|[01]?\d[-/][12]\d{3}$|\d{4}[- /]?(?:q[1-4]|w\d\d)$|q[1-4][- /]?\d{4}$"
    rf"|q[1-4][- /'][0-4]\d$|{_MONTH}/?\d{{4}}$"
    rf"|(?:\w+, )?(?:\d\d?(?:st|nd|rd|th)?[ /-]?{_MONTH}[ ,/-]*\d\d|\d{{4}}[- ]{_MONTH}\b"
    rf"|{_MONTH}\.?[ -](?:\d\d?(?:st|nd|rd|th)?,? )?\d{{4}})|{_MONTH_YEAR}$|{CLOCK}$"
)


def holds_dates(column: pd.Series, date_format: str | None) -> bool:
    """Whether a column is meant to be dates or times, even if some of its cells do not parse."""
    if is_datetime64_any_dtype(column):
        return True
    if is_timedelta64_dtype(column) or calendar_of(column) in MODEL_CALENDARS:
        return False
    if (numbers := plain_numbers(column := some_cells(column))) is not None:
        if _are_packed(numbers):
            return True
        if not date_format or is_numeric_dtype(column):
            return False
    text = as_text(column).dropna()
    dated = text.str.lower().str.match(_DATE_LIKE) & (not _are_ratios(text))
    if date_format:
        dated |= _parsed(text, date_format).notna()
    return bool(len(text) and dated.mean() >= 0.5)


def time_scale(column: pd.Series) -> str | None:
    """What a column of dates counts from, in words: its calendar, or a time zone. None if it is empty."""
    if is_datetime64_any_dtype(column):
        return None if column.isna().all() else ZONED if column.dt.tz else _STANDARD
    if not len(text := (given := as_text(column).dropna()).str.lower()):
        return None
    if calendar := calendar_of(column):
        return f"dates of the {calendar} calendar"
    if (zoned := text.str.contains(_ZONE).to_numpy(bool)).any() and not zoned.all():
        raise InputError(
            f"Column {column.name!r} has times with a time zone, but {first_fault(given, ~zoned)} "
            "without one. Give each its zone, as in 2024-01-31T12:00+01:00, or none."
        )
    return ZONED if zoned.any() else TIME_OF_DAY if _are_clocks(text) else _STANDARD


def as_days(column: pd.Series, date_format: str | None, trained: str | None = None) -> np.ndarray:
    """Days since 1970, or NaN. `trained` is the column's `time_scale` in training, if that is known."""
    if trained == TIME_OF_DAY:
        is_in_days = is_numeric_dtype(column) or is_timedelta64_dtype(column)
        return as_numbers(column) if is_in_days else _hours(as_text(column)) / 24
    _require_scale(column, scale := time_scale(column), trained)
    if scale == TIME_OF_DAY and not date_format:
        return _hours(as_text(column)) / 24
    cells = column
    if not is_datetime64_any_dtype(column):
        cells = as_text(column).str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    dates = _parsed(cells, date_format) if date_format else None
    if dates is None or dates.isna().all():  # Another file may spell its dates otherwise.
        dates = _in_any_spelling(cells)
    if (remote := ((dates.dt.year < 1678) | (dates.dt.year > 2261)).to_numpy(bool)).any():
        raise InputError(
            f"In {column.name!r}, {first_fault(column, remote)}, outside the years 1678 to 2261. "
            "Correct it or leave it empty, or count time in numbers."
        )
    if (stray := (dates.isna() & cells.notna()).to_numpy(bool)).any():
        raise InputError(
            f"Column {column.name!r} should hold dates, but {first_fault(column, stray)}. Write them as "
            f"{date_format or '2024-01-31'}, or say how they are written, "
            "as in --set data.date_format=%d/%m/%y. A word for a missing one goes in data.na_values."
        )
    return ((dates - EPOCH) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan).copy()


def from_days(days: np.ndarray, scale: str | None) -> np.ndarray:
    """The inverse of `as_days`, in UTC. Times of day and the dates of other calendars stay as days."""
    if scale not in (_STANDARD, ZONED):
        return days
    return pd.to_datetime(days, unit="D").round("s").to_numpy()


def _require_scale(column: pd.Series, scale: str | None, trained: str | None) -> None:
    """A date means the same in every calendar that has it, unless the calendar has days that ours lacks."""
    special = (ZONED, TIME_OF_DAY, *(f"dates of the {name} calendar" for name in MODEL_CALENDARS))
    if scale and trained and scale != trained and (scale in special or trained in special):
        remedy = "Give both a time zone, as in 2024-01-31T12:00+01:00, or neither"
        remedy = remedy if ZONED in (scale, trained) else "Convert them"
        raise InputError(f"Column {column.name!r} has {scale}, and in training it had {trained}. {remedy}.")


def _are_packed(numbers: np.ndarray) -> bool:
    """Whether numbers are months such as 200101, days such as 20010115 or times, and too many for chance."""
    if not len(numbers := numbers[~np.isnan(numbers)]) or not 190001 <= numbers.min() < 2.11e13:
        return False
    text = pd.Series([f"{number:.15g}" for number in np.unique(numbers)])
    if (digits := len(text[0])) % 2 or not text.str.fullmatch(rf"\d{{{digits}}}").all():
        return False
    dates = _parsed(text, "%Y%m%d%H%M%S"[: digits - 2])
    is_varied = len(text) >= 3 if digits > 6 else dates.dt.year.nunique() > 1 and dates.dt.month.nunique() > 3
    return bool(is_varied and dates.dt.year.between(1800, 2100).all())


def _are_ratios(text: pd.Series) -> bool:
    """Whether cells are dilutions such as 1:20 or mixtures such as 70:30, and so no times of day."""
    if not len(text) or not text.str.fullmatch(r"[1-9]\d?:[1-9]\d{0,3}").all():
        return False
    parts = np.array([cell.split(":") for cell in text.unique()], int)
    return len(parts) > 1 and bool((parts[:, 0] == 1).all() or (parts.sum(axis=1) == 100).all())


def _are_clocks(text: pd.Series) -> bool:
    """Whether cells are times of day. With dots, one must be no date: 18.00.00, but not 18.01.02."""
    dotted = text.str.match(_DOTTED_CLOCK).all() and text.str.contains(r"^0?0\.|\.00\.").any()
    return bool(dotted or text.str.fullmatch(CLOCK).mean() >= 0.5)


def _hours(cells: pd.Series) -> np.ndarray:
    parts = cells.str.replace(_DOTTED_CLOCK, r"\1:\2:\3", regex=True).str.extract(f"^{CLOCK}$")
    hours, minutes, seconds = (_floats(parts[place]) for place in range(3))
    stray = np.isnan(hours) & cells.notna().to_numpy()
    stray |= np.isnan(seconds) & (hours > 24) & (~np.isnan(seconds)).any()  # minutes and seconds
    if stray.any():
        raise InputError(
            f"Column {cells.name!r} should hold times, but {first_fault(cells, stray)}. Write them as 18:30 "
            "or 18:30:00. A word for a missing one goes in data.na_values."
        )
    half = parts[3].str.lower().fillna("").to_numpy()
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    return hours + minutes / 60 + np.nan_to_num(seconds) / 3600


def _floats(digits: pd.Series) -> np.ndarray:
    return pd.to_numeric(digits).to_numpy(float, na_value=np.nan)


def _in_any_spelling(cells: pd.Series) -> pd.Series:
    """Read each cell as ISO 8601, or else as a period such as 2019Q1, or else by `_in_words`."""
    dates = _parsed(cells, "ISO8601")
    if not (left := (dates.isna() & cells.notna()).to_numpy(bool)).any():
        return dates
    codes, text = pd.factorize(cells[left].str.lower())
    for pattern, start in _PERIODS.items():
        text = text.str.replace(re.compile(pattern), start, regex=True)
    spelled = pd.Series(text[codes], cells.index[left], name=cells.name)
    others = _parsed(spelled, "ISO8601")
    if (rest := others.isna().to_numpy()).any():
        others = _filled_in(others, rest, _in_words(spelled[rest]))
    return _filled_in(dates, left, others)


def _filled_in(dates: pd.Series, places: np.ndarray, others: pd.Series) -> pd.Series:
    dates = dates.dt.as_unit("us").copy()
    dates.iloc[np.flatnonzero(places)] = others.dt.as_unit("us").array
    return dates


def _in_words(text: pd.Series) -> pd.Series:
    """Read dates that name their month, or that end in a year and show whether the day comes first."""
    first, mark, second = (part for _, part in text.str.extract(_YEAR_LAST).items())
    first, second = _floats(first), _floats(second)
    day_first, month_first = (first > 12) | (mark == ".").fillna(False).to_numpy(bool), second > 12
    if day_first.any() == month_first.any() and (doubtful := np.abs(first - second) > 0).any():
        raise InputError(
            f"Column {text.name!r} may give the day or the month first: {first_fault(text, doubtful)}. "
            "Say which, with --set data.date_format=%d/%m/%Y or %m/%d/%Y."
        )
    text = _with_centuries(text)
    is_named = text.str.contains(rf"{_MONTH}.*\d{{4}}|^\d{{4}}.{_MONTH}").to_numpy(bool)
    whole = text.where(is_named | ~np.isnan(first))
    return pd.to_datetime(whole, format="mixed", dayfirst=bool(day_first.any()), errors="coerce", utc=True)


def _with_centuries(text: pd.Series) -> pd.Series:
    """Jan-19 and 15-Jan-19, as spreadsheets write them, are of the years 1950 to 2049."""
    day, month, year = (part for _, part in text.str.extract(rf"^(\d\d?[- /]?)?{_MONTH_YEAR}$").items())
    if not (found := year.notna().to_numpy()).any():
        return text
    years = year[found].astype(int)
    months = _parsed(month[found].str[:3], "%b").dt.month
    if_days, if_years = 100 * months + years, 100 * ((years + 50) % 100) + months
    has_days = day.isna().all() and years.between(1, 31).all() and years.nunique() > 6
    are_days = has_days and if_days.is_monotonic_increasing and not if_years.is_monotonic_increasing
    if are_days or {49, 50} <= {*years}:
        raise InputError(
            f"In {text.name!r}, {first_fault(text, found)}, which leaves the year in doubt. Write the years "
            "in full, or say what the digits are, as in --set data.date_format=%b-%d."
        )
    century = np.where(year.fillna("0") < "50", "20", "19")
    return text.mask(found, day.fillna("1").str.rstrip("- /") + " " + month + " " + century + year)


def _monday(year: int, week: int) -> str:
    fourth = pd.Timestamp(year, 1, 4)
    return f"{fourth + pd.Timedelta(days=7 * (week - 1) - fourth.weekday()):%Y-%m-%d}"


def _parsed(cells: pd.Series, date_format: str) -> pd.Series:
    try:
        return pd.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(
            f"data.date_format cannot be {date_format!r}: {error}. Write it as %d/%m/%Y."
        ) from None
