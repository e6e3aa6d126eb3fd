"""A text file as lines of cells, in whatever encoding and with whatever separator it was saved."""

import bz2
import csv
import gzip
import lzma
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import charset_normalizer

from ppl_models.data.io.headers import HEADER_SEARCH, find_header, names_in
from ppl_models.data.io.lines import Line
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = (",", ";", "\t", "|", " ")
_NO_SEPARATOR = "\x1f"  # a control character, for a file of one column
# Bytes and characters. The first accent may come late in a file, but the separator shows in a few lines.
_ENCODING_SAMPLE, _DIALECT_SAMPLE = 2**24, 2**13


def open_file(path: Path, mode: str, **options: str) -> IO:
    """The same as `open`, but it compresses or decompresses if the name says so."""
    return _OPENERS.get(path.suffix.lower(), open)(path, mode, **options)


def text_lines(path: Path, settings: DataSettings, known: Sequence[str]) -> Iterator[Line]:
    """From the header on, which is the line that holds the `known` names."""
    number = 1
    try:
        with open_file(path, "rt", encoding=_encoding(path, settings), newline="") as file:
            head = list(islice(file, settings.skip_rows + HEADER_SEARCH))
            separator = _separator(head, settings, known)
            number = find_header(list(_split(head, separator)), settings, known, path).number
            if separator == " ":  # NumPy writes its header as a comment.
                head[number - 1] = head[number - 1].removeprefix("# ")
                if _omits_row_names(head[number - 1 : number + 1]):
                    head[number - 1] = '"" ' + head[number - 1]
            for line in _split(chain(head[number - 1 :], file), separator, number, strict=True):
                yield line
                number = line.number + 1
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or {settings.encoding or 'cp1252'}. Save it as CSV in "
            "UTF-8, or name its encoding, as in --set data.encoding=cp1251. An archive must be unpacked, and "
            "a spreadsheet named as one."
        ) from None
    except csv.Error as error:
        raise InputError(
            f"Cannot read line {number} of {path} ({error}). Mend its quotation marks."
        ) from None


def _encoding(path: Path, settings: DataSettings) -> str:
    with open_file(path, "rb") as file:
        sample = file.read(_ENCODING_SAMPLE)
        while sample[-1:] > b"\x7f" and (more := file.read(2)):  # so as not to cut a letter in two
            sample += more
    candidates = ["utf_8", "utf_16", settings.encoding or "cp1252"]
    # Any that decodes will do, in that order: the library's own ranking is for prose, and errs on tables.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=candidates, preemptive_behaviour=False, threshold=math.inf
    )
    match = min(matches, key=lambda found: not found.encoding.startswith("utf"), default=None)
    if match is None or "\0" in str(match):
        raise UnicodeError
    return "utf-8-sig" if match.encoding == "utf_8" else match.encoding


def _separator(head: list[str], settings: DataSettings, known: Sequence[str]) -> str:
    """The sniffer chooses among the marks that part a `known` name from the rest of its line."""
    holding = {
        mark: [line for line in _split(head, mark) if names_in(line.cells, known)]
        for mark in filter(None, (settings.separator, *_SEPARATORS))
    }
    marks = [mark for mark, lines in holding.items() if any(len(line.cells) > 1 for line in lines)]
    if settings.separator and settings.separator in marks:
        return settings.separator
    if not marks and any(holding.values()):
        return _NO_SEPARATOR
    top = min((holding[mark][0].number for mark in marks), default=1)
    sample, marks = "".join(head[top - 1 :])[:_DIALECT_SAMPLE], marks or list(holding)
    if len(marks) == 1:
        return marks[0]
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(sample, marks)
    return dialect.delimiter if dialect and dialect.delimiter else marks[0]


def _omits_row_names(top: list[str]) -> bool:
    """R's write.table quotes each row's name, and has none for them in its header."""
    widths = [len(line.cells) for line in _split(top, " ")]
    return all(line.startswith('"') for line in top) and widths[1:] == [widths[0] + 1]


def _split(text: Iterable[str], separator: str, first: int = 1, *, strict: bool = False) -> Iterator[Line]:
    rows = csv.reader(text, delimiter=separator, skipinitialspace=separator != "\t", strict=strict)
    number = first
    for cells in rows:
        yield Line(number, cells)
        number = first + rows.line_num
