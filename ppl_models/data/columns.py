"""What one column holds, numbers or categories, and refusing it when that is in doubt."""

import unicodedata
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_models.errors import DataWarning, InputError

MISSING_MARKS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
MISSING_CATEGORY = "(missing)"
UNNAMED = "Unnamed: "
LINE = "(line)"  # the name of an index that holds each row's line in its file

_SAMPLE = 20_000

# Digits with separators, a currency sign or a spaced unit: "1,5", "$3", "12%", "4 kg", a date or a time.
_NUMBER_LIKE = r"[-+−(<>~']?\s*[$€£¥]?\s*[-−]?\d[\d\s.,'’/:T]*(?:-\d+-\d[\d\s.:TZ+]*)?(?:[$€£¥%)]|\s\w{1,3})?"
# A decimal, perhaps with a unit. Several different ones are hardly labels, whatever stands beside them.
_MEASUREMENT = r"[-+−<>]?\d*[.,]\d+\s?[^\d\s.,]{0,6}"


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, with every spelling of a missing value made NA."""
    text = column.astype("string").str.strip()
    return text.mask(text.isin(MISSING_MARKS))


def folded(name: str) -> str:
    """What names or labels have in common if they differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def without_marks(column: pd.Series, marks: Sequence[str]) -> pd.Series:
    """With the user's own `marks` made missing values. A number matches however it is spelled."""
    numbers = pd.to_numeric(pd.Series(marks), errors="coerce").dropna().to_numpy(float)
    if pd.api.types.is_float_dtype(column) or pd.api.types.is_integer_dtype(column):
        return column.mask(column.isin(numbers.astype("f4" if column.dtype == "f4" else float)))
    text = as_text(column)
    return column.mask((text.isin(marks) | _parse(text).isin(numbers)).to_numpy(bool))


def some_cells(column: pd.Series) -> pd.Series:
    """Enough of a long column to tell its type by."""
    filled = column[as_text(column).notna().to_numpy()] if len(column) > _SAMPLE else column
    return filled.iloc[:: len(filled) // _SAMPLE + 1]


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is meant to be numeric, even if some or all of its cells do not parse."""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_bool_dtype(column):
        return False
    if pd.api.types.is_numeric_dtype(column) or pd.api.types.is_timedelta64_dtype(column):
        return True
    text = as_text(some_cells(column)).dropna()
    numeric = _parse(text).notna() | text.str.fullmatch(_NUMBER_LIKE)
    mostly_distinct_numbers = text[numeric].nunique() > max(10, text[~numeric].nunique())
    has_measurements = text[text.str.fullmatch(_MEASUREMENT)].nunique() > 2
    return text.empty or bool(numeric.mean() >= 0.5) or mostly_distinct_numbers or has_measurements


def as_numbers(column: pd.Series) -> np.ndarray:
    """Floats, NaN where missing. Text and infinities are refused. Durations count in days."""
    if pd.api.types.is_timedelta64_dtype(column):
        column = column / pd.Timedelta(days=1)
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        text = as_text(column)
        numbers = _parse(text).to_numpy(dtype=float, na_value=np.nan)
        if (stray := np.isnan(numbers) & text.notna().to_numpy()).any():
            raise InputError(
                f"Column {column.name!r} should hold numbers, but {first_fault(column, stray)}. "
                "Write plain numbers, without units or thousands marks, and leave missing ones empty. "
                "For decimal commas set data.decimal, for a word that means missing data.na_values, and for "
                "labels data.categorical."
            )
    if (infinite := np.abs(numbers) > 1e150).any():
        raise InputError(
            f"Column {column.name!r} has an infinite or overflowing value: {first_fault(column, infinite)}. "
            "Replace it with a finite number, or leave it empty."
        )
    return numbers


def with_decimal_points(column: pd.Series) -> pd.Series:
    """Swapping the two marks makes a point, which may mark thousands here, unreadable."""
    if not pd.api.types.is_string_dtype(column) or not as_text(column).str.contains(r"^[^a-z]*\d,\d").any():
        return column
    return column.str.translate(str.maketrans(",.", ".,"))


def as_labels(column: pd.Series) -> pd.Series:
    """Category labels, spelled alike whether they came from a file or from a typed DataFrame."""
    text = as_text(column).str.normalize("NFKC").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.str.lower().isin(["true", "false"]), text.str.lower()).fillna(MISSING_CATEGORY)


def _parse(text: pd.Series) -> pd.Series:
    return pd.to_numeric(text.str.replace("−", "-"), errors="coerce")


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
