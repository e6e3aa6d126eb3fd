"""One sheet of a workbook as lines of cells."""

import datetime
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ppl_models.data.columns import is_number, warn
from ppl_models.data.margins import HEADER_SEARCH, Line, find_header, names_in
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def sheet_lines(path: Path, settings: DataSettings, known: Sequence[str]) -> Iterator[Line]:
    """From the header on, of `data.sheet` or else the first visible sheet that has the `known` columns."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            lines = _lines(book.get_sheet_by_name(_chosen(book, settings, known, path)))
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a spreadsheet: {error}. Save it again, or as CSV.") from None
    top = find_header(lines[: settings.skip_rows + HEADER_SEARCH], settings, known, path)
    return iter(lines[top.number - 1 :])


def _chosen(book: Any, settings: DataSettings, known: Sequence[str], path: Path) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(names) == 1:
        return names[0]
    if settings.sheet is not None:
        choices = {str(number): name for number, name in enumerate(visible, 1)}
        choices |= {name.casefold(): name for name in names}
        if settings.sheet.casefold() not in choices:
            raise InputError(
                f"{path} has no sheet {settings.sheet!r}, only {listing(names)}. Set data.sheet to one of "
                "those, or to a visible sheet's number, counted from 1."
            )
        return choices[settings.sheet.casefold()]

    def likeness(name: str) -> tuple[int, bool, bool]:
        """A sheet that only describes the columns has their names too, but no numbers."""
        head = _lines(book.get_sheet_by_name(name), settings.skip_rows + HEADER_SEARCH)
        cells = [cell for line in head for cell in line.cells]
        named = max((names_in(line.cells, known) for line in head), default=0)
        return named, any(map(is_number, cells)), any(cells)

    ranks = {name: likeness(name) for name in visible or names}
    first, *others = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if others or not ranks[first][0]:
        unread = [name for name in names if name != first]
        warn(f"Read the sheet {first!r} of {path}, and not {listing(unread)}. For another, set data.sheet.")
    return first


def _lines(sheet: Any, most: int | None = None) -> list[Line]:
    """Every cell of a merged range holds its value."""
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=most)]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    return [Line(number, cells) for number, cells in enumerate(rows, 1)]


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
