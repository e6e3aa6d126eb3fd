"""The kinds of context that a neural process can be given. Each becomes a scattered set or a gridded one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ppl_models.data.io.dataframes import Table
from ppl_models.data.io.netcdf import is_field
from ppl_models.files import several


class ContextKind(NamedTuple):
    """A form in which the user may give a context.

    Attributes:
        accepts: Whether a path or an object is of this kind.
        is_gridded: Whether it gives a field, and not a table with a row for each point.
        read: From such a source to a table or a field, or to the path of one, in the user's names and units.
    """

    accepts: Callable[[Any], bool]
    is_gridded: bool
    read: Callable[[Any], Table] = lambda source: source


# The last kind that accepts a source reads it.
CONTEXT_KINDS = {
    "table": ContextKind(lambda source: True, is_gridded=False),
    "field": ContextKind(is_field, is_gridded=True),
}


def sort_sources(given: object) -> tuple[list[Table], list[Table]]:
    """The tables and the fields that one source gives, or a list of sources."""
    tables, fields = list[Table](), list[Table]()
    for source in several(given):
        kind = next(kind for kind in reversed(CONTEXT_KINDS.values()) if kind.accepts(source))
        (fields if kind.is_gridded else tables).append(kind.read(source))
    return tables, fields
