"""Decimal commas and thousands marks, in cells of text.

All the columns are searched as one Arrow array, since a search of each would be slow in a wide table.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ppl_models.data.columns.cells import first_fault
from ppl_models.data.columns.numbers import CURRENCY, UNIT
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError

_SPACES = "[ '’\u00a0\u202f\u2009]"  # between thousands


def _cell(number: str) -> str:
    """The pattern of a whole cell that holds such a number, with any sign, exponent and unit."""
    return rf"^\s*[-+−]?(?:{CURRENCY})?\s?[-−]?(?:{number})(?:[eE][-+]?\d+)?(?:[ \xa0]?{UNIT})?\s*$"


def _written_with(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_SPACES})\d{{3}})+"
    return _cell(rf"(?:{grouped}|\d*)[{decimal}]\d+|{grouped}|\d+")


class _Clues(NamedTuple):
    """For each column, whether it has a number of each kind."""

    comma: np.ndarray  # one that can only have a decimal comma, such as 0,5
    point: np.ndarray  # one with a typed decimal point, such as 1,234.5 or, in a text file, 0.5
    fraction: np.ndarray  # one that can only have a decimal point, even if a program wrote it
    undecided: np.ndarray  # one such as 1.234, and none that shows either mark
    hundreds: np.ndarray  # 850, or 85 beside 12.500, which hint that a point marks thousands
    grouped: np.ndarray  # one such as 1.234,5


def with_plain_numbers(
    frame: pd.DataFrame, settings: DataSettings, *, is_text_file: bool
) -> tuple[pd.DataFrame, DataSettings]:
    """The table with decimal points and no thousands marks, and settings that read more of it alike.

    `1,234` is read as the other numbers of its column show, or else of its table, or else as the settings
    say. Failing all three it stays, to be refused if the column is used.
    """
    texts = [name for name, dtype in frame.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
    names = [name for name in texts if name not in settings.categorical and _is_text(frame[name])]
    if not names or not len(frame):
        return frame, settings
    cells = pa.array(frame[names].to_numpy(object, na_value="").ravel("F"), pa.string())

    def matching(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(cells, pattern).to_numpy(False).reshape(len(names), -1)

    def has(pattern: str) -> np.ndarray:
        return np.asarray(matching(pattern).any(axis=1))

    plain, comma = matching(_cell(r"\d*\.?\d+")), matching(_written_with(",", "."))
    point = plain if plain.all() else matching(_written_with(".", ","))
    ambiguous = comma & point & matching(r"\d[.,]\d{3}")
    shows_comma = (comma & ~point).any(axis=1)
    shows_point = (point & ~comma & (is_text_file | ~plain)).any(axis=1)
    clues = _Clues(
        comma=shows_comma,
        point=shows_point,
        fraction=(point & ~comma).any(axis=1),
        undecided=(ambiguous & plain).any(axis=1) & ~shows_comma & ~shows_point,
        hundreds=has(_cell(r"[1-9]\d\d")) | (has(_cell(r"\d+")) & has(_cell(r"\d+\.\d\d0"))),
        grouped=has(r"\d\.\d{3}[.,]\d"),
    )
    listed = np.isin(names, settings.thousands_columns)
    if not settings.thousands and (doubtful := _are_doubtful(clues, settings, is_text_file) & ~listed).any():
        name = names[index := doubtful.argmax()]
        raise InputError(
            f"In column {name!r}, {first_fault(frame[name], ambiguous[index])}, whose point may mark "
            "thousands or decimals. For thousands add --set data.thousands=. and for decimals --set "
            "data.thousands=,"
        )

    marks = _decimal_marks(clues, listed, settings, is_text_file)[:, None]
    changed = np.where(marks == ",", comma, point & ~plain & ((marks == ".") | ~ambiguous))
    if not (changed := changed & (~plain | ambiguous)).any():
        return frame, settings
    bare = pc.replace_substring_regex(cells, rf"(\d){_SPACES}(\d)", r"\1\2")
    swapped = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    converted = pc.if_else(np.repeat(marks == ",", len(frame)), swapped, pc.replace_substring(bare, ",", ""))
    values, frame = pc.if_else(changed.ravel(), converted, cells), frame.copy(deep=False)
    for index in np.flatnonzero(changed.any(axis=1)):
        frame[names[index]] = pd.array(values.slice(index * len(frame), len(frame)).to_numpy(False), "str")
    had_thousands = changed & np.where(marks == ",", matching(r"\d\.\d{3}"), matching(r"\d,\d{3}"))
    columns = {*settings.thousands_columns, *np.compress(had_thousands.any(axis=1), names).tolist()}
    update = {"thousands_columns": tuple(sorted(columns))} if columns else {}
    return frame, settings.model_copy(update=update)


def _may_be_typed(clues: _Clues) -> np.ndarray:
    """Outside a text file, 1.234 is a stored number unless it stands in a table of decimal commas."""
    return clues.undecided & ~clues.fraction & clues.comma.any()


def _are_doubtful(clues: _Clues, settings: DataSettings, is_text_file: bool) -> np.ndarray:
    """The columns in which 1.234 may as well be a thousand as a fraction."""
    if not is_text_file:
        return _may_be_typed(clues) & ~clues.hundreds
    return clues.undecided & (clues.hundreds | (settings.decimal == ",")) & ~(clues.comma | clues.point).any()


def _decimal_marks(
    clues: _Clues, listed: np.ndarray, settings: DataSettings, is_text_file: bool
) -> np.ndarray:
    """Each column's decimal mark, or the empty string. Those `listed` had thousands marks in training."""
    if clues.comma.any() != clues.point.any():
        usual = "," if clues.comma.any() else "."
    else:
        usual = {".": ",", ",": "."}.get(settings.thousands or "", "," if settings.decimal == "," else "")
    is_typed = is_text_file | ~clues.undecided | (_may_be_typed(clues) & (settings.thousands != ","))
    # A few cells such as 1,2 in a table of decimal points may be lists, so they are left to be refused.
    is_no_list = clues.grouped | (clues.point.sum() <= clues.comma.sum() or settings.decimal == ",")
    rules = [  # The first that holds for a column gives its mark.
        (clues.comma, np.where(~clues.point & is_no_list, ",", "")),
        (clues.point | (usual == "."), "."),
        (usual == ",", np.where(is_typed, ",", "")),
        (listed, np.where(is_typed & clues.undecided, ",", ".")),
    ]
    conditions, marks = zip(*rules, strict=True)
    return np.select(conditions, marks, default="")


def _is_text(column: pd.Series) -> bool:
    return column.dtype != object or pd.api.types.infer_dtype(column) == "string"
