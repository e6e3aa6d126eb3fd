"""Units of measurement, as people type them and as the CF conventions write them."""

import math
from contextlib import suppress
from functools import cache
from typing import Any

from ppl_models.errors import InputError

# Data files use these for temperatures, though UDUNITS or Pint takes them for something else.
_TEMPERATURES = {
    **dict.fromkeys(("c", "°c", "degc", "degreec", "degreesc", "degreecelsius", "degreescelsius"), "degC"),
    **dict.fromkeys(("k", "°k", "degk", "degreek", "degreesk", "degreekelvin", "degreeskelvin"), "K"),
}


def same_units(first: str | None, second: str | None) -> bool:
    """Whether two spellings mean one unit. A unit that is not stated agrees with any."""
    if not first or not second or first.split() == second.split():
        return True
    one, other = _quantity(first), _quantity(second)
    if one is None or other is None:
        return first.casefold().split() == second.casefold().split()
    return one.is_compatible_with(other) and math.isclose(one.m_as(other.units), other.magnitude)


def require_units(given: str | None, trained: str | None, title: str) -> None:
    if not same_units(given, trained):
        raise InputError(
            f"{title} is in the units {given!r}, and was in {trained!r} in training. Convert it, or if they "
            "are the same, correct its units attribute."
        )


def are_comparable(first: str, second: str) -> bool:
    """Whether both measure one thing, as mm and cm do."""
    one, other = _quantity(first), _quantity(second)
    return one is not None and other is not None and one.is_compatible_with(other)


def is_unit(text: str) -> bool:
    is_marked = text[0] + text[-1] in ("()", "[]") or text in ("-", "$", "€", "£", "¥")
    return is_marked or _quantity(text) is not None


@cache
def _quantity(text: str) -> Any:
    """One of the unit, or None if it is not known. The registry takes a while to load, so it loads late."""
    from cf_xarray.units import units

    spelled = text.strip().replace("℃", "degC").replace("º", "°")
    squeezed = "".join(spelled.lower().replace("_", " ").split())
    for spelling in (_TEMPERATURES.get(squeezed, spelled), spelled.lower()):
        with suppress(Exception):  # Pint raises whatever its parser does.
            return units.Quantity(1.0, spelling)
    return None
