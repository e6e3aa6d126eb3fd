"""Each method's distance from the reference against its time."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ppl_models.audits.measurements import Measurements
from ppl_models.plots.style import REFERENCE_COLOUR, Colour, colours, house_style, plain_log_ticks

# Where a name may go, in points from its dot and in order of preference.
_OFFSETS = [(side * 7, height) for height in (0, 8, -8, 17, -17, 26, -26) for side in (1, -1)]


def plot_ranking(comparison: Measurements) -> Figure:
    points = {name: (run.seconds, run.distance) for name, run in comparison.ranked()}
    with house_style():
        figure, ax = plt.subplots(figsize=(5.2, 3.3), layout="constrained")
        floor, seconds = comparison.noise_floor["distance"], comparison.reference_run.record.seconds
        draw_ranking(ax, points, floor, seconds, colours(comparison.names))
    return figure


def draw_ranking(
    ax: Axes,
    points: dict[str, tuple[float | None, float]],
    floor: float,
    reference_seconds: float | None = None,
    palette: dict[str, Colour] | None = None,
) -> None:
    """`points` are each method's seconds and distance. One without a time is a level line."""
    times = [time for time in (reference_seconds, *(seconds for seconds, _ in points.values())) if time]
    top = min(1.15 * max(3 * floor, 0.2, *(distance for _, distance in points.values())), 1.05)
    ax.set(xscale="log", xlim=(min(times) / 2, max(times) * 3), ylim=(0, top))
    ax.set(xlabel="seconds to fit", ylabel="distance from the reference")
    plain_log_ticks(ax.xaxis)
    ax.axhspan(0, floor, color="0.9", linewidth=0)
    if reference_seconds:
        ax.axvline(reference_seconds, color=REFERENCE_COLOUR, linestyle="--", linewidth=0.9)
        place: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "ha": "center", "va": "bottom"}
        ax.annotate("reference", (reference_seconds, 1), color=REFERENCE_COLOUR, **place)
    places = {name: (seconds or ax.get_xlim()[0], distance) for name, (seconds, distance) in points.items()}
    for name, (seconds, distance) in points.items():
        colour = palette[name] if palette else "C0"
        if seconds:
            ax.plot(seconds, distance, "o", color=colour, clip_on=False)
        else:
            ax.axhline(distance, color=colour, linestyle=":")
    _name_points(ax, places)


def _name_points(ax: Axes, places: dict[str, tuple[float, float]]) -> None:
    """Each name goes nearest its own dot, where it covers the fewest dots, names and the reference's line."""
    ax.figure.canvas.draw()  # for its layout
    dots, taken = (
        ax.transData.transform(list(places.values())),
        [line.get_window_extent().padded(1) for line in ax.lines if line.get_linestyle() == "--"],
    )
    for own, (name, place) in enumerate(places.items()):
        text = ax.annotate(name, place, _OFFSETS[0], textcoords="offset points", va="center")
        text.set(in_layout=False, bbox={"facecolor": "white", "pad": 0.5, "linewidth": 0, "alpha": 0.7})
        costs = []
        for offset in _OFFSETS:
            text.set(position=offset, ha="left" if offset[0] > 0 else "right")
            box = text.get_window_extent()
            is_inside = ax.bbox.contains(box.x0, box.y0) and ax.bbox.contains(box.x1, box.y1)
            nearest = np.linalg.norm(
                dots - dots[own] - np.array(offset) * ax.figure.dpi / 72, axis=1
            ).argmin()
            covered = box.count_overlaps(taken) + box.padded(4).count_contains(dots)
            costs.append(covered + (not is_inside) + (nearest != own) / 2)
        best = _OFFSETS[int(np.argmin(costs))]
        text.set(position=best, ha="left" if best[0] > 0 else "right")
        taken.append(text.get_window_extent())
        if best[1]:  # A name that is not level with its dot gets a line to it.
            line = {"arrowstyle": "-", "linewidth": 0.6, "color": "0.4", "shrinkA": 0, "shrinkB": 0}
            ax.annotate("", place, best, textcoords="offset points", arrowprops=line, in_layout=False)
