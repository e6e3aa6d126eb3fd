"""The notes below a table in a file. A row that was cut off or mistyped is no note, and is refused later."""

import logging
import re

from ppl_models.data.io.lines import Line, Profile
from ppl_models.data.io.totals import is_summary_label
from ppl_models.data.settings import DataSettings
from ppl_models.files import PathLike

_ROW_COUNT = re.compile(r"\(?\d+ (rows?|records?)( \w+)?\)?\.?")  # as a database's client prints
_NOT_A_VALUE = re.compile(r"[^\W\d]{2}|^[-=#*_`]{3}|^[*†] | \d+:\d\d")  # a word, rule, footnote or timestamp
_PUNCTUATED = re.compile(r"^[-=#*†_(©]|:")
_CREDIT = re.compile(
    r"(?i)©|(sources?|notes?|quelle|fuente|exported|generated|created|printed|downloaded)( \w+)?(:|$)"
)
_LONGEST_LABEL = 3  # words, beyond which a cell that stands alone is a sentence
_PROFILED = 200  # lines above a possible note; the more, the fewer of the table's labels look new

logger = logging.getLogger(__name__)


def without_notes(lines: list[Line], width: int, settings: DataSettings, path: PathLike) -> list[Line]:
    """The last lines of a table, less the empty ones and the notes that follow its rows."""
    end = len(lines)
    while end and (not lines[end - 1].filled or _is_note(lines, end - 1, width, settings)):
        end -= 1
    if notes := [line.number for line in lines[end:] if line.filled]:
        logger.info("Left out %d line(s) of notes in %s, from line %d on.", len(notes), path, notes[0])
    return lines[:end]


def _is_note(lines: list[Line], index: int, width: int, settings: DataSettings) -> bool:
    """A line is judged by its first filled cell, and by whether the others could be data."""
    line = lines[index]
    (place, first), *others = line.filled.items()
    if _ROW_COUNT.fullmatch(first) and not others:
        return True
    if not _NOT_A_VALUE.search(first):
        return False
    above = [row for row in lines[max(index - _PROFILED, 0) : index] if row.has_number]
    profile, is_ragged = Profile(above, width, settings), len(line.cells) != width
    if not (profile.numeric or (is_ragged and index)):
        return False
    usual = profile.values.get(place, set())
    if profile.fits(place, first):
        return width > 1 and not others and _is_remark(first, usual)
    if is_summary_label(first):  # One of full width is left to `without_totals`, which checks its numbers.
        return is_ragged
    has_values = any(profile.fits(at, cell) for at, cell in others if cell != first)
    if place not in profile.numeric and not is_ragged:
        return _is_credit(first, usual) or (not has_values and (bool(others) or _is_sentence(first, usual)))
    words = len(first.split())
    if _CREDIT.match(first):
        return True
    if has_values:  # One word beside values is a mistyped number.
        return words > 1 and (":" in first or (place in profile.numeric and (is_ragged or words > 2)))
    return words > 1 or bool(_PUNCTUATED.search(first)) or (len(line.cells) == 1 and is_ragged)


def _is_remark(cell: str, usual: set[str]) -> bool:
    """Whether a cell that starts as a number does is prose, as "2024 survey" is."""
    is_prose = len(cell.split()) > 1 and bool(re.search(r"[^\W\d]{4}|:", cell))
    return is_prose and not any(" " in value for value in usual)


def _is_credit(cell: str, labels: set[str]) -> bool:
    """Whether a cell is such as "Source: Ann", and the column's `labels` are not."""
    is_credit, *are_credits = (":" in text and bool(_CREDIT.match(text)) for text in (cell, *labels))
    return is_credit and not any(are_credits)


def _is_sentence(cell: str, labels: set[str]) -> bool:
    """Otherwise it is a new label, and its row is data with missing values."""
    longest = max([_LONGEST_LABEL, *(len(label.split()) for label in labels)])
    return len(cell.split()) > longest or bool(_PUNCTUATED.search(cell))
