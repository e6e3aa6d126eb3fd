"""The lines of a text file or a sheet, and what the lines of data among them usually hold."""

from collections.abc import Sequence
from typing import NamedTuple

from ppl_models.data.columns.cells import MISSING_MARKS
from ppl_models.data.columns.numbers import is_number
from ppl_models.data.settings import DataSettings


class Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        """The cells that are not blank, by their places."""
        return {place: text for place, cell in enumerate(self.cells) if (text := cell.strip())}

    @property
    def distinct(self) -> set[str]:
        return set(self.filled.values())

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))


class Profile:
    """The `values` that some lines of data have in each place, and the places that are mostly `numeric`.

    A header, a row of units or a note is known by how badly it fits the profile of the lines near it.
    """

    def __init__(self, lines: Sequence[Line], width: int, settings: DataSettings) -> None:
        self.width, self.missing = width, {*MISSING_MARKS, *settings.na_values}
        columns = zip(*(line.cells for line in lines if len(line.cells) >= width), strict=False)
        self.values = {at: {*map(str.strip, cells)} - self.missing for at, cells in enumerate(columns)}
        self.numeric = {at for at, text in self.values.items() if 2 * sum(map(is_number, text)) > len(text)}

    def fits(self, place: int, cell: str) -> bool:
        """Whether a cell could be data in that place."""
        is_known = cell in self.values.get(place, ())
        return is_known or (place in self.numeric and (is_number(cell) or cell in self.missing))
