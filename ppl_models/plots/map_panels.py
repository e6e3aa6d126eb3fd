"""A figure with a row of maps for each frame and target."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from ppl_models.data.grids.dimensions import GRIDS, Key, describe, find_axis
from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.plots.style import house_style

_GAP_COLOUR = "0.85"  # a grey that none of the colour maps has


class Maps(NamedTuple):
    """All in the user's units.

    Attributes:
        panels: By title, frames × rising rows × rising columns × targets. The last two are the mean and sd.
        points: By title, frame and target, the two coordinates and the value of any stations.
    """

    lattice: Lattice
    box: Box
    keys: Sequence[Key]
    targets: Sequence[Variable]
    panels: dict[str, np.ndarray]
    points: dict[tuple[str, int, int], np.ndarray]


def draw_maps(shown: Maps) -> Figure:
    titles, maps = [describe(key) if key else "" for key in shown.keys], shown.panels
    targets, names = shown.targets, shown.lattice.names
    rows, columns = shown.lattice.coordinates(shown.box)
    if is_turned := any(
        find_axis(east, names[:1]) for _, east in GRIDS
    ):  # East is across, whichever axis came first.
        rows, columns, names = columns, rows, (names[1], names[0])
        maps = {name: values.swapaxes(1, 2) for name, values in maps.items()}
    is_upright = shown.lattice.step[0] != 1 or any(find_axis(north, names[:1]) for north, _ in GRIDS)
    # A degree of longitude is shorter than one of latitude, by the cosine of the latitude.
    aspect = 1 / max(np.cos(np.radians(rows.mean())), 0.2) if find_axis("latitude", names[:1]) else 1
    proportions = aspect * max(np.ptp(rows), 1e-9) / max(np.ptp(columns), 1e-9)
    height = float(np.clip(2.3 * proportions, 1.2, 3.5))
    with house_style():
        shape = (len(titles) * len(targets), len(maps))
        size = (2.3 * shape[1] + 2.2, (height + 0.35) * shape[0] + 0.6)
        figure, grid = plt.subplots(
            *shape, figsize=size, layout="constrained", squeeze=False, sharex=True, sharey=True
        )
        for axes, (frame, index) in zip(grid, np.ndindex(len(titles), len(targets)), strict=True):
            target = targets[index]
            axes[0].set_ylabel(titles[frame].removeprefix("time "), fontsize=9)
            panels = {name: values[frame, ..., index] for name, values in maps.items()}
            low, high = np.nanpercentile([panels[name] for name in panels if name != "sd"], [0.1, 99.9])
            is_rain = target.trace is not None
            norm = PowerNorm(0.5, 0, max(high, target.scale)) if is_rain else Normalize(low, high)
            for ax, (name, values) in zip(axes, panels.items(), strict=True):
                style: dict[str, Any] = {"cmap": "YlGnBu" if is_rain else "viridis", "norm": norm}
                style = {"cmap": "magma", "vmin": 0} if name == "sd" else style
                mesh = ax.pcolormesh(columns, rows, values, shading="nearest", rasterized=True, **style)
                if (points := shown.points.get((name, frame, index))) is not None:
                    across, up = points[:, :2].T[:: 1 if is_turned else -1]
                    ax.scatter(across, up, 22, points[:, 2], edgecolors="k", linewidths=0.4, **style)
                ax.set(facecolor=_GAP_COLOUR, aspect=aspect if 0.2 < proportions < 5 else "auto")
                ax.set_title(name, loc="left", fontsize=9)
                if ax in axes[-2:]:
                    figure.colorbar(
                        mesh, ax=ax, label=target.name + (f" ({target.units})" if target.units else "")
                    )
        grid[0, 0].set(xlim=_edges(columns), ylim=_edges(rows))  # Stations may lie beyond the map.
        grid[0, 0].yaxis.set_inverted(not is_upright)
        figure.supxlabel(names[1], fontsize=10)
        figure.supylabel(names[0], fontsize=10)
    return figure


def _edges(centres: np.ndarray) -> tuple[float, float]:
    half = np.ptp(centres) / (2 * len(centres) - 2) if centres[1:].size else 0.5
    return centres[0] - half, centres[-1] + half
