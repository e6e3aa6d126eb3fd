"""Training tasks: random windows on a pool of patches, which is all of the data if that is small."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.grids.encoding import cut
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.masks import numbers_needed, random_context
from ppl_models.data.grids.simulated_stations import station_numbers, with_stations
from ppl_models.data.grids.splits import Split
from ppl_models.data.grids.times import phases
from ppl_models.data.grids.training_data import TrainingFields
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Cells, Task
from ppl_models.errors import InputError

WHOLE_POOL = 2**26  # numbers, which take 256 MB

_PARTIAL_POOL = 2**24  # Smaller, since one is read afresh for each stretch of steps.
_WIDEST_PATCH, _FRAMES_IN_A_PATCH = 96, 8  # Larger patches are quicker to read, and make a pool less varied.
_ANCHORS = 2**18  # One size for every pool, so that a training step compiles once.
_WITHOUT_CLIMATOLOGY = 0.2  # the share of tasks, so that the process works on other regions too
_WITHOUT_A_SET = 0.08  # the share of tasks that lack each further set, since a source may be missing
_WITH_GAPS = 0.5  # the share in which earlier frames have gaps like those of a context
# The shares that have none of their own cells, if other sets stand in for those. A forecast never has any,
# but its joint draws feed some back.
_WITHOUT_CELLS, _FORECASTS_WITHOUT_CELLS = 0.4, 0.75


class Windows(eqx.Module):
    """`y`, `side` and any `others` are frames × rows × columns × channels, and any `phases` lack the grid.

    Attributes:
        corners: Where each frame's patch starts on the grid.
        anchors: Frame, row and column of some values that can be targets. Each window holds one.
        x, climatology, bias, scored: Maps of the whole grid.
        is_earlier: For each further set, whether it is an earlier frame.
        without_cells: The share of tasks whose context is those sets alone.
    """

    y: np.ndarray
    side: np.ndarray
    others: np.ndarray | None
    phases: np.ndarray | None
    corners: np.ndarray
    anchors: np.ndarray
    x: np.ndarray
    climatology: np.ndarray
    bias: np.ndarray
    scored: np.ndarray
    is_earlier: tuple[bool, ...] = eqx.field(static=True)
    without_cells: float = eqx.field(static=True)
    shape: tuple[int, int] = eqx.field(static=True)
    shares: tuple[float, float] | None = eqx.field(static=True)
    scores_context: bool = eqx.field(static=True)
    mirrors: bool = eqx.field(static=True)
    has_stations: bool = eqx.field(static=True)
    is_rain: bool = eqx.field(static=True)

    @property
    def needs_double_precision(self) -> bool:
        return False

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task[Cells]:
        count = 7 + self._for_a_set * (1 + len(self.is_earlier)) + 2 * bool(self.is_earlier)
        further = station_numbers((*self.shape, self.y.shape[3])) * self.has_stations
        uniforms = jax.random.uniform(key, (tasks, count + further), "float32")
        return jax.vmap(self._one)(*jnp.split(uniforms, [count], axis=1))

    @property
    def _for_a_set(self) -> int:
        """The uniform numbers that choose its cells."""
        return numbers_needed((*self.shape, self.y.shape[3]))

    def _one(self, uniforms: Array, for_stations: Array) -> Task[Cells]:
        which, shift, keeps, turns, cells, rest = jnp.split(uniforms, [1, 3, 4, 7, 7 + self._for_a_set])
        anchor = jnp.asarray(self.anchors)[(which[0] * _ANCHORS).astype("int32")]
        start = (anchor[1:] - (shift * np.array(self.shape)).astype("int32")).clip(
            0, np.subtract(self.y.shape[1:3], self.shape)
        )

        def window(maps: np.ndarray, *corner: Array) -> Array:
            sizes = (*[1] * (len(corner) - 2), *self.shape, maps.shape[-1])
            part = jax.lax.dynamic_slice(maps, (*corner, jnp.int32(0)), sizes).reshape(sizes[-3:])
            return _mirrored(part, turns < 0.5) if self.mirrors else part

        y, side = (window(maps, anchor[0], *start) for maps in (self.y, self.side))
        corner = jnp.asarray(self.corners)[anchor[0]] + start
        x, climatology, scored = (window(maps, *corner) for maps in (self.x, self.climatology, self.scored))
        live, is_new = ~jnp.isnan(y), keeps < _WITHOUT_CLIMATOLOGY
        climatology = jnp.where(is_new, np.nan, climatology)
        context = Cells(x, side, climatology, y, live & random_context(cells, y.shape, self.shares))
        if self.phases is not None:
            phases = jnp.where(is_new, np.nan, jnp.asarray(self.phases)[anchor[0]])
            context = context._replace(phases=jnp.broadcast_to(phases, (*self.shape, len(phases))))
        if self.others is not None:
            others = window(self.others, anchor[0], *start) + ~is_new * window(self.bias, *corner)
            context = self._with_others(context, others, rest)
        given = with_stations(context, for_stations, is_rain=self.is_rain) if self.has_stations else context
        return Task((given,), context._replace(live=live & scored & (~given.exact | self.scores_context)))

    def _with_others(self, context: Cells, others: Array, uniforms: Array) -> Cells:
        """Earlier frames have no gaps, or their own, or the context's, as a network of stations does."""
        (alone, gaps), each, shape = (
            uniforms[:2],
            uniforms[2:].reshape(len(self.is_earlier), -1),
            context.y.shape,
        )
        masks = jax.vmap(lambda numbers: random_context(numbers, shape, self.shares))(each)
        masks = jnp.where(gaps < _WITH_GAPS / 3, context.live, masks)
        masks |= (gaps > _WITH_GAPS) | ~np.reshape(self.is_earlier, (-1, 1, 1, 1))
        masks &= each[:, -1, None, None, None] > _WITHOUT_A_SET
        others = jnp.where(jnp.concatenate(list(masks), axis=-1), others, np.nan)
        return context._replace(live=context.live & (alone > self.without_cells), others=others)


def _mirrored(maps: Array, turns: Array) -> Array:
    for axis in (0, 1):
        maps = jnp.where(turns[axis], jnp.flip(maps, axis), maps)
    return jnp.where(turns[2], maps.swapaxes(0, 1), maps) if len(maps) == maps.shape[1] else maps


def fits_in_memory(data: TrainingFields, split: Split) -> bool:
    return len(split.keys) * data.encoding.box.size * _channels(data) <= WHOLE_POOL


def pool(
    data: TrainingFields,
    split: Split,
    shape: tuple[int, int],
    rng: np.random.Generator,
    shares: tuple[float, float] | None,
    model: ModelTraits,
    mirrors: bool,
) -> Windows:
    """Windows of `shape`, which may be a little larger than the grid."""
    grid = Box.of(np.maximum(data.encoding.shape, shape).tolist())
    if fits_in_memory(data, split):
        size = max(_PARTIAL_POOL // 8 // grid.size, 1)
        patches = [(split.keys[start : start + size], grid) for start in range(0, len(split.keys), size)]
    else:
        patches = _random_patches(data, split, grid, shape, rng)
    frames, sides = sum(len(keys) for keys, _ in patches), patches[0][1].shape
    encoding = data.encoding
    counts = len(encoding.targets), len(encoding.inputs), data.background.bias.shape[-1]
    y, side, others = (np.empty((frames, *sides, count), "f4") for count in counts)
    corners, start = np.empty((frames, 2), "int32"), 0
    for keys, box in patches:
        here = slice(start, start := start + len(keys))
        (y[here], side[here]), corners[here] = data.read(keys, box), [axis.start for axis in box]
        y[here][:, ~cut(split.visible[..., None], box, False)[..., 0]] = np.nan
        if encoding.others:
            others[here] = data.others(keys, box)

    scored = cut(split.scored[..., None], grid, False)
    tried = rng.integers(y.shape[:3], size=(4 * _ANCHORS, 3), dtype="int32")
    places = tuple((corners[tried[:, 0]] + tried[:, 1:]).T)
    anchors = tried[~np.isnan(y[tuple(tried.T)]).all(axis=1) & scored[places][:, 0]]
    if not len(anchors):
        raise InputError(f"{encoding.names[0]!r} is almost all NaN. Crop it to where it has values.")
    every = [key for keys, _ in patches for key in keys]
    return Windows(
        y,
        side,
        others if encoding.others else None,
        phases(every, encoding.calendar, encoding.cycles) if encoding.cycles else None,
        corners,
        np.resize(anchors, (_ANCHORS, 3)),
        data.encoding.positions(grid, data.encoding.lattice),
        cut(data.background.climatology, grid, None),
        cut(data.background.bias, grid, None),
        scored,
        tuple(bool(one.lag) for one in encoding.others),
        _FORECASTS_WITHOUT_CELLS if encoding.lead else _WITHOUT_CELLS,
        shape,
        shares,
        not model.trusts_context,
        mirrors,
        model.takes_stations,
        encoding.is_rain,
    )


def _channels(data: TrainingFields) -> int:
    return len(data.encoding.targets) * (1 + len(data.encoding.others)) + len(data.encoding.inputs)


def _random_patches(
    data: TrainingFields, split: Split, grid: Box, shape: tuple[int, int], rng: np.random.Generator
) -> list[tuple[list, Box]]:
    """Each is a few frames in a row, around a cell where the target is defined."""
    sides = np.minimum(grid.shape, np.maximum(shape, _WIDEST_PATCH))
    length, land = min(_FRAMES_IN_A_PATCH, len(split.keys)), np.argwhere(data.background.domain.any(axis=-1))
    count = math.ceil(_PARTIAL_POOL / (length * sides.prod() * _channels(data)))
    corners = (rng.choice(land, count) - rng.integers(sides, size=(count, 2))).clip(0, grid.shape - sides)
    firsts = np.sort(rng.integers(len(split.keys) - length + 1, size=count))
    return [
        (split.keys[first : first + length], Box(*map(range, corner, corner + sides)))
        for first, corner in zip(firsts, corners, strict=True)
    ]
