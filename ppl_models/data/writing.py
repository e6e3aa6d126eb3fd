"""Writing a table as text that a spreadsheet opens safely."""

from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import pandas as pd

from ppl_models.data.reading import OPENERS, separator_of
from ppl_models.data.settings import DataSettings
from ppl_models.files import replacing


def save_table(blocks: Iterable[pd.DataFrame], path: Path, settings: DataSettings) -> None:
    """In UTF-8, and compressed if its name says so."""
    opener = OPENERS.get(path.suffix.lower(), open)
    with (
        replacing(path, kind=".csv") as temporary,
        opener(temporary, "wt", encoding="utf-8", newline="") as file,
    ):
        write_table(blocks, file, settings.model_copy(update={"separator": separator_of(path, settings)}))


def write_table(blocks: Iterable[pd.DataFrame], file: TextIO, settings: DataSettings) -> None:
    """Text that a spreadsheet would run as a formula starts with an apostrophe."""
    for index, block in enumerate(blocks):
        pd.DataFrame(
            {name: _inert(_with_mark(block[name], settings.decimal)) for name in block.columns}
        ).to_csv(
            file,
            index=False,
            header=False if index else _inert(block.columns.to_series()).tolist(),
            sep=separator_of(None, settings),
            decimal=settings.decimal,
            lineterminator="\n",
        )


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
