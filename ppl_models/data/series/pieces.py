"""Series cut to one size, and the tasks that training draws from them."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.spatial import KDTree

from ppl_models.data.task import Points, Task

FEWEST_SERIES = 8  # With fewer, none can be spared for validation, so the ends of all are held out.
MOST_POINTS = 256  # in a task. Attention and the set convolution cost points times points or cells.

_WINDOW_POINTS = (8, 128)  # the fewest that show a shape, and the most that leave room for denser stretches
_FORECASTS, _GAPS, _BY_VALUE = 0.2, 0.1, 0.2  # shares of tasks; the rest split their points at random


class Pieces(eqx.Module):
    """A batch of padded series, or parts of series. Each task is one of them, split in two."""

    points: Points

    @property
    def needs_double_precision(self) -> bool:
        return False

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task:
        """Every size of context is as likely, from none to all but one."""
        keys = jax.random.split(key, 4)
        points = jax.tree.map(jnp.asarray, self.points)
        points = points.at(jax.random.randint(keys[0], (tasks,), 0, len(points.x)))
        noise = jax.random.uniform(keys[1], points.y.shape)
        kind, first = jax.random.uniform(keys[2], (tasks, 1, 1)), points.x[..., :1]

        def at_random(values: jax.Array, key: PRNGKeyArray) -> jax.Array:
            """The entry of one live value in each task."""
            chances = jnp.where(points.live, jax.random.uniform(key, noise.shape), -1).reshape(tasks, -1)
            flat = jnp.broadcast_to(values, noise.shape).reshape(tasks, -1)
            return flat[jnp.arange(tasks), chances.argmax(axis=1)][:, None, None]

        centre_key, cut_key = jax.random.split(keys[3])
        centre = jnp.concatenate(
            [at_random(axis[..., None], centre_key) for axis in points.x.mT.swapaxes(0, 1)], -1
        )
        order = jnp.select(
            [kind < limit for limit in np.cumsum([_FORECASTS, _GAPS, _BY_VALUE])],
            [first, -jnp.sum((points.x - centre) ** 2, axis=-1, keepdims=True), noise],
            noise[..., :1],
        )
        is_context = order < at_random(order, cut_key)
        context, target = (points._replace(live=points.live & part) for part in (is_context, ~is_context))
        return Task((context,), target)


class HeldOutStations(eqx.Module):
    """Each task is a piece, whose targets are the stations that `is_held` marks."""

    points: Points
    is_held: np.ndarray

    @property
    def needs_double_precision(self) -> bool:
        return False

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task:
        chosen = jnp.resize(jax.random.permutation(key, len(self.is_held)), (tasks,))
        points, is_held = jax.tree.map(
            lambda values: jnp.asarray(values)[chosen], (self.points, self.is_held)
        )
        return Task(
            (points._replace(live=points.live & ~is_held),), points._replace(live=points.live & is_held)
        )


class Span(NamedTuple):
    """The extent of a task along each axis, and whether that is a window on series that are longer."""

    size: np.ndarray
    is_window: bool


def choose_span(series: list[np.ndarray], least: float | None = None, has_stations: bool = False) -> Span:
    """From each series' coordinates. Long series, or too few that are not of stations, get a window.

    It is at `least` so wide along the first coordinate, if the series are.
    """
    extents, typical = np.array([np.ptp(x, axis=0) for x in series]), np.median([len(x) for x in series])
    extents = extents[extents.any(axis=1)] if extents.any() else extents
    whole = np.minimum(extents.max(axis=0), 2 * np.quantile(extents, 0.9, axis=0, method="higher"))
    whole = np.where(whole > 0, whole, np.ptp(np.vstack(series), axis=0))
    are_few = len(series) < FEWEST_SERIES and not has_stations
    count = int(np.clip(typical / 12, *_WINDOW_POINTS) if are_few else _WINDOW_POINTS[1])
    if typical <= (count if are_few else MOST_POINTS):
        return Span(whole, False)
    radii = [
        KDTree(x / whole).query(x[:: len(x) // 200 + 1] / whole, [count], p=np.inf)[0]
        for x in (np.unique(x, axis=0) for x in series[:200])
        if len(x) > count
    ]
    if not radii:
        return Span(whole, False)
    return Span(whole * min(max(2 * np.median(np.vstack(radii)), (least or 0) / whole[0]), 1), True)


def cut(x: np.ndarray, series: list[np.ndarray], span: Span, rng: np.random.Generator) -> list[tuple]:
    """Each piece's rows and centre. A series that is too long or too full gives pieces that overlap."""
    pieces, total = [], sum(map(len, series))
    for rows in series:
        scaled = x[rows] / span.size
        if not span.is_window and np.ptp(scaled, axis=0).max() <= 1 + 1e-9:
            parts = np.array_split(rng.permutation(rows), -(-len(rows) // MOST_POINTS))
            pieces += [(part, (x[rows].min(axis=0) + x[rows].max(axis=0)) / 2) for part in parts]
            continue
        count = max(len(rows) // 16, 2000 * len(rows) // total if span.is_window else 0, 2)
        centres = rng.permutation(len(rows))[:count]
        for centre, near in zip(
            centres, KDTree(scaled).query_ball_point(scaled[centres], 0.5, p=np.inf), strict=True
        ):
            pieces.append((rng.permutation(rows[sorted(near)])[:MOST_POINTS], x[rows[centre]]))
    return pieces


def typical_gap(pieces: list[np.ndarray]) -> float:
    """The median distance from a point to the nearest other place in its piece."""
    distinct = [np.unique(x, axis=0) for x in pieces[:: len(pieces) // 500 + 1]]
    gaps = [KDTree(x).query(x, [2])[0] for x in distinct if len(x) > 1]
    return float(np.median(np.vstack(gaps))) if gaps else np.inf
