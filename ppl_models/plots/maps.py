"""Maps of a few frames: their context, and a process's mean, sd and draws."""

from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from ppl_models.data.grids.dimensions import GRIDS, Key, describe, find_axis
from ppl_models.data.grids.field_query import FieldQuery
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.preprocessor import GridPreprocessor
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.stations import Places, Stations
from ppl_models.data.io.dataframes import Table
from ppl_models.data.task import Cells
from ppl_models.errors import InputError
from ppl_models.files import several
from ppl_models.plots.style import house_style
from ppl_models.runs.run import Run

_GAP_COLOUR = "0.85"  # a grey that none of the colour maps has


def plot_fields(
    run: Run,
    context: Table,
    *,
    test: Table | None = None,
    count: int = 3,
    draws: int = 3,
    inference: str | None = None,
    seed: int | None = None,
) -> Figure:
    """Draw a process on a grid: the context, and its mean, sd and draws.

    Args:
        run: A process on a grid.
        context: A field with gaps or a table of stations, or a list that adds files of side inputs.
        test: The true values, which are drawn but not given to the model.
        count: How many frames, spread evenly over those given.
        draws: How many joint draws of each.
        inference, seed: As for `Run.predict`.

    Returns:
        A figure with a row of maps for each target in each frame.

    Raises:
        InputError: If the run is not on a grid, or the data give no frame to draw.
    """
    if not isinstance(run.preprocessor, GridPreprocessor):
        raise InputError("This draws a process on a grid. For series, use plot_series.")
    if not several(context) and not several(test):
        raise InputError("There is no frame to draw. Give a context, or test data.")
    if count < 1:
        raise InputError(f"Cannot draw {count} frames. Give a count from 1 up.")
    predict, has_truth = run.predict_fn(inference, None, draws), bool(several(test))
    # Further sets may lie on another grid or at other times than the frames that they tell of.
    frames = [] if run.preprocessor.encoding.others else context
    with run.open_query(
        test if test is not None and has_truth else frames, context, seed, is_scored=has_truth
    ) as query:
        assert isinstance(query, GridQuery)
        if not (keys := (scene := query.scene).keys):
            raise InputError("There is no frame to draw. Give rows that have a place.")
        keys = [keys[index] for index in np.unique(np.linspace(0, len(keys) - 1, count).astype(int))]
        if isinstance(scene.targets, Places) and scene.is_at_home:
            scene = replace(scene, extent=scene.encoding.box)
        query = FieldQuery(scene, query.request, query.training_times)
        cells, here = scene.context_cells(keys, query.box), scene.box.within(query.box)
        given = {"truth": scene.true_values(keys, query.box, cells.side)} if has_truth else {}
        maps = {
            name: query.target.to_user(values[here])
            for name, values in (given | _context_maps(scene, cells, query.box)).items()
        }
        predicted = dict(query.domain_maps(predict, keys, cells))
    maps |= {f"draw {n + 1}": predicted[f"draw_{n}"] for n in range(draws)}
    return _draw(scene, keys, maps | {name: predicted[name] for name in ("mean", "sd")})


def _context_maps(scene: Scene, cells: Cells, box: Box) -> dict[str, np.ndarray]:
    """The first further set, which a network builds on, and the frames' own cells unless only it is given."""
    maps = {"context": cells.y} if cells.live.any() or cells.others is None else {}
    if cells.others is not None:
        first, targets = scene.encoding.others[0], cells.y.shape[-1]
        name = f"{first.lag} frame(s) before" if first.lag else "coarse context"
        maps[name] = cells.others[..., :targets] - scene.bias(box)[..., :targets]
    return maps


def _draw(scene: Scene, keys: list[Key], maps: dict[str, np.ndarray]) -> Figure:
    titles, stations = [describe(key) if key else "" for key in keys], scene.context.fine
    targets, names = scene.encoding.targets, scene.lattice.names
    rows, columns = scene.lattice.coordinates(scene.box)
    if is_turned := any(
        find_axis(east, names[:1]) for _, east in GRIDS
    ):  # East is across, whichever axis came first.
        rows, columns, names = columns, rows, (names[1], names[0])
        maps = {name: values.swapaxes(1, 2) for name, values in maps.items()}
    is_upright = scene.lattice.step[0] != 1 or any(find_axis(north, names[:1]) for north, _ in GRIDS)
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
                points = stations[index] if name == "context" else None
                shown = values + np.nan if isinstance(points, Stations) else values
                mesh = ax.pcolormesh(columns, rows, shown, shading="nearest", rasterized=True, **style)
                if isinstance(points, Stations):
                    at = points.rows(keys[frame])
                    across, up = points.places.points[at].T[:: 1 if is_turned else -1]
                    ax.scatter(across, up, 22, points.values[at], edgecolors="k", linewidths=0.4, **style)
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
