"""The cells of one column as text or as labels, and how a message points to one of them."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_numeric_dtype

MISSING_MARKS = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
MISSING_CATEGORY = "(missing)"
UNNAMED = "Unnamed: "
LINE = "(line)"  # the name of an index that holds each row's line in its file
# These have dates that ours lacks, such as 30 February, so each counts time in days of its own.
MODEL_CALENDARS = ("360_day", "all_leap")

_SAMPLE = 20_000  # cells; it bounds the time spent on telling a long column's type
_MISSING = pa.array(MISSING_MARKS, pa.large_string())


def as_arrow(column: pd.Series) -> pa.Array:
    """Stripped text, null where missing. Arrow has far less overhead for each column than pandas."""
    text = column if isinstance(column.dtype, pd.StringDtype) else column.astype("string")
    cells = pa.array(text.array)
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.is_in(cells, _MISSING), None, cells)


def as_text(column: pd.Series) -> pd.Series:
    """Stripped text, with every spelling of a missing value made NA."""
    return pd.Series(pd.arrays.ArrowStringArray(as_arrow(column)), column.index, name=column.name)


def as_labels(column: pd.Series) -> pd.Series:
    """Category labels, spelled alike whether they came from a file or from a typed DataFrame."""
    text = as_text(column).str.normalize("NFKC").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return text.mask(text.str.lower().isin(["true", "false"]), text.str.lower()).fillna(MISSING_CATEGORY)


def is_missing(column: pd.Series) -> np.ndarray:
    return np.asarray(column.isna() if is_numeric_dtype(column) else as_arrow(column).is_null())


def folded(name: str) -> str:
    """What names or labels have in common if they differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def some_cells(column: pd.Series) -> pd.Series:
    """Enough of a long column to tell its type by."""
    if len(column) <= _SAMPLE:
        return column
    filled = column[~is_missing(column)]
    return filled.iloc[:: len(filled) // _SAMPLE + 1]


def calendar_of(column: pd.Series) -> str | None:
    """The calendar of a column of cftime's dates, as climate models write them."""
    return getattr(column.iloc[0], "calendar", None) if column.dtype == object and len(column) else None


def first_fault(column: pd.Series, faulty: np.ndarray) -> str:
    """Words that point to the first faulty cell, such as "line 9 has 'tbd'"."""
    position = int(faulty.argmax())
    label = column.index[position]
    row = label if isinstance(label, int | np.integer) else position
    where = f"line {label}" if column.index.name == LINE else f"data row {row + 1}"
    others = f" ({faulty.sum()} such cells in all)" if faulty.sum() > 1 else ""
    return f"{where} has {str(column.iloc[position])!r}{others}"
