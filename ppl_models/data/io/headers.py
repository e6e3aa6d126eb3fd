"""The top of a table in a file: which line is the header, and which lines below it give units."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from ppl_models.data.columns.cells import folded
from ppl_models.data.columns.numbers import is_number
from ppl_models.data.columns.units import is_unit
from ppl_models.data.io.lines import Line, Profile
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError
from ppl_models.files import PathLike

HEADER_SEARCH = 200  # lines; more would allow a longer preamble, but each is split once for every separator

_MULTIPLE = re.compile(r"1|1/\D.*|10\^.*|1[0,]*0 \D.*")  # units that start as numbers do
_MOST_UNIT_ROWS = 2  # Data loggers write one row of units and one of statistics, such as Avg.
_PROFILED = 50  # lines, which are enough to tell numbers from labels

logger = logging.getLogger(__name__)


def names_in(cells: Sequence[str], known: Sequence[str]) -> int:
    """How many of the `known` names a line holds. Numbers must match exactly, which spares folding them."""
    words = {cell for cell in cells if cell[-1:] > "9" or not is_number(cell)} | {*known} & {*cells}
    return len({*map(folded, words)} & {*map(folded, known)}) if words else 0


def find_header(lines: Sequence[Line], settings: DataSettings, known: Sequence[str], path: PathLike) -> Line:
    """The line with the most `known` names. If none has any, the first that is over half as wide as any."""
    if not (lines := [line for line in lines if line.filled]):
        raise InputError(f"{path} is empty. Give a table with a header row and data below it.")
    most = max(counts := [names_in(line.cells, known) for line in lines])
    candidates = [line for line, count in zip(lines, counts, strict=True) if count == most]
    candidates = [line for line in candidates if line.number > settings.skip_rows] or candidates
    header = _likeliest(candidates, lines) if most else _first_wide(candidates, settings, path)
    if header is not lines[0]:
        logger.info("The header of %s is on line %d.", path, header.number)
    return header


def without_units(lines: list[Line], width: int, settings: DataSettings, path: PathLike) -> list[Line]:
    """The first lines below the header, less the rows of units: those with words wherever numbers follow."""
    for _ in range(_MOST_UNIT_ROWS):
        filled = [line for line in lines[:_PROFILED] if line.filled]
        if len(filled) < 2 or not _gives_units(filled[0], Profile(filled[1:], width, settings)):
            break
        logger.info("Left out line %d of %s, which gives the columns' units.", filled[0].number, path)
        lines = [line for line in lines if line.number > filled[0].number]
    return lines


def _likeliest(candidates: list[Line], lines: list[Line]) -> Line:
    """A title may hold a column's name too, but it is not as wide as the rows, or has fewer other words."""
    widths = Counter(len(line.cells) for line in lines if line.has_number)
    usual = max(widths, key=widths.__getitem__, default=0)
    candidates = [line for line in candidates if len(line.cells) == usual > 1] or candidates
    above_numbers = {line.number for line, below in pairwise(lines) if below.has_number}

    def rank(line: Line) -> tuple[int, bool, int]:
        return sum(not is_number(cell) for cell in line.distinct), line.number in above_numbers, -line.number

    first_copies = {tuple(line.cells): line for line in reversed(candidates)}  # A header may be repeated.
    return max(first_copies.values(), key=rank)


def _first_wide(lines: list[Line], settings: DataSettings, path: PathLike) -> Line:
    """It is refused if it looks like the data below it."""
    widest = max(len(line.distinct) for line in lines)
    top = next(line for line in lines if 2 * len(line.distinct) > widest)
    profile = Profile(below := lines[lines.index(top) + 1 :], len(top.cells), settings)
    misfits = {place for place, cell in top.filled.items() if not profile.fits(place, cell)}
    if below[1:] and profile.numeric and not misfits & profile.numeric and 2 * len(misfits) < len(top.filled):
        raise InputError(
            f"{path} has no header: line {top.number} looks like data, and no line holds the columns that "
            "were asked for. Add a header row that names the columns."
        )
    return top


def _gives_units(line: Line, profile: Profile) -> bool:
    cells = {place: cell for place, cell in line.filled.items() if not _MULTIPLE.fullmatch(cell)}
    words = {cell for place, cell in cells.items() if place in profile.numeric} - profile.missing
    if not words or any(profile.fits(place, cell) for place, cell in cells.items()):
        return False
    # Beside a number, or in a file of one column, a lone word may stand for a missing value.
    return len(words) > 1 or is_unit(*words) or (profile.width > 1 and len(cells) == len(line.filled))
