"""What stands around a table's rows in a file: titles, the header, a row of units, and notes."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from ppl_models.data.columns import MISSING_MARKS, folded, is_number
from ppl_models.data.settings import DataSettings
from ppl_models.data.totals import is_summary_label
from ppl_models.data.units import is_unit
from ppl_models.errors import InputError
from ppl_models.files import PathLike

HEADER_SEARCH = 200  # lines

_ROW_COUNT = r"\(?\d+ (rows?|records?)( \w+)?\)?\.?"  # as a database's client prints
_PROFILED = 50  # lines that show what each column holds

logger = logging.getLogger(__name__)


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        """The cells that are not blank, by their places."""
        return {place: text for place, cell in enumerate(self.cells) if (text := cell.strip())}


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
    """The first line with the most `known` names. A title may have one too, but has fewer other words."""
    if not (lines := [line for line in lines if line.filled]):
        raise InputError(f"{path} is empty. Give a table with a header row and data below it.")
    counts = [names_in(line.cells, known) for line in lines]
    holding = [line for line, count in zip(lines, counts, strict=True) if count == max(counts)]
    holding = [line for line in holding if line.number > settings.skip_rows] or holding
    if max(counts):
        top = max(holding, key=lambda line: sum(not is_number(cell) for cell in {*line.filled.values()}))
    else:
        widest = max(len({*line.filled.values()}) for line in holding)
        top = next(line for line in holding if 2 * len({*line.filled.values()}) > widest)
        _require_names(top, holding[holding.index(top) + 1 :], settings, path)
    if top is not lines[0]:
        logger.info("The header of %s is on line %d.", path, top.number)
    return top


def without_units(lines: list[Line], width: int, settings: DataSettings, path: PathLike) -> list[Line]:
    """The first lines below the header, less a row of units: one with words wherever numbers follow."""
    if len(lines) < 2:
        return lines
    columns, cells = Columns(lines[1:_PROFILED], width, settings), lines[0].filled
    words = {cell for place, cell in cells.items() if place in columns.numeric} - columns.missing
    if not words or any(columns.fits(*own) and not own[1].startswith("1/") for own in cells.items()):
        return lines
    if len(words) == 1 and not is_unit(*words):  # It may be a word for a missing value.
        return lines
    logger.info("Left out line %d of %s, which gives the columns' units.", lines[0].number, path)
    return lines[1:]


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
    if is_number(first) or not re.search(r"[^\W\d]{2}|^[-=#*_`]{3}", first):
        return False
    above = [own for own in lines[max(index - 4 * _PROFILED, 0) : index] if any(map(is_number, own.cells))]
    columns, is_ragged = Columns(above, width, settings), len(line.cells) != width
    if columns.fits(place, first) or not (columns.numeric or (is_ragged and index)):
        return False
    if is_summary_label(first):
        return is_ragged
    is_prose = bool(re.search(r"[\s:]|^[-=#*_(]", first))
    if not any(columns.fits(*own) for own in others if own[1] != first):
        return is_prose or (len(line.cells) == 1 and is_ragged)
    return (
        is_prose
        and (place in columns.numeric or ":" in first)
        and len(first.split()) > 1
        and (is_ragged or ":" in first or len(first.split()) > 2)
    )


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
