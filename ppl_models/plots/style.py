"""The look that every figure shares."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator

COLOUR, REFERENCE_COLOUR = "#0173b2", "#333333"

Colour = tuple[float, float, float]


@contextmanager
def house_style() -> Iterator[None]:
    """Seaborn's style, with mathtext off so that a `$` in a column's name stays a dollar sign."""
    spines = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    options: Any = {"text.parse_math": False, **spines}
    options["axes.prop_cycle"] = mpl.rcParamsDefault["axes.prop_cycle"]  # ArviZ fails on a seaborn palette.
    with sns.axes_style("ticks"), sns.plotting_context("notebook", 0.85), mpl.rc_context(options):
        yield


def colours(names: list[str]) -> dict[str, Colour]:
    return dict(
        zip(names, sns.color_palette("colorblind" if len(names) <= 10 else "husl", len(names)), strict=True)
    )


def shortened(name: str, most: int = 24) -> str:
    """A user's name on one line, cut in the middle if it is too long for a label."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}"


def plain_log_ticks(axis: Axis, unit: str = "") -> None:
    """For a logarithmic axis whose limits are set: ordinary numbers, and more of them on a short one."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 200 else (1,)))
    axis.set_major_formatter("{x:g}" + unit)
    axis.set_minor_formatter("")
