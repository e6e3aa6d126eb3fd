"""Reading a table from a file, a block of rows at a time. Its name says its format.

A cell of a text file or a spreadsheet is the text that was typed; `data.columns` decides what it means.
"""

import lzma
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from ppl_models.data.columns.cells import LINE, UNNAMED
from ppl_models.data.io.headers import HEADER_SEARCH, without_units
from ppl_models.data.io.lines import Line
from ppl_models.data.io.notes import without_notes
from ppl_models.data.io.spreadsheets import SPREADSHEETS, sheet_lines
from ppl_models.data.io.text_files import text_lines
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError
from ppl_models.files import PathLike, as_path

PARQUET = (".parquet", ".pq")

_BLOCK_CELLS = 200_000  # Larger blocks take more memory, and smaller ones more calls to pandas.
_LAST_LINES = 30  # that are held back from a block, since they may be notes or totals


def is_text_file(path: PathLike) -> bool:
    return Path(path).suffix.lower() not in (*PARQUET, *SPREADSHEETS, ".npz")


def read_blocks(path: PathLike, settings: DataSettings, known: Sequence[str]) -> Iterator[pd.DataFrame]:
    """At least one block. Where the file has lines, they are the index, and `known` names find the header."""
    file = as_path(path)
    try:
        if file.suffix.lower() in PARQUET:
            yield from _parquet(file)
        else:
            lines = text_lines if is_text_file(file) else sheet_lines
            yield from _blocks(lines(file, settings, known), settings, path)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"Cannot read {path}: {reason}. Check the path.") from None
        raise InputError(f"Cannot unpack {path}: {error}. Copy or save it again.") from None


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    try:
        with path.open("rb") as stream, ParquetFile(stream) as file:
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            done = 0
            batches = file.iter_batches(max(_BLOCK_CELLS // max(len(names), 1), 1), columns=names)
            for batch in batches if file.metadata.num_rows else [file.read(names)]:
                block = batch.to_pandas(ignore_metadata=True)
                yield block.set_axis(block.index + done)
                done += len(block)
    except pa.ArrowException as error:
        raise InputError(f"Cannot read {path} as Parquet: {error} Copy or save it again.") from None


def _blocks(lines: Iterator[Line], settings: DataSettings, path: PathLike) -> Iterator[pd.DataFrame]:
    """An empty row among the others stays, so that predictions line up with the file."""
    header = next(lines)
    width, size = len(header.cells), _BLOCK_CELLS // len(header.cells) + 1
    first = without_units(list(islice(lines, HEADER_SEARCH)), width, settings, path)
    rows, empty = list[Line](), list[int]()
    for line in chain(first, lines):
        if not any(map(str.strip, line.cells)):
            empty += [line.number] * (len(line.cells) > 1 or width == 1)
        elif line.cells[0].strip() == header.cells[0].strip() and line.filled == header.filled:
            rows, empty = without_notes(rows, width, settings, path), []  # Another table was pasted below.
        elif len(line.cells) == width or not line.cells[0].startswith("#"):
            if empty:
                rows += [Line(number, [""] * width) for number in empty]
                empty.clear()
            rows.append(line)
            if len(rows) >= size + _LAST_LINES:
                yield _block(rows[:-_LAST_LINES], header, path)
                del rows[:-_LAST_LINES]
    yield _block(without_notes(rows, width, settings, path), header, path)


def _block(rows: list[Line], header: Line, path: PathLike) -> pd.DataFrame:
    """A row may lack the cells of unnamed last columns, or have as many empty extra ones as the first."""
    names = [name.strip() or f"{UNNAMED}{place}" for place, name in enumerate(header.cells)]
    width, named = len(names), max(header.filled) + 1
    widest = max(width, len(rows[0].cells)) if rows else width
    for number, cells in (line for line in rows if len(line.cells) != width):
        if not named <= len(cells) <= widest or any(map(str.strip, cells[width:])):
            remedy = (
                "Give it an empty cell for each missing value, or delete it."
                if len(cells) < width
                else "Name every column, and put quotation marks around a cell that holds the separator, as "
                "a decimal comma may."
            )
            raise InputError(
                f"Line {number} of {path} has {len(cells)} cell(s), and the header on line {header.number} "
                f"has {width}. {remedy}"
            )
        cells[:] = [*cells, *[""] * width][:width]
    index = pd.Index([line.number for line in rows], int, name=LINE)
    return pd.DataFrame([line.cells for line in rows], index, names, str)
