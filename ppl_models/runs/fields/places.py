"""Predictions at scattered places, interpolated between the four cells around each."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import ndtri

from ppl_models.data.columns.cells import warn
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.stations import Places
from ppl_models.runs.fields.answers import Answers
from ppl_models.runs.prediction import prefixes

Corners = list[tuple[tuple[np.ndarray, ...], np.ndarray]]


def at_places(
    answers: Answers, places: Places, level: float, draws: int, smooth: bool
) -> dict[str, np.ndarray]:
    """Columns for the table's rows."""
    targets, drawn = answers.scene.encoding.names, [f"draw_{index}" for index in range(draws)]
    values = {name: np.full((len(places.table), len(targets)), np.nan) for name in (*answers.names, *drawn)}
    if blank := len(places.table) - sum(map(len, places.members.values())):
        warn(f"{blank} row(s) lack a coordinate or a date, so their predictions are empty.")
    for _, keys, frames in answers.batches() if places.members else ():
        rows, corners = _corners(answers, places, keys)
        for cells, _ in corners:
            frames.wanted[cells] = True
        answers.scene.settle_wanted(frames, everywhere=answers.config.score.everywhere)
        own = _interpolated(answers.summaries(keys, frames, level), corners)
        for name, maps in zip(drawn, answers.draws(keys, frames, draws, smooth), strict=True):
            own |= _interpolated({name: maps}, corners)
        if answers.scene.encoding.inputs:
            usable = frames.wanted.any(axis=-1, keepdims=True)
            grid = _interpolated({"side": np.where(usable, frames.side, np.nan)}, corners)["side"]
            _move_to_own_inputs(answers, places, rows, grid, own, level)
        for name, column in own.items():
            values[name][rows] = column
    return {
        prefix + name: own[:, index]
        for index, prefix in enumerate(prefixes(targets))
        for name, own in values.items()
    }


def _interpolated(maps: dict[str, np.ndarray], corners: Corners) -> dict[str, np.ndarray]:
    """From the corners that have a value, which at a coast is not all."""
    result = {}
    for name, own in maps.items():
        values = np.array([own[cells] for cells, _ in corners])
        weights = np.array([weight for _, weight in corners])[..., None] * ~np.isnan(values)
        total = weights.sum(axis=0)
        result[name] = np.sum(weights * np.nan_to_num(values), axis=0) / np.where(total > 0, total, np.nan)
    return result


def _move_to_own_inputs(
    answers: Answers,
    places: Places,
    rows: np.ndarray,
    grid: np.ndarray,
    columns: dict[str, np.ndarray],
    level: float,
) -> None:
    """From the side inputs of the `grid` to the table's own, allowing for doubt about the slopes."""
    scene, given = answers.scene, []
    for variable in scene.encoding.inputs:
        refuse_codes(
            values := places.side_input(variable),
            f"Column {variable.name!r}",
            scene.real_values,
            (variable.low, variable.high),
        )
        given.append(variable.to_model(values[rows]))
    offsets, rng = np.nan_to_num(np.column_stack(given) - grid), np.random.default_rng(answers.seed)
    for index, target in enumerate(scene.encoding.targets):
        if not (slopes := scene.slopes(index, offsets)):
            return
        own = {name: values[:, index] for name, values in columns.items() if name != "p_dry"}
        doubt, normals = slopes.doubt(offsets) * target.scale, rng.normal(size=(len(own), offsets.shape[1]))
        for (name, values), normal in zip(own.items(), normals, strict=True):
            centre = 0 if name.startswith("sd") else target.centre
            moved = slopes.moved((values - centre) / target.scale, offsets, is_spread=name.startswith("sd"))
            error = (offsets * slopes.spread) @ normal if name.startswith("draw") else 0
            values[:] = (moved + error) * target.scale + centre
        for name in ("sd", "sd_function"):
            own[name][:] = np.hypot(own[name], doubt)
        if not slopes.is_relative:
            for name, side in (("lower", -1), ("upper", 1)):
                own[name][:] = own["mean"] + side * np.hypot(
                    own[name] - own["mean"], ndtri((1 + level) / 2) * doubt
                )


def _corners(answers: Answers, places: Places, keys: Sequence[Key]) -> tuple[np.ndarray, Corners]:
    rows = np.concatenate([places.members[key] for key in keys])
    frame = np.repeat(np.arange(len(keys)), [len(places.members[key]) for key in keys])
    cells = places.cells(answers.scene.lattice)[rows].round(3) - [side.start for side in answers.box]
    ends, part = (np.floor(cells).astype(int), np.ceil(cells).astype(int)), cells % 1
    return rows, [
        (
            (frame, ends[up][:, 0], ends[right][:, 1]),
            np.abs(1 - up - part[:, 0]) * np.abs(1 - right - part[:, 1]),
        )
        for up, right in product((0, 1), repeat=2)
    ]
