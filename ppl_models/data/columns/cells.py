"""What one column holds, numbers or categories, and refusing it when that is in doubt."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_models.data.columns.units import are_comparable, is_unit, same_units
from ppl_models.errors import DataWarning, InputError, listing

MISSING_MARKS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
MISSING_CATEGORY = "(missing)"
UNNAMED = "Unnamed: "
LINE = "(line)"  # the name of an index that holds each row's line in its file
OWN_CALENDARS = (
    "360_day",
    "all_leap",
)  # Not all of their dates exist, so they are counted in their own days.
CURRENCY = "[$€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|INR"
UNIT = (
    r"(?:deg(?:rees)? [CFK]|[%‰°º℃$€£¥µμΩÅa-zA-Z][°µμΩa-zA-Z]{0,9})"
    r"(?:[/·*][°µμa-zA-Z]{1,7}[23²³]?|[²³]|\^-?\d|m[23]| [a-zA-Z]{1,3}-\d){0,2}"
)

_SAMPLE = 20_000
_MISSING = pa.array(MISSING_MARKS, pa.large_string())
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUANTITY = rf"^(?P<sign>[-+]?)(?P<currency>{CURRENCY}|)\s?(?P<number>-?{_NUMBER})\s?(?P<unit>{UNIT})?$"
# Digits with separators, a currency sign or a spaced unit: "1,5", "$3", "12%", "4 kg", a date or a time.
_NUMBER_LIKE = (
    r"[-+−(<>~']?\s*[$€£¥]?\s*[-−]?\d[\d\s.,'’/:T]*(?:-\d+-\d[\d\s.:TZ+]*)?(?:[$€£¥%)-]|\s\w{1,3})?"
)
# A decimal, perhaps with a unit. Several different ones are hardly labels, whatever stands beside them.
_MEASUREMENT = r"[-+−<>]?\d*[.,]\d+\s?[^\d\s.,]{0,6}"
_ORDINALS = ("st", "nd", "rd", "th")
_STARTS_AS_NUMBER = re.compile(
    rf"\s*[-+−(<>~]?(?:{CURRENCY})?\s?[-−]?[.,]?\d(?![\d.,]*\)?\.?\s+\w+\s+\w+\s+\w)"
)
_LAST_IN_LABELS = 12  # the greatest number in labels such as 5a and 12H


def is_number(cell: str) -> bool:
    """Whether a cell starts as a number or a date does, and is no sentence."""
    return bool(_STARTS_AS_NUMBER.match(cell))


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, with every spelling of a missing value made NA."""
    return pd.Series(pd.arrays.ArrowStringArray(_cells(column)), column.index, name=column.name)


def is_missing(column: pd.Series) -> np.ndarray:
    return column.isna().to_numpy() if _is_typed(column) else _cells(column).is_null().to_numpy(False)


def folded(name: str) -> str:
    """What names or labels have in common if they differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    """With the user's own `marks` made missing values. A number matches however it is spelled or stored."""
    values, is_marked = parsed(column), np.zeros(len(column), bool)
    for number in parsed(pd.Series([mark.replace(",", ".") for mark in marks], dtype=str)):
        is_marked |= (values == number) | (values == np.float32(number if abs(number) < 3.5e38 else np.nan))
    if not _is_typed(column):
        is_marked |= pc.is_in(_cells(column), pa.array(marks, pa.large_string())).to_numpy(False)
    return column.mask(is_marked) if is_marked.any() else column


def some_cells(column: pd.Series) -> pd.Series:
    """Enough of a long column to tell its type by."""
    if len(column) <= _SAMPLE:
        return column
    filled = column[~is_missing(column)]
    return filled.iloc[:: len(filled) // _SAMPLE + 1]


def calendar_of(column: pd.Series) -> str | None:
    """Of the dates of a climate model, which are cftime's objects."""
    return getattr(column.iloc[0], "calendar", None) if column.dtype == object and len(column) else None


def plain_numbers(column: pd.Series) -> np.ndarray | None:
    """Floats, NaN where missing, if every cell is a bare number. Durations count in days."""
    if pd.api.types.is_timedelta64_dtype(column.dtype):
        column = column / pd.Timedelta(days=1)
    if _is_typed(column):
        return column.to_numpy(dtype=float, na_value=np.nan)
    try:
        return _cells(column).cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None


def parsed(column: pd.Series) -> np.ndarray:
    """Floats, whatever their units, with NaN for all else."""
    return _quantities(column)[0] if (numbers := plain_numbers(column)) is None else numbers


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant to be numeric, even if some or all of its cells do not parse."""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column.dtype):
        return False
    if plain_numbers(column := some_cells(column)) is not None or calendar_of(column) in OWN_CALENDARS:
        return True
    text = as_text(column).dropna()
    numbers, units = _quantities(text)
    numeric = (~np.isnan(numbers) & ((units == "") | _are_units(numbers, units))) | text.str.fullmatch(
        _NUMBER_LIKE
    )
    mostly_distinct_numbers = text[numeric].nunique() > max(10, text[~numeric].nunique())
    has_measurements = text[text.str.fullmatch(_MEASUREMENT)].nunique() > 2
    return bool(numeric.mean() >= 0.5) or mostly_distinct_numbers or has_measurements


def as_numbers(column: pd.Series) -> np.ndarray:
    """Floats, NaN where missing. Text, infinities and a mixture of units are refused."""
    return as_quantities(column)[0]


def as_quantities(column: pd.Series) -> tuple[np.ndarray, str]:
    """The same, and the one unit that is typed beside them, or the empty string."""
    unit = ""
    if (calendar := calendar_of(column)) in OWN_CALENDARS:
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
    if (infinite := np.abs(numbers) > 1e150).any():
        raise InputError(
            f"Column {column.name!r} has an infinite or overflowing value: {first_fault(column, infinite)}. "
            "Replace it with a finite number, or leave it empty."
        )
    return numbers, unit


def require_unit(name: str, unit: str, trained: str) -> None:
    """Bare numbers are taken to be in the unit of training, which the column's name may give."""
    if unit and not (
        same_units(unit, trained) if trained else unit.lower() in re.split(r"[\s_()\[\]]", name.lower())
    ):
        raise InputError(
            f"Column {name!r} is in {unit!r}, and in training it "
            + (f"was in {trained!r}" if trained else "had no unit")
            + ". Convert it to the training rows' unit, and write bare numbers."
        )


def is_constant(values: np.ndarray) -> bool:
    """Whether numbers, with NaN for missing ones, differ by no more than arithmetic's rounding error."""
    if not len(values := values[~np.isnan(values)]):
        return True
    size, spread = np.abs(values).max(), np.ptp(values)
    if spread <= 64 * np.finfo(float).eps * size:
        return True
    if spread <= 1e-4 * size and np.any(values % 1) and len(distinct := np.unique(values)) <= 24:
        single = np.finfo("f4").eps * size
        # Differences of larger numbers scatter further. One number may also be stored in two precisions.
        if spread <= 1e-10 * size or (spread <= 2 * single and len(distinct) <= 3):
            return True
        # In single precision they repeat a few values about a round number, in more digits than anyone types,
        # and the outer two are multiples of the power of two to which the larger numbers were rounded.
        typed = np.array([float(f"{own:.6g}") for own in distinct])
        ends, step = distinct[[0, -1]], 2.0 ** (np.frexp(spread)[1] - 4)
        return bool(
            len(distinct) < len(values)
            and ends[0] < float(f"{size:.3g}") * np.sign(ends[0]) < ends[1]
            and not np.allclose(distinct, typed, rtol=0, atol=single)
            and np.allclose(ends, step * (ends / step).round(), rtol=0, atol=single / 2)
        )
    # What is left of a difference that should be zero is a small multiple of a power of two.
    return bool(
        size < 1e-12 and np.allclose(bits := np.frexp(values)[0] * 2**8, bits.round(), rtol=1e-9, atol=0)
    )


def as_labels(column: pd.Series) -> pd.Series:
    """Category labels, spelled alike whether they came from a file or from a typed DataFrame."""
    text = as_text(column).str.normalize("NFKC").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.str.lower().isin(["true", "false"]), text.str.lower()).fillna(MISSING_CATEGORY)


def first_fault(column: pd.Series, faulty: np.ndarray) -> str:
    position = int(faulty.argmax())
    label = column.index[position]
    row = f"data row {label + 1 if isinstance(label, int | np.integer) else position + 1}"
    others = f" ({faulty.sum()} such cells in all)" if faulty.sum() > 1 else ""
    return (
        f"{f'line {label}' if column.index.name == LINE else row} has {str(column.iloc[position])!r}{others}"
    )


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)


def _is_typed(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column.dtype)


def _cells(column: pd.Series) -> pa.Array:
    """In Arrow, whose functions cost a hundredth of pandas' for each call, which a wide table feels."""
    values = column.array if isinstance(column.dtype, pd.StringDtype) else column.astype("string").array
    cells = pa.array(values)
    cells = pc.utf8_trim_whitespace(
        (cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells).cast(pa.large_string())
    )
    return pc.if_else(pc.is_in(cells, _MISSING), None, cells)


def _quantities(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's number, or NaN, and the unit or the currency beside it."""
    cells = pc.replace_substring_regex(pc.replace_substring(_cells(column), "−", "-"), "[\u00a0\u202f]", " ")
    sign, currency, number, unit = pc.extract_regex(cells, _QUANTITY).flatten()
    numbers = number.cast(pa.float64()).to_numpy(False) * np.where(
        pc.equal(sign, "-").fill_null(False), -1, 1
    )
    units = currency.fill_null("").to_numpy(False) + unit.fill_null("").to_numpy(False)
    return np.where(np.isin(units, _ORDINALS), np.nan, numbers), units


def _are_units(numbers: np.ndarray, units: np.ndarray) -> bool:
    """Whether the letters after numbers are units, and not parts of labels such as 1A, 1B and 2A."""
    has_unit = ~np.isnan(numbers) & (units != "")
    distinct = sorted(set(units[has_unit]))
    if distinct and np.isin(numbers[has_unit], range(_LAST_IN_LABELS + 1)).all():
        letters = [own for own in distinct if len(own) == 1 and own.isalpha()]
        if letters == distinct and (len(letters) > 1 or letters[0] in "abcABD"):
            return False
    if len(distinct) == 1:
        is_varied = len(np.unique(numbers[has_unit])) > 1
        return is_varied or has_unit.all() or len(np.unique(numbers[~np.isnan(numbers)])) > 10
    return 1 < len(distinct) < 8 and (
        all(map(is_unit, distinct)) or any(are_comparable(*pair) for pair in combinations(distinct, 2))
    )


def _one_unit(column: pd.Series, units: np.ndarray, counted: np.ndarray) -> str:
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
