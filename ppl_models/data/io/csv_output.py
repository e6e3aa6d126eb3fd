"""Writing a table as text that a spreadsheet opens safely."""

import csv
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import pandas as pd

from ppl_models.data.io.text_files import open_file
from ppl_models.data.settings import DataSettings
from ppl_models.files import Kind, PathLike, replacing

_UNREADABLE = (OSError, EOFError, UnicodeError, csv.Error)


def table_kind(name: str, is_ours: Callable[[list[str], list[str]], bool]) -> Kind:
    """The kind of table whose header and first row pass a test, whatever its separator."""

    def recognises(path: Path) -> bool:
        with suppress(*_UNREADABLE), open_file(path, "rt", encoding="utf-8") as file:
            top = [file.readline(2**24), *file.readlines(2**16)]
            marks = {mark for mark in top[0] if not mark.isalnum()} - set('_"\r\n')
            readers = [csv.reader(top, delimiter=mark) for mark in marks]
            return any(is_ours(next(rows), next(rows, [])) for rows in readers)
        return False

    return Kind(name, recognises)


def save_table(blocks: Iterable[pd.DataFrame], path: PathLike, kind: Kind, settings: DataSettings) -> None:
    """Write a table in UTF-8, compressed if its name says so."""
    if not settings.separator and {".tsv", ".tab"} & {suffix.lower() for suffix in Path(path).suffixes[-2:]}:
        settings = settings.model_copy(update={"separator": "\t"})
    with replacing(path, kind) as partial, open_file(partial, "wt", encoding="utf-8", newline="") as file:
        write_table(blocks, file, settings)


def write_table(blocks: Iterable[pd.DataFrame], file: IO[str], settings: DataSettings) -> None:
    """Text that a spreadsheet would run as a formula starts with an apostrophe."""
    for index, block in enumerate(blocks):
        cells = {name: _inert(_with_mark(block[name], settings.decimal)) for name in block.columns}
        header = False if index else _inert(block.columns.to_series()).tolist()
        marks = {"sep": settings.separator or ",", "decimal": settings.decimal, "lineterminator": "\n"}
        pd.DataFrame(cells).to_csv(file, index=False, header=header, **marks)


def as_written(text: str) -> str:
    """A name or a label as a table of ours spells it."""
    return _inert(pd.Series([text], dtype=object)).iloc[0]


def _with_mark(cells: pd.Series, decimal: str) -> pd.Series:
    """Numbers that were read as text have decimal points."""
    if decimal == "." or pd.api.types.is_numeric_dtype(cells):
        return cells
    return cells.astype("string").str.replace(r"^([-+]?\d*)\.(\d+(?:[eE][-+]?\d+)?)$", r"\1,\2", regex=True)


def _inert(cells: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("string")
    formula = text.str.match(r"\s*[=+\-@]") & ~text.str.fullmatch(r"\s*[+-]?[\d.,]*([eE][+-]?\d+)?\s*")
    return text.mask(formula.fillna(False), "'" + text)
