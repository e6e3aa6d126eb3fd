"""Units of measurement, as people type them and as the CF conventions write them."""

import math
from functools import cache
from typing import Any


def same_units(first: str | None, second: str | None) -> bool:
    """Units that are not stated conflict with none."""
    if not first or not second or first.split() == second.split():
        return True
    one, other = _quantity(first), _quantity(second)
    if one is None or other is None:
        return first.casefold().split() == second.casefold().split()
    return one.is_compatible_with(other) and math.isclose(one.m_as(other.units), other.magnitude)


def are_comparable(first: str, second: str) -> bool:
    """Whether both measure one thing, as mm and cm do."""
    one, other = _quantity(first), _quantity(second)
    return one is not None and other is not None and one.is_compatible_with(other)


def is_unit(text: str) -> bool:
    return (
        text[0] + text[-1] in ("()", "[]") or text in ("-", "$", "€", "£", "¥") or _quantity(text) is not None
    )


@cache
def _quantity(text: str) -> Any:
    """One of the unit, or None if it is not known. The registry takes a while to load, so it loads late."""
    from cf_xarray.units import units

    spelled = text.strip().replace("℃", "degC").replace("º", "°")
    for spelling in (
        _CF_SPELLINGS.get("".join(spelled.lower().replace("_", " ").split()), spelled),
        spelled.lower(),
    ):
        try:
            return units.Quantity(1.0, spelling)
        except Exception:  # Pint raises whatever its parser does.
            continue
    return None


# Data files use these for temperatures, though UDUNITS or Pint takes them for something else.
_CF_SPELLINGS = {
    **dict.fromkeys(("c", "°c", "degc", "degreec", "degreesc", "degreecelsius", "degreescelsius"), "degC"),
    **dict.fromkeys(("k", "°k", "degk", "degreek", "degreesk", "degreekelvin", "degreeskelvin"), "K"),
}
