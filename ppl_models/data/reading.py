"""Reading a table from a file, a block of rows at a time. Its name says its format, and nothing is guessed.

A cell of a text file or a spreadsheet is the text that was typed; `columns.py` decides what it means.
"""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_models.data.columns import LINE, UNNAMED, warn
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")

_BLOCK_CELLS = 200_000
_SEPARATORS = {";": "';'", "\t": "tab", "|": "'|'", ",": "','"}

Lines = Iterator[tuple[int, list[str]]]


def read_blocks(path: PathLike, settings: DataSettings) -> Iterator[pd.DataFrame]:
    """At least one block. Where the file has lines, they are the index."""
    file = Path(path).expanduser()
    try:
        if file.suffix.lower() in PARQUET:
            yield from _parquet(file)
        else:
            lines = _sheet if file.suffix.lower() in SPREADSHEETS else _text
            yield from _tables(lines(file, settings), path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}. Check the path.") from None
        raise InputError(f"Cannot unpack {path}: {error}. Copy or save it again.") from None


def separator_of(path: PathLike | None, settings: DataSettings) -> str:
    is_tabbed = bool({".tsv", ".tab"} & {*Path(str(path).lower()).suffixes[-2:]})
    return settings.separator or ("\t" if is_tabbed else ",")


def other_separator(header: list[str]) -> str | None:
    """The remedy for a header that was read as one cell, if it has a mark that may divide its columns."""
    for mark, typed in _SEPARATORS.items():
        if any(cell.count(mark) >= min(len(header), 2) for cell in header):
            commas = ", and for decimal commas --set data.decimal=," if mark != "," else ""
            return f"If {mark!r} divides the columns, add --set data.separator={typed}{commas}."
    return None


def _text(path: Path, settings: DataSettings) -> Lines:
    opener, skipped = OPENERS.get(path.suffix.lower(), open), settings.skip_rows
    line = skipped + 1
    try:
        with opener(path, "rt", encoding=settings.encoding, newline="") as file:
            rows = csv.reader(
                islice(file, skipped, None),
                delimiter=(separator := separator_of(path, settings)),
                skipinitialspace=separator != "\t",
                strict=True,
            )
            for cells in rows:
                yield line, cells
                line = skipped + rows.line_num + 1
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} is not text in the encoding {settings.encoding}. Save it as CSV in UTF-8, or name its "
            "encoding, as in --set data.encoding=cp1252 or utf-16. An archive must be unpacked, and a "
            "spreadsheet named as one."
        ) from None
    except csv.Error as error:
        remedy = "Mend its quotation marks, or if commas do not divide the columns, set data.separator"
        raise InputError(f"Cannot read line {line} of {path} ({error}). {remedy}.") from None


def _sheet(path: Path, settings: DataSettings) -> Lines:
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a spreadsheet: {error}. Save it again, or as CSV.") from None
    first, *others = [name for name, cells in sheets.items() if cells.size] or list(sheets)[:1]
    if others:
        warn(f"Read the sheet {first!r} of {path}, and not {listing(others)}. For another, move it first.")
    for line, cells in islice(enumerate(sheets[first].to_numpy().tolist(), 1), settings.skip_rows, None):
        yield (
            line,
            [str(own) for own in cells],
        )


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        with path.open("rb") as stream, ParquetFile(stream) as file:
            names, done = (
                [name for name in file.schema_arrow.names if not name.startswith("__index_level_")],
                0,
            )
            batches = file.iter_batches(max(_BLOCK_CELLS // max(len(names), 1), 1), columns=names)
            for batch in batches if file.metadata.num_rows else [file.read(names)]:
                block = batch.to_pandas(ignore_metadata=True)
                yield block.set_axis(block.index + done)
                done += len(block)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Copy or save it again.") from None


def _tables(lines: Lines, path: PathLike) -> Iterator[pd.DataFrame]:
    """An empty row among the others stays, so that predictions line up with the file."""
    top, header = next(((line, cells) for line, cells in lines if _is_filled(cells)), (0, []))
    if not header:
        raise InputError(f"{path} is empty. Give a table with a header row and data below it.")
    names = [name.strip() or f"{UNNAMED}{position}" for position, name in enumerate(header)]
    blank, named = [""] * len(names), max(place for place, name in enumerate(header, 1) if name.strip())
    block: dict[int, list[str]] = {}
    empty, widest = list[int](), 0

    def table() -> pd.DataFrame:
        return pd.DataFrame(list(block.values()), pd.Index(list(block), int, name=LINE), names, str)

    for line, cells in lines:
        if not _is_filled(cells):
            empty += [line] if len(cells) > 1 or len(names) == 1 else []
            continue
        widest = widest or max(len(cells), len(names))
        if len(cells) != len(names):
            if not named <= len(cells) <= widest or _is_filled(cells[len(names) :]):
                raise InputError(
                    f"Line {line} of {path} has {len(cells)} cell(s), and the header on line {top} has "
                    f"{len(names)}. {_remedy(header, line, len(cells), is_first=not block)}"
                )
            cells = [*cells, *blank][: len(names)]
        if len(block) * len(names) >= _BLOCK_CELLS:
            yield table()
            block.clear()
        if empty:
            block |= dict.fromkeys(empty, blank)
            empty.clear()
        block[line] = cells
    yield table()


def _is_filled(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _remedy(header: list[str], line: int, count: int, *, is_first: bool) -> str:
    if count < len(header):
        return "Give it an empty cell for each missing value, or delete it."
    if separator := other_separator(header):
        return f"{separator} To skip a title, set data.skip_rows."
    if len(header) == 1 or (is_first and 2 * len(header) < count):
        return (
            f"If a title stands above the header, skip it with --set data.skip_rows={line - 1}. "
            "For one column with decimal commas, add --set data.separator=tab --set data.decimal=,"
        )
    title = f" If the header is on line {line}, add --set data.skip_rows={line - 1}." if is_first else ""
    return f"Name every column, and put quotation marks around a cell that holds the separator.{title}"
