"""Maps of a few frames: their context, and a process's mean, sd and draws."""

from dataclasses import replace
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure

from ppl_models.data.grids.dimensions import GRIDS, describe, find_axis
from ppl_models.data.grids.field_query import FieldQuery
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.stations import Places
from ppl_models.data.io.dataframes import Table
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
    if not run.preprocessor.is_gridded:
        raise InputError("This draws a process on a grid. For series, use plot_series.")
    if not several(context) and not several(test):
        raise InputError("There is no frame to draw. Give a context, or test data.")
    if count < 1:
        raise InputError(f"Cannot draw {count} frames. Give a count from 1 up.")
    predict, has_truth = run.predict_fn(inference, None, draws), bool(several(test))
    with run.open_query(
        test if test is not None and has_truth else context, context, seed, is_scored=has_truth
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
            for name, values in (given | {"context": cells.y}).items()
        }
        predicted = dict(query.domain_maps(predict, keys, cells))
    maps |= {"mean": predicted["mean"], **{f"draw {n + 1}": predicted[f"draw_{n}"] for n in range(draws)}}
    return _draw(scene, [describe(key) if key else "" for key in keys], maps | {"sd": predicted["sd"]})


def _draw(scene: Scene, titles: list[str], maps: dict[str, np.ndarray]) -> Figure:
    targets, names = scene.encoding.targets, scene.lattice.names
    rows, columns = scene.lattice.coordinates(scene.box)
    if any(find_axis(east, names[:1]) for _, east in GRIDS):  # East is across, whichever axis came first.
        rows, columns, names = columns, rows, (names[1], names[0])
        maps = {name: values.swapaxes(1, 2) for name, values in maps.items()}
    is_upright = scene.lattice.step[0] != 1 or any(find_axis(north, names[:1]) for north, _ in GRIDS)
    height = float(np.clip(2.3 * len(rows) / len(columns), 1.2, 3.5))
    with house_style():
        shape = (len(titles) * len(targets), len(maps))
        size = (2.3 * shape[1] + 2.2, (height + 0.35) * shape[0] + 0.6)
        figure, grid = plt.subplots(
            *shape, figsize=size, layout="constrained", squeeze=False, sharex=True, sharey=True
        )
        for axes, (frame, index) in zip(grid, np.ndindex(len(titles), len(targets)), strict=True):
            target = targets[index]
            panels = {name: values[frame, ..., index] for name, values in maps.items()}
            low, high = np.nanpercentile([panels[name] for name in panels if name != "sd"], [0.1, 99.9])
            is_rain = target.trace is not None
            norm = PowerNorm(0.5, 0, max(high, target.scale)) if is_rain else Normalize(low, high)
            for ax, (name, values) in zip(axes, panels.items(), strict=True):
                style: dict[str, Any] = {"cmap": "YlGnBu" if is_rain else "viridis", "norm": norm}
                style = {"cmap": "magma", "vmin": 0} if name == "sd" else style
                mesh = ax.pcolormesh(columns, rows, values, shading="nearest", rasterized=True, **style)
                ax.set_facecolor(_GAP_COLOUR)
                ax.set_title(
                    f"{name}: {titles[frame]}".removesuffix(": ") if ax is axes[0] else name,
                    loc="left",
                    fontsize=9,
                )
                if ax in axes[-2:]:
                    figure.colorbar(
                        mesh, ax=ax, label=target.name + (f" ({target.units})" if target.units else "")
                    )
        grid[0, 0].yaxis.set_inverted(not is_upright)
        figure.supxlabel(names[1], fontsize=10)
        figure.supylabel(names[0], fontsize=10)
    return figure
