"""Predictions at scattered places, interpolated between the four cells around each."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from ppl_models.data.columns import warn
from ppl_models.data.fields.dimensions import Key
from ppl_models.data.fields.stations import Places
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
        answers.scene.note_gaps(frames)
        named: Iterator[tuple[str, np.ndarray]] = zip(
            drawn, answers.draws(keys, frames, draws, smooth), strict=True
        )
        for group in (answers.summaries(keys, frames, level).items(), named):
            for name, maps in group:
                values[name][rows] = sum(weight[:, None] * maps[cells] for cells, weight in corners)
    return {
        prefix + name: own[:, index]
        for index, prefix in enumerate(prefixes(targets))
        for name, own in values.items()
    }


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
