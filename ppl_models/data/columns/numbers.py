"""Columns of numbers, perhaps with a unit typed beside them. A column that is in doubt is refused."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_timedelta64_dtype

from ppl_models.data.columns.cells import (
    MODEL_CALENDARS,
    as_arrow,
    as_text,
    calendar_of,
    first_fault,
    is_missing,
    some_cells,
)
from ppl_models.data.columns.images import holds_images
from ppl_models.data.columns.units import are_comparable, is_unit, same_units
from ppl_models.errors import InputError, listing

CURRENCY = "[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|INR"
UNIT = (
    r"(?:deg(?:rees)? [CFK]|[%‰°º℃$€£¥µμΩÅa-zA-Z][°µμΩa-zA-Z]{0,9})"
    r"(?:[/·*][°µμa-zA-Z]{1,7}[23²³]?|[²³]|\^-?\d|m[23]| [a-zA-Z]{1,3}-\d){0,2}"
)

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = rf"^(?P<sign>[-+]?)(?P<currency>{CURRENCY}|)\s?(?P<number>-?{_NUMBER})\s?(?P<unit>{UNIT})?$"
# Digits with separators, a currency sign or a spaced unit: "1,5", "$3", "12%", "4 kg", a date or a time.
_NUMBER_LIKE = (
    r"[-+−(<>~']?\s*[$€£¥]?\s*[-−]?\d[\d\s.,'’/:T]*(?:-\d+-\d[\d\s.:TZ+]*)?(?:[$€£¥%)-]|\s\w{1,3})?"
)
# A decimal, perhaps with a unit. Several different ones are hardly labels, whatever stands beside them.
_MEASUREMENT = r"[-+−<>]?\d*[.,]\d+\s?[^\d\s.,]{0,6}"
_STARTS_AS_NUMBER = re.compile(
    rf"\s*[-+−(<>~]?(?:{CURRENCY})?\s?[-−]?[.,]?\d(?![\d.,]*\)?\.?\s+\w+\s+\w+\s+\w)"
)
_LAST_IN_LABELS = 12  # the greatest number in labels such as the class 5a and the well 12H


def is_number(cell: str) -> bool:
    """Whether a cell starts as a number or a date does, and is no sentence."""
    return bool(_STARTS_AS_NUMBER.match(cell))


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Floats, NaN where missing, if every cell is a bare number. Durations count in days."""
    if is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if is_numeric_dtype(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        return as_arrow(column).cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None


def parsed(column: pd.Series) -> np.ndarray:
    """Floats, whatever their units, with NaN for all else."""
    return _quantities(column)[0] if (numbers := plain_numbers(column)) is None else numbers


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant to be numeric, even if some or all of its cells do not parse."""
    if isinstance(column.dtype, pd.CategoricalDtype) or is_bool_dtype(column):
        return False
    if plain_numbers(column := some_cells(column)) is not None or calendar_of(column) in MODEL_CALENDARS:
        return True
    text = as_text(column).dropna()
    numbers, units = _quantities(text)
    is_quantity = ~np.isnan(numbers) & ((units == "") | _are_units(numbers, units))
    numeric = is_quantity | text.str.fullmatch(_NUMBER_LIKE)
    mostly_distinct_numbers = text[numeric].nunique() > max(10, text[~numeric].nunique())
    has_measurements = text[text.str.fullmatch(_MEASUREMENT)].nunique() > 2
    return bool(numeric.mean() >= 0.5) or mostly_distinct_numbers or has_measurements


def as_numbers(column: pd.Series) -> np.ndarray:
    """Floats, NaN where missing. Text, infinities and a mixture of units are refused."""
    return as_quantities(column)[0]


def as_quantities(column: pd.Series) -> tuple[np.ndarray, str]:
    """The result of `as_numbers`, and the one unit that is typed beside the numbers, or the empty string."""
    unit = ""
    if (calendar := calendar_of(column)) in MODEL_CALENDARS:
        import cftime

        days = cftime.date2num(column.to_numpy(), "days since 1970-01-01", calendar)
        return np.asarray(days, float), f"days of the {calendar} calendar"
    if (numbers := plain_numbers(column)) is None:
        numbers, units = _quantities(column)
        if (stray := np.isnan(numbers) & ~is_missing(column)).any():
            raise InputError(
                f"Column {column.name!r} should hold numbers, but {first_fault(column, stray)}. "
                + _remedy(str(column.iloc[stray.argmax()]))
            )
        unit = _one_unit(column, units, ~np.isnan(numbers) & ((numbers != 0) | (units != "")))
    if (infinite := np.abs(numbers) > 1e150).any():  # A variance of larger numbers could overflow.
        raise InputError(
            f"Column {column.name!r} has an infinite or overflowing value: {first_fault(column, infinite)}. "
            "Replace it with a finite number, or leave it empty."
        )
    return numbers, unit


def require_unit(name: str, unit: str, trained: str) -> None:
    """Refuse a unit other than that of training, which the column's name may give. Bare numbers pass."""
    is_in_name = unit.lower() in re.split(r"[\s_()\[\]]", name.lower())
    if unit and not (same_units(unit, trained) if trained else is_in_name):
        before = f"was in {trained!r}" if trained else "had no unit"
        raise InputError(
            f"Column {name!r} is in {unit!r}, and in training it {before}. Convert it to the training rows' "
            "unit, and write bare numbers."
        )


def without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    """With the user's `marks` made missing values. A number matches however it is spelled or stored."""
    if holds_images(column):
        return column
    values, is_marked = parsed(column), np.zeros(len(column), bool)
    for number in parsed(pd.Series([mark.replace(",", ".") for mark in marks], dtype=str)):
        is_marked |= (values == number) | (values == np.float32(number if abs(number) < 3.5e38 else np.nan))
    if not is_numeric_dtype(column):
        is_marked |= pc.is_in(as_arrow(column), pa.array(marks, pa.large_string())).to_numpy(False)
    return column.mask(is_marked) if is_marked.any() else column


def _quantities(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, or NaN, and the unit or the currency beside it. An ordinal is no number."""
    cells = pc.replace_substring(as_arrow(column), "−", "-")
    cells = pc.replace_substring_regex(cells, "[\u00a0\u202f]", " ")
    sign, currency, number, unit = pc.extract_regex(cells, _QUANTITY).flatten()
    signs = np.where(pc.equal(sign, "-").fill_null(False), -1, 1)
    numbers = signs * number.cast(pa.float64()).to_numpy(False)
    units = currency.fill_null("").to_numpy(False) + unit.fill_null("").to_numpy(False)
    return np.where(np.isin(units, ("st", "nd", "rd", "th")), np.nan, numbers), units


def _are_units(numbers: np.ndarray, units: np.ndarray) -> bool:
    """Whether the letters after numbers are units, and not parts of labels such as 1A, 1B and 2A."""
    has_unit = ~np.isnan(numbers) & (units != "")
    if not 0 < len(distinct := sorted(set(units[has_unit]))) < 8:
        return False
    are_small = np.isin(numbers[has_unit], range(_LAST_IN_LABELS + 1)).all()
    are_letters = all(len(unit) == 1 and unit.isalpha() for unit in distinct)
    if are_small and are_letters and (len(distinct) > 1 or distinct[0] in "abcABD"):
        return False
    if len(distinct) > 1:
        return all(map(is_unit, distinct)) or any(are_comparable(*pair) for pair in combinations(distinct, 2))
    is_varied = len(np.unique(numbers[has_unit])) > 1
    return is_varied or has_unit.all() or len(np.unique(numbers[~np.isnan(numbers)])) > 10


def _one_unit(column: pd.Series, units: np.ndarray, counted: np.ndarray) -> str:
    """The commonest unit among the `counted` cells. Any other must be another spelling of it."""
    usual, *others = pd.Series(units[counted]).value_counts().index if counted.any() else [""]
    if others := [unit for unit in others if not (unit and usual and same_units(unit, usual))]:
        raise InputError(
            f"Column {column.name!r} should hold numbers in one unit, and most have "
            f"{repr(usual) if usual else 'none'}, but "
            f"{first_fault(column, counted & np.isin(units, others))}. Convert or delete "
            f"{listing(filter(None, others)) or repr(usual)}, or for labels list the column in "
            "data.categorical."
        )
    return usual


def _remedy(cell: str) -> str:
    if re.fullmatch(r"[^,]*\d,\d[^,]*", cell):
        return (
            "If the comma marks decimals, add --set data.decimal=, and if thousands, --set data.thousands=, "
            "and for labels list the column in data.categorical."
        )
    return (
        "Write plain numbers, and leave missing ones empty. For a word that means missing set "
        "data.na_values, and for labels data.categorical."
    )
