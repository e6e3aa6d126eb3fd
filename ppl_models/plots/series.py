"""A neural process's picture of some series: their context, its bands and its draws."""

import math
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ppl_models.data.columns.cells import as_labels
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.columns.targets import Classes
from ppl_models.data.grids.dimensions import GRIDS, find_axis
from ppl_models.data.io.dataframes import Table
from ppl_models.data.series.encoding import read_places
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.errors import InputError
from ppl_models.plots.style import colours, house_style
from ppl_models.predictors.predictor import Predictor
from ppl_models.runs.run import Run

_POINTS = {1: 200, 2: 40}  # along each axis
_WINDOWS = 1.5  # at the end of a long series


def plot_series(
    run: Run,
    context: Table | None = None,
    *,
    test: Table | None = None,
    count: int = 6,
    draws: int = 3,
    inference: str | None = None,
    seed: int | None = None,
) -> Figure:
    """Draw a process on some series: their context, its mean, its 90% interval and its draws.

    Two coordinates give maps of the mean and the sd. Side inputs and error bars are those of the nearest row,
    or on a map, numbers interpolated between the rows. Of a series that is cut into windows, the end is
    shown.

    Args:
        run: A process on series.
        context: What has been seen of the series. Without it, the prior is drawn.
        test: Rows that are drawn, but not given to the model.
        count: How many series, from the first on.
        draws: How many draws of each curve.
        inference, seed: As for `Run.predict`.

    Returns:
        A figure with a panel for each series and target.

    Raises:
        InputError: If the run is not of series, or the data cannot be used.
    """
    if not isinstance(run.preprocessor, SeriesPreprocessor):
        raise InputError("This draws a neural process. For a network, use `audit`, `compare` or `prior`.")
    if count < 1:
        raise InputError(f"Cannot draw {count} series. Give a count from 1 up.")
    encoding, flat = run.preprocessor.encoding, len(run.preprocessor.encoding.coordinates) == 1
    has_classes = isinstance(encoding.target, Classes)
    if len(encoding.coordinates) > 2 - has_classes:
        raise InputError("There are too many coordinates to draw. Predict along one of them, and plot that.")
    given, held = (_by_series(run, table) for table in (context, test))
    names = list(given or held)[:count] or [("prior",) * len(encoding.series)]
    lattices = [_lattice(run, name, [rows[name] for rows in (given, held) if name in rows]) for name in names]
    options: dict[str, Any] = {"draws": draws, "smooth": draws > 0} if flat and not has_classes else {}
    predicted = run.predict(
        pd.concat(lattices, ignore_index=True), context=context, inference=inference, seed=seed, **options
    )

    panels = [(index, target) for index in range(len(names)) for target in encoding.target.names]
    columns = min(len(panels), max(len(encoding.target.names), 3)) if flat else 2
    rows = math.ceil(len(panels) / columns) if flat else len(panels)
    with house_style():
        size = (max(4.2 * columns, 7), 2.8 * rows + 0.5)
        figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
        for place, (index, target) in enumerate(panels):
            part = predicted.iloc[index * len(lattices[0]) :][: len(lattices[0])]
            new = part.iloc[:, lattices[0].shape[1] :]
            new = (
                new.rename(columns=lambda name, target=target: name.removeprefix(f"{target}_"))
                if encoding.target.outputs
                else new
            )
            points = [_points(run, rows.get(names[index]), target) for rows in (given, held)]
            title = (
                ", ".join(f"{a} {b}" for a, b in zip(encoding.series, names[index], strict=True))
                if given or held
                else "prior"
            )
            x = [lattices[index][axis.name].to_numpy() for axis in encoding.coordinates]
            if flat:
                (_draw_classes if has_classes else _draw_curve)(grid.flat[place], x[0], new, *points)
                grid.flat[place].set(xlabel=encoding.coordinates[0].name, ylabel=target)
                grid.flat[place].set_title(title, loc="left")
            else:
                labels = [axis.name for axis in encoding.coordinates]
                _draw_maps(
                    grid[place], labels, x, new, points[0], points[1], f"{title}: {target}".removeprefix(": ")
                )
        if flat:
            for ax in grid.flat[len(panels) :]:
                ax.remove()
            key = {
                label: handle
                for ax in figure.axes
                for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
            }
            figure.legend(key.values(), key.keys(), loc="outside lower center", ncols=len(key))
    return figure


def _by_series(
    run: Run[SeriesPreprocessor, Predictor], table: Table | None
) -> dict[tuple[str, ...], pd.DataFrame]:
    if table is None:
        return {}
    frame = run.preprocessor.read_context(table, run.file_settings)
    members = sorted(
        run.preprocessor.encode(frame, run.file_settings, observed=True).members.items(),
        key=lambda item: item[1][0],
    )
    return {name: frame.iloc[rows] for name, rows in members}


def _lattice(
    run: Run[SeriesPreprocessor, Predictor], name: tuple[str, ...], known: list[pd.DataFrame]
) -> pd.DataFrame:
    """Over the known rows and a little beyond, and over at least half a training task."""
    encoding, axes = run.preprocessor.encoding, run.preprocessor.encoding.coordinates
    span = np.array(run.predictor.traits.span)
    others = [column.name for column in (*encoding.inputs, *encoding.error_bars)]
    if known:
        rows = pd.concat(known)
        places = read_places(rows, axes, run.file_settings)
        x = np.column_stack([axis.to_model(along) for axis, along in zip(axes, places.T, strict=True)])
        low = x.min(axis=0)
        if encoding.window is not None and len(axes) == 1:
            low = np.maximum(low, x.max(axis=0) - _WINDOWS * span)
        middle, half = (low + x.max(axis=0)) / 2, np.maximum(0.58 * (x.max(axis=0) - low), span / 4)
    elif {column.name for column in encoding.inputs} - {axis.name for axis in axes}:
        raise InputError(
            "This process has side inputs, so its prior depends on them. Give a context or test rows."
        )
    else:
        middle = np.array([axis.to_model(np.array([axis.low, axis.high])).mean() for axis in axes])
        half = span / 2
    lines = np.linspace(middle - half, middle + half, _POINTS[len(axes)]).T
    lattice = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, len(axes))
    nearest = rows.filter(others).iloc[KDTree(x).query(lattice)[1]] if known else pd.DataFrame(lattice[:, :0])
    if known and len(axes) == 2:
        numbers = [
            column.name for column in encoding.inputs if isinstance(column, Numeric) and column.name in rows
        ]
        smooth = {
            name: _interpolated(x, as_numbers(rows[name]), lattice)
            for name in numbers
            if name not in [axis.name for axis in axes]
        }
        nearest = nearest.assign(**smooth)
    columns = {axis.name: axis.to_user(along) for axis, along in zip(axes, lattice.T, strict=True)}
    return nearest.reset_index(drop=True).assign(**columns, **dict(zip(encoding.series, name, strict=True)))


def _interpolated(x: np.ndarray, values: np.ndarray, lattice: np.ndarray) -> np.ndarray:
    """By inverse distance, which is smooth and stays within the values' range."""
    if not len(known := np.flatnonzero(~np.isnan(values))):
        return np.full(len(lattice), np.nan)
    known = known[:: len(known) // 1000 + 1]
    weights = (cdist(lattice, x[known]) + 1e-9) ** -3
    return weights @ values[known] / weights.sum(axis=1)


def _points(run: Run[SeriesPreprocessor, Predictor], rows: pd.DataFrame | None, target: str) -> list[Any]:
    """Each coordinate, and then the values."""
    if rows is None:
        return []
    axes, settings = run.preprocessor.encoding.coordinates, run.file_settings
    places = zip(axes, read_places(rows, axes, settings).T, strict=True)
    return [
        *(axis.to_user(axis.to_model(along)) for axis, along in places),
        as_labels(rows[target]).to_numpy()
        if isinstance(run.preprocessor.target, Classes)
        else as_numbers(rows[target]),
    ]


def _draw_curve(ax: Axes, x: np.ndarray, predicted: pd.DataFrame, given: list[Any], held: list[Any]) -> None:
    blue, orange = colours(["model", "test"]).values()
    ax.fill_between(
        x, predicted["lower"], predicted["upper"], color=blue, alpha=0.2, linewidth=0, label="90% interval"
    )
    for _, draw in predicted.filter(regex=r"^draw_\d+$").items():
        ax.plot(x, draw, color=blue, linewidth=0.6, alpha=0.7, label="draws")
    ax.plot(x, predicted["mean"], color=blue, linewidth=1.8, label="mean")
    if held:
        ax.plot(*held, "x", color=orange, markersize=4, label="test")
    if given:
        ax.plot(*given, ".", color="black", markersize=6, label="context")
    ax.set_xlim(x[0], x[-1])
    if np.issubdtype(x.dtype, np.datetime64):
        ax.tick_params(axis="x", labelrotation=30)


def _draw_classes(
    ax: Axes, x: np.ndarray, predicted: pd.DataFrame, given: list[Any], held: list[Any]
) -> None:
    """Each class's probability, with the rows of that class marked above it."""
    for name, colour in colours([name for name in predicted if name.startswith("p_")]).items():
        ax.plot(x, predicted[name], color=colour, label=name)
        for rows, marker, height in ((given, ".", 1.05), (held, "x", 1.1)):
            if rows:
                along = rows[0][rows[1] == name.removeprefix("p_")]
                ax.plot(along, np.full(len(along), height), marker, color=colour, markersize=5)
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.15))
    ax.tick_params(axis="x", labelrotation=30 * np.issubdtype(x.dtype, np.datetime64))


def _draw_maps(
    axes: Any,
    labels: list[str],
    x: list[np.ndarray],
    predicted: pd.DataFrame,
    given: list[Any],
    held: list[Any],
    title: str,
) -> None:
    spread = "sd_function" if predicted["sd_function"].notna().all() else "sd"
    is_turned = any(find_axis(north, labels[:1]) or find_axis(east, labels[1:]) for north, east in GRIDS)
    across, up = (1, 0) if is_turned else (0, 1)
    for ax, name, palette in zip(axes, ("mean", spread), ("viridis", "magma"), strict=True):
        maps = [
            np.reshape(values, (_POINTS[2], -1)) for values in (x[across], x[up], predicted[name].to_numpy())
        ]
        mesh = ax.pcolormesh(*maps, cmap=palette, shading="nearest", rasterized=True)
        ax.set(xlabel=labels[across], ylabel=labels[up])
        if find_axis("latitude", [labels[up]]):
            ax.set_aspect(1 / np.cos(np.radians(np.clip(x[up].mean(), -80, 80))))
        for marks, marker in ((given, "o"), (held if name == "mean" else [], "s")):
            if marks:
                fill = (
                    {"c": marks[2], "cmap": palette, "norm": mesh.norm} if name == "mean" else {"c": "none"}
                )
                ax.scatter(
                    marks[across], marks[up], s=16, marker=marker, edgecolors="white", linewidths=0.6, **fill
                )
        ax.figure.colorbar(mesh, ax=ax)
        ax.set_title(f"{title}, {name}", loc="left")
