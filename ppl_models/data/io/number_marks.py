"""Decimal commas and thousands marks, in cells of text."""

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
    return (
        rf"^\s*[-+−]?(?:{CURRENCY})?\s?[-−]?(?:{number})(?:[eE][-+]?\d+)?(?:[ \u00a0]?{UNIT})?\s*$".replace(
            r"\u00a0", "\u00a0"
        )
    )


def _number(decimal: str, thousands: str) -> str:
    return _cell(
        rf"(?:[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_SPACES})\d{{3}})+|\d*)[{decimal}]\d+|" + _whole(thousands)
    )


def _whole(thousands: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]|{_SPACES})\d{{3}})+|\d+"


_WITH_POINT, _WITH_COMMA = _number(".", ","), _number(",", ".")
_PLAIN = _cell(r"\d*\.?\d+")
_HUNDREDS, _BARE, _PADDED = _cell(r"[1-9]\d\d"), _cell(r"\d+"), _cell(r"\d+\.\d\d0")


def with_plain_numbers(
    frame: pd.DataFrame, settings: DataSettings, *, is_text_file: bool
) -> tuple[pd.DataFrame, DataSettings]:
    """The table with decimal points and no thousands marks, and settings that read more of it alike.

    `1,234` is read as the other numbers of its column show, or else of its table, or else as the settings
    say. Failing all three it stays, to be refused if the column is used. Outside a text file `1.234` may
    be a program's own number, so it takes more to make it a thousand.
    """
    names = [
        name
        for name, dtype in frame.dtypes.items()
        if pd.api.types.is_string_dtype(dtype) and name not in settings.categorical and _is_text(frame[name])
    ]
    if not names or not len(frame):
        return frame, settings
    cells = pa.array(frame[names].to_numpy(object, na_value="").ravel("F"), pa.string())

    def matching(pattern: str) -> np.ndarray:
        return pc.match_substring_regex(cells, pattern).to_numpy(False).reshape(len(names), -1)

    plain, comma = matching(_PLAIN), matching(_WITH_COMMA)
    point = matching(_WITH_POINT) if (~plain).any() else plain
    says_comma, says_point = (
        (comma & ~point).any(axis=1),
        (point & ~comma & (is_text_file | ~plain)).any(axis=1),
    )
    three_digits = comma & point & matching(r"\d[.,]\d{3}")
    if says_comma.any() != says_point.any():
        decimal = "," if says_comma.any() else "."
    else:
        decimal = {".": ",", ",": "."}.get(settings.thousands or "", "," if settings.decimal == "," else "")
    pointed = (three_digits & plain).any(axis=1) & ~says_comma & ~says_point
    # No format of decimals writes 85 beside 12.500, and few columns leap from 1.2 to 850.
    has_hundreds = matching(_HUNDREDS).any(axis=1)
    has_hundreds |= matching(_BARE).any(axis=1) & matching(_PADDED).any(axis=1)
    listed = np.isin(names, settings.thousands_columns)
    if is_text_file:
        doubtful = pointed & (has_hundreds | (settings.decimal == ",")) & ~(says_comma | says_point).any()
        is_typed = np.ones(len(names), bool)
    else:  # Numbers that a program wrote show it by a cell such as 0.5.
        may_be_typed = pointed & ~(point & ~comma).any(axis=1) & says_comma.any()
        doubtful = may_be_typed & ~has_hundreds
        is_typed = ~pointed | (may_be_typed & (settings.thousands != ","))
    for index in () if settings.thousands else np.flatnonzero(doubtful & ~listed):
        raise InputError(
            f"In column {names[index]!r}, {first_fault(frame[names[index]], three_digits[index])}, whose "
            "point may mark thousands or decimals. For thousands add --set data.thousands=. and for "
            "decimals --set data.thousands=,"
        )

    # A few cells such as 1,2 in a table of decimal points may be lists, so they are left to be refused.
    may_be_decimal = says_point.sum() <= says_comma.sum() or settings.decimal == ","
    has_commas = says_comma & ~says_point & (may_be_decimal | matching(r"\d\.\d{3}[.,]\d").any(axis=1))
    silent = ~says_comma & ~says_point
    grouped = listed & (not decimal)
    has_commas |= silent & is_typed & ((decimal == ",") | (grouped & pointed))
    has_points = (says_point & ~says_comma) | (silent & ~has_commas & ((decimal == ".") | grouped))
    changed = np.where(has_commas[:, None], comma, point & ~plain & (has_points[:, None] | ~three_digits))
    changed &= ~plain | three_digits
    if not changed.any():
        return frame, settings
    flat, is_comma = changed.ravel(), np.repeat(has_commas, len(frame))
    bare = pc.replace_substring_regex(cells, rf"(\d){_SPACES}(\d)", r"\1\2")
    swapped = pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", ".")
    values = pc.if_else(flat, pc.if_else(is_comma, swapped, pc.replace_substring(bare, ",", "")), cells)
    frame = frame.copy(deep=False)
    for index in np.flatnonzero(changed.any(axis=1)):
        frame[names[index]] = pd.array(values.slice(index * len(frame), len(frame)).to_numpy(False), "str")
    has_marks = (changed & np.where(has_commas[:, None], matching(r"\d\.\d{3}"), matching(r"\d,\d{3}"))).any(
        axis=1
    )
    learned = {*settings.thousands_columns, *np.compress(has_marks, names).tolist()}
    return frame, settings.model_copy(
        update={"thousands_columns": tuple(sorted(learned))}
    ) if learned else settings


def _is_text(column: pd.Series) -> bool:
    return column.dtype != object or pd.api.types.infer_dtype(column) == "string"
