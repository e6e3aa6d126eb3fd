"""One sheet of a workbook as lines of cells."""

import datetime
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ppl_models.data.columns.numbers import is_number
from ppl_models.data.io.headers import HEADER_SEARCH, find_header, names_in
from ppl_models.data.io.lines import Line
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

Span = tuple[tuple[int, int], tuple[int, int]]  # the first and the last cell, by row and column

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def sheet_lines(path: Path, settings: DataSettings, known: Sequence[str]) -> Iterator[Line]:
    """The lines from the header on, of `data.sheet` or the first visible sheet with the `known` columns."""
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = book.get_sheet_by_name(_sheet_name(book, settings, known, path))
            is_open_document = path.suffix.lower() == ".ods"
            lines = _lines(sheet, merged=_spans(path, sheet.name) if is_open_document else ())
    except CalamineError as error:
        raise InputError(f"Cannot read {path} as a spreadsheet: {error}. Save it again, or as CSV.") from None
    top = find_header(lines[: settings.skip_rows + HEADER_SEARCH], settings, known, path)
    lines = lines[top.number - 1 :]
    for place in range(len(top.cells) - 1, 0, -1):  # One column may be two cells wide.
        if all(line.cells[place] == line.cells[place - 1] for line in lines):
            for line in lines:
                del line.cells[place]
    return iter(lines)


def _sheet_name(book: CalamineWorkbook, settings: DataSettings, known: Sequence[str], path: Path) -> str:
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


def _lines(sheet: CalamineSheet, most: int | None = None, merged: Iterable[Span] = ()) -> list[Line]:
    """Every cell of a merged range holds its value."""
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=most)]
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or merged:
        for row in rows[top : bottom + 1]:
            row[left : right + 1] = rows[top][left : left + 1] * len(row[left : right + 1])
    return [Line(number, cells) for number, cells in enumerate(rows, 1)]


def _spans(path: Path, sheet: str) -> Iterator[Span]:
    """The merged cells of an OpenDocument sheet, which calamine does not report."""

    def count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(f"{_TABLE}number-{name}", 1))

    with zipfile.ZipFile(path) as archive, archive.open("content.xml") as content:
        top, name = 0, None
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if (event, element.tag) == ("start", f"{_TABLE}table"):
                name = element.get(f"{_TABLE}name")
            elif (event, element.tag) == ("end", f"{_TABLE}table-row"):
                left = 0
                for cell in element if name == sheet else ():
                    rows, columns = count(cell, "rows-spanned"), count(cell, "columns-spanned")
                    if rows * columns > 1:
                        yield (top, left), (top + rows - 1, left + columns - 1)
                    left += count(cell, "columns-repeated")
                top += count(element, "rows-repeated") * (name == sheet)
                element.clear()


def _text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        value = value / datetime.timedelta(days=1)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
