"""What stands around a table's rows in a file: titles, the header, a row of units, and notes."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ppl_models.data.columns.cells import MISSING_MARKS, folded
from ppl_models.data.columns.numbers import is_number
from ppl_models.data.columns.units import is_unit
from ppl_models.data.io.totals import is_summary_label
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError
from ppl_models.files import PathLike

HEADER_SEARCH = 200  # lines

_ROW_COUNT = r"\(?\d+ (rows?|records?)( \w+)?\)?\.?"  # as a database's client prints
_CREDIT = re.compile(
    r"©|(sources?|notes?|quelle|fuente|exported|generated|created|printed|downloaded)( \w+)?(:|$)",
    re.IGNORECASE,
)
_MULTIPLE = re.compile(r"1|1/\D.*|10\^.*|1[0,]*0 \D.*")  # units that start as numbers do
_LONGEST_LABEL = 3  # words, beyond which a cell that stands alone is a sentence
_MOST_UNIT_ROWS = 2
_PROFILED = 50  # lines that show what each column holds

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        """The cells that are not blank, by their places."""
        return {place: text for place, cell in enumerate(self.cells) if (text := cell.strip())}

    @property
    def words(self) -> int:
        """How many different cells are not numbers."""
        return sum(not is_number(cell) for cell in {*self.filled.values()})


class Columns:
    """What some lines of data hold in each place: numbers and dates, or which words."""

    def __init__(self, lines: Sequence[Line], width: int, settings: DataSettings) -> None:
        self.width, self.missing = width, {*MISSING_MARKS, *settings.na_values}
        cells = [
            {*column}
            for column in zip(*(own.cells for own in lines if len(own.cells) >= width), strict=False)
        ]
        self.values = [{text for cell in own if (text := cell.strip()) not in self.missing} for own in cells]
        self.numeric = {
            place for place, own in enumerate(self.values) if 2 * sum(map(is_number, own)) > len(own)
        }

    def fits(self, place: int, cell: str) -> bool:
        is_known = place < len(self.values) and cell in self.values[place]
        return is_known or (place in self.numeric and (is_number(cell) or cell in self.missing))


def names_in(cells: Sequence[str], known: Sequence[str]) -> int:
    """How many of the `known` names a line holds."""
    words = {cell for cell in cells if cell[-1:] > "9" or not is_number(cell)} | {*known} & {*cells}
    return len({*map(folded, words)} & {*map(folded, known)}) if words else 0


def find_header(lines: Sequence[Line], settings: DataSettings, known: Sequence[str], path: PathLike) -> Line:
    """The first line with the most `known` names. A title may have one too, but is not as wide as the rows,
    or has fewer other words.
    """
    if not (lines := [line for line in lines if line.filled]):
        raise InputError(f"{path} is empty. Give a table with a header row and data below it.")
    counts = [names_in(line.cells, known) for line in lines]
    holding = [line for line, count in zip(lines, counts, strict=True) if count == max(counts)]
    holding = [line for line in holding if line.number > settings.skip_rows] or holding
    if max(counts):
        usual = Counter(len(line.cells) for line in lines if any(map(is_number, line.cells))).most_common(1)
        holding = [line for line in holding if usual and len(line.cells) == usual[0][0] > 1] or holding
        heads = {
            tuple(line.cells): line for line in reversed(holding)
        }  # A header may be repeated further down.
        leads = {line.number for line, below in pairwise(lines) if any(map(is_number, below.cells))}
        top = max(heads.values(), key=lambda line: (line.words, line.number in leads, -line.number))
    else:
        widest = max(len({*line.filled.values()}) for line in holding)
        top = next(line for line in holding if 2 * len({*line.filled.values()}) > widest)
        _require_names(top, holding[holding.index(top) + 1 :], settings, path)
    if top is not lines[0]:
        logger.info("The header of %s is on line %d.", path, top.number)
    return top


def without_units(lines: list[Line], width: int, settings: DataSettings, path: PathLike) -> list[Line]:
    """The first lines below the header, less the rows of units: those with words wherever numbers follow."""
    for _ in range(_MOST_UNIT_ROWS):
        filled = [line for line in lines[:_PROFILED] if line.filled]
        if len(filled) < 2 or not _gives_units(filled[0], Columns(filled[1:], width, settings)):
            break
        logger.info("Left out line %d of %s, which gives the columns' units.", filled[0].number, path)
        lines = [line for line in lines if line.number > filled[0].number]
    return lines


def _gives_units(line: Line, columns: Columns) -> bool:
    cells = {place: cell for place, cell in line.filled.items() if not _MULTIPLE.fullmatch(cell)}
    words = {cell for place, cell in cells.items() if place in columns.numeric} - columns.missing
    if not words or any(columns.fits(*own) for own in cells.items()):
        return False
    # Beside a number, or in a file of one column, a lone word may stand for a missing value.
    return len(words) > 1 or is_unit(*words) or (columns.width > 1 and len(cells) == len(line.filled))


def without_notes(lines: list[Line], width: int, settings: DataSettings, path: PathLike) -> list[Line]:
    """The last lines of a table, less the empty ones and the notes that follow its rows."""
    end, notes = len(lines), []
    while end and (not lines[end - 1].filled or _is_note(lines, end - 1, width, settings)):
        end -= 1
        notes += [lines[end].number] * bool(lines[end].filled)
    if notes:
        logger.info("Left out %d line(s) of notes in %s, from line %d on.", len(notes), path, notes[-1])
    return lines[:end]


def _is_note(lines: list[Line], index: int, width: int, settings: DataSettings) -> bool:
    """A row that was cut off or mistyped is no note, and is refused later."""
    line = lines[index]
    (place, first), *others = line.filled.items()
    if re.fullmatch(_ROW_COUNT, first) and not others:
        return True
    if not re.search(r"[^\W\d]{2}|^[-=#*_`]{3}|^[*†] | \d+:\d\d", first):
        return False
    above = [own for own in lines[max(index - 4 * _PROFILED, 0) : index] if any(map(is_number, own.cells))]
    columns, is_ragged = Columns(above, width, settings), len(line.cells) != width
    if not (columns.numeric or (is_ragged and index)):
        return False
    usual, words = columns.values[place] if place < len(columns.values) else set(), len(first.split())
    if columns.fits(place, first):  # It may yet be a remark that starts with a number.
        is_remark = words > 1 and re.search(r"[^\W\d]{4}|:", first) and not any(" " in own for own in usual)
        return bool(is_remark and width > 1 and not others)
    if is_summary_label(first):
        return is_ragged
    among_labels = place not in columns.numeric and not is_ragged
    is_label = among_labels and (":" not in first or any(_CREDIT.match(own) and ":" in own for own in usual))
    if _CREDIT.match(first) and not is_label:
        return True
    has_values = any(columns.fits(*own) for own in others if own[1] != first)
    is_marked = bool(re.match(r"[-=#*†_(©]", first))
    if among_labels:  # A new label is a row of data, with or without values beside it.
        longest = max([_LONGEST_LABEL, *(len(own.split()) for own in usual)])
        return not has_values and bool(others or is_marked or words > longest or ":" in first)
    if not has_values:
        return is_marked or words > 1 or ":" in first or (len(line.cells) == 1 and is_ragged)
    return words > 1 and (":" in first or (place in columns.numeric and (is_ragged or words > 2)))


def _require_names(top: Line, below: Sequence[Line], settings: DataSettings, path: PathLike) -> None:
    columns = Columns(below, len(top.cells), settings)
    fitting = [columns.fits(*own) for own in top.filled.items()]
    if (
        len(below) > 1
        and columns.numeric
        and all(columns.fits(*own) for own in top.filled.items() if own[0] in columns.numeric)
        and 2 * sum(fitting) > len(fitting)
    ):
        raise InputError(
            f"{path} has no header: line {top.number} looks like data, and no line holds the columns that "
            "were asked for. Add a header row that names the columns."
        )
