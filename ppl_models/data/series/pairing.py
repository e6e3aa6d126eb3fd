"""Matching the rows that are wanted with the context of their own series."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl_models.data.columns.cells import warn
from ppl_models.data.series.encoding import Name, Rows, SeriesEncoding
from ppl_models.data.task import Points, Task
from ppl_models.errors import InputError, listing


class Pair(NamedTuple):
    """A task, the positions of its targets in their table, and what was taken from its coordinates."""

    name: Name
    task: Task
    rows: np.ndarray
    shift: np.ndarray

    def at(self, targets: np.ndarray) -> "Pair":
        """With only some of its targets."""
        return self._replace(
            task=self.task._replace(target=self.task.target.at(targets)), rows=self.rows[targets]
        )

    def seed(self, run_seed: int) -> int:
        """Its own, so that a series' result does not depend on which others are asked for."""
        digest = zlib.crc32("\0".join(self.name).encode())
        return int(np.random.SeedSequence([run_seed, digest]).generate_state(1)[0] // 2)


def pair_up(encoding: SeriesEncoding, wanted: Rows, context: Rows | None) -> list[Pair]:
    """One task for each series, or each window on it. No result depends on the order of either table."""
    seen = Rows(wanted.points, {}) if context is None else context
    pairs: list[Pair] = []
    for name, rows in wanted.members.items():
        own = seen.points.at(_in_order(seen.points, seen.members.get(name, rows[:0])))
        rows = _in_order(wanted.points, rows)
        whole = Pair(name, Task(own, wanted.points.at(rows)), rows, np.zeros(len(encoding.coordinates)))
        pairs += [whole] if encoding.window is None else _windows(whole, np.array(encoding.window))

    absent = [name for name in wanted.members if not len(seen.members.get(name, ()))]
    if absent and encoding.series:
        names = listing(", ".join(name) for name in absent)
        warn(f"{len(absent)} series have no context, and get the model's prior: {names}.")
    elif absent:
        warn("There is no context, so these are the predictions of the model's prior.")
    blind = [pair for pair in pairs if not len(pair.task.context.x)]
    if far := sum(len(pair.rows) for pair in blind if pair.name[: len(encoding.series)] not in absent):
        warn(f"{far} row(s) are further from any context than the model looks, and get its prior.")
    return pairs


def without_repeats(pairs: list[Pair]) -> list[Pair]:
    """Without the targets that are in their context too, since a score on those would flatter."""
    kept, count = [], 0
    for pair in pairs:
        seen, wanted = ([row.tobytes() for row in np.hstack([own.x, own.y])] for own in pair.task)
        is_new = ~np.array(list(map(set(seen).__contains__, wanted)), bool)
        count += int(np.sum(~is_new))
        if is_new.any():
            kept.append(pair.at(is_new))
    if not kept:
        raise InputError("Every row to score is also in the context. Score other rows, or give no context.")
    if count:
        warn(f"Left out {count:,} row(s) from the score, which are also in the context.")
    return kept


def split_at_random(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """Half of each series as its targets, and the other half as its context."""
    rng = np.random.default_rng(seed)
    halves = {
        name: np.array_split(rng.permutation(_in_order(rows.points, own)), 2)
        for name, own in rows.members.items()
    }
    wanted, context = (
        Rows(rows.points, {name: own[side] for name, own in halves.items()}) for side in (0, 1)
    )
    return wanted, context


def _in_order(points: Points, rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort(np.hstack(points.at(rows)).T[::-1])]


def _windows(whole: Pair, window: np.ndarray) -> Iterator[Pair]:
    """Targets go in tiles half a window wide, each with the context in a window around it.

    Near the context's ends the window leans inwards, so that a forecast keeps as much context as it can.
    """
    context, target = whole.task
    known = (context if len(context.x) else target).x
    anchor = known.max(axis=0)
    tiles, tile_of = np.unique(np.round((target.x - anchor) / (window / 2)), axis=0, return_inverse=True)
    order = np.argsort(tile_of, kind="stable")
    for tile, rows in zip(tiles, np.split(order, np.cumsum(np.bincount(tile_of))[:-1]), strict=True):
        middle = anchor + tile * window / 2
        inwards = np.minimum(np.maximum(middle, known.min(axis=0) + window / 2), anchor - window / 2)
        centre = np.clip(inwards, middle - window / 4, middle + window / 4)
        band = context.at(
            slice(*np.searchsorted(context.x[:, 0], centre[0] + window[0] * np.array([-0.5, 0.501])))
        )
        near = band.at(np.all(np.abs(band.x - centre) <= 0.5001 * window, axis=1))
        task = Task(*(points._replace(x=points.x - centre) for points in (near, target.at(rows))))
        yield Pair((*whole.name, f"window {tile.astype(int).tolist()}"), task, whole.rows[rows], centre)
