"""Matching the rows to predict with the context of their series."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from scipy.spatial import KDTree

from ppl_models.data.series.encoding import Name, Rows, SeriesEncoding
from ppl_models.data.task import Points, Seed, Task, shifted
from ppl_models.errors import InputError, listing, warn

_ROUNDING = 1e-4  # in encoded units, by which a row in single precision may differ from itself as text


class SeriesTask(NamedTuple):
    """A task, the `rows` of its targets in their table, and the `shift` taken from its coordinates."""

    name: Name
    task: Task[Points]
    rows: np.ndarray
    shift: np.ndarray

    def at(self, targets: np.ndarray) -> "SeriesTask":
        """With only some of its targets."""
        task = replace(self.task, target=self.task.target.at(targets))
        return self._replace(task=task, rows=self.rows[targets])


def pair_up(encoding: SeriesEncoding, targets: Rows, context: Rows | None, seed: int) -> list[SeriesTask]:
    """One task for each series, or each window on it. No result depends on the order of either table."""
    context = Rows(targets.points, {}) if context is None else context
    tasks: list[SeriesTask] = []
    for name, rows in targets.members.items():
        given = context.points.at(_in_order(context.points, context.members.get(name, rows[:0])))
        rows = _in_order(targets.points, rows)
        task = Task((given,), targets.points.at(rows), Seed(seed, "\0".join(name)))
        whole = SeriesTask(name, encoding.with_baselines(task), rows, np.zeros(len(encoding.coordinates)))
        tasks += [whole] if encoding.window is None else _windows(whole, encoding)
    return tasks


def warn_of_priors(encoding: SeriesEncoding, tasks: list[SeriesTask], context: Rows | None) -> None:
    names = dict.fromkeys(series.name[: len(encoding.series)] for series in tasks)
    absent = [name for name in names if context is None or not len(context.members.get(name, ()))]
    if absent and encoding.series:
        listed = listing(", ".join(name) for name in absent)
        warn(f"{len(absent)} series have no context, and get the model's prior: {listed}.")
    elif absent:
        warn("There is no context, so these are the predictions of the model's prior.")
    alone = [series for series in tasks if not len(series.task.context.x)]
    if far := sum(len(series.rows) for series in alone if series.name[: len(encoding.series)] not in absent):
        warn(f"{far} row(s) are further from any context than the model looks, and get its prior.")


def without_repeats(tasks: list[SeriesTask]) -> list[SeriesTask]:
    """Without the targets that are in their context too, since a score on those would flatter."""
    kept, count = [], 0
    for series in tasks:
        given, asked = (np.hstack([one.x, one.y]) for one in (series.task.context, series.task.target))
        is_new = KDTree(given).query(asked, p=np.inf, distance_upper_bound=_ROUNDING)[0] == np.inf
        count += int(np.sum(~is_new))
        if is_new.any():
            kept.append(series.at(is_new))
    if not kept:
        raise InputError("Every row to score is also in the context. Score other rows, or give no context.")
    if count:
        warn(f"Left out {count:,} row(s) from the score, which are also in the context.")
    return kept


def split_at_random(rows: Rows, seed: int) -> tuple[Rows, Rows]:
    """Half of each series as its targets, and the other half as its context."""
    rng = np.random.default_rng(seed)
    halves = {
        name: np.array_split(rng.permutation(_in_order(rows.points, members)), 2)
        for name, members in rows.members.items()
    }
    targets, context = (
        Rows(rows.points, {name: two[half] for name, two in halves.items()}) for half in (0, 1)
    )
    return targets, context


def _in_order(points: Points, rows: np.ndarray) -> np.ndarray:
    return rows[np.lexsort(np.hstack(jax.tree.leaves(points.at(rows))).T[::-1])]


def _windows(whole: SeriesTask, encoding: SeriesEncoding) -> Iterator[SeriesTask]:
    """Targets go in tiles half a window wide, each with the context in a window around it.

    Near the context's ends the window leans inwards, so that a forecast keeps as much context as it can.
    With a baseline, a tile that would have none takes the nearest, and so lies outside its own window.
    """
    context, target, window = whole.task.context, whole.task.target, np.array(encoding.window)

    def around(centre: np.ndarray) -> Points:
        ends = np.searchsorted(context.x[:, 0], centre[0] + window[0] * np.array([-0.5, 0.501]))
        band = context.at(slice(*ends))
        return band.at(np.all(np.abs(band.x - centre) <= 0.5001 * window, axis=1))

    known = (context if len(context.x) else target).x
    anchor = known.max(axis=0)
    tiles, tile_of = np.unique(np.round((target.x - anchor) / (window / 2)), axis=0, return_inverse=True)
    order = np.argsort(tile_of, kind="stable")
    for tile, rows in zip(tiles, np.split(order, np.cumsum(np.bincount(tile_of))[:-1]), strict=True):
        middle = anchor + tile * window / 2
        inwards = np.minimum(np.maximum(middle, known.min(axis=0) + window / 2), anchor - window / 2)
        centre = np.clip(inwards, middle - window / 4, middle + window / 4)
        if not len((near := around(centre)).x) and len(context.x) and encoding.baselines:
            nearest = context.x[np.abs(context.x - middle).argmin()]
            near = around(centre := nearest + np.sign(middle - nearest) * window / 4)
        name = (*whole.name, f"window {tile.astype(int).tolist()}")
        task = Task((near,), target.at(rows), whole.task.seed._replace(name="\0".join(name)))
        yield SeriesTask(name, shifted(task, centre), whole.rows[rows], centre)
