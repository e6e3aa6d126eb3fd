"""Columns' names as those of variables in a run file."""

import re
import unicodedata
from collections.abc import Sequence

# A run file's own variables and dimensions, and those that ArviZ adds.
_TAKEN = frozenset(
    {
        "chain",
        "draw",
        "sample",
        "row",
        "probe",
        "output",
        "feature",
        "region",
        "f",
        "x",
        "y_encoded",
        "probe_x",
    }
)
_LONGEST = 60  # characters, of up to four bytes each. netCDF allows 256 bytes.


def variable_names(columns: Sequence[str], *, as_coordinates: bool = False) -> dict[str, str]:
    """What netCDF forbids becomes an underscore, and a name that is taken gains one at its end."""
    names = dict[str, str]()
    for column in columns:
        name = re.sub(r"^\W|[/\x00-\x1f\x7f]", "_", unicodedata.normalize("NFC", column))[:_LONGEST].strip()
        name = re.sub(r"\s", "_", name) if as_coordinates else name  # They are listed with spaces between.
        while not name or name in _TAKEN or name in names.values():
            name += "_"
        names[column] = name
    return names
