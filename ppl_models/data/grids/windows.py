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
from ppl_models.data.grids.training_data import Split, TrainingFields
from ppl_models.data.task import Cells, Task
from ppl_models.errors import InputError

WHOLE_POOL = 2**26  # numbers, which take 256 MB

_PARTIAL_POOL = 2**24  # Smaller, since one is read afresh for each stretch of steps.
_WIDEST_PATCH, _FRAMES_IN_A_PATCH = 96, 8  # Larger patches are quicker to read, and make a pool less varied.
_ANCHORS = 2**18  # One size for every pool, so that a training step compiles once.
_WITHOUT_CLIMATOLOGY = 0.2  # the share of tasks, so that the process works on other regions too


class Windows(eqx.Module):
    """`y` and `side` are frames × rows × columns × channels.

    Attributes:
        corners: Where each frame's patch starts on the grid.
        anchors: Frame, row and column of some values that can be targets. Each window holds one.
        x, climatology, scored: Maps of the whole grid.
    """

    y: np.ndarray
    side: np.ndarray
    corners: np.ndarray
    anchors: np.ndarray
    x: np.ndarray
    climatology: np.ndarray
    scored: np.ndarray
    shape: tuple[int, int] = eqx.field(static=True)
    shares: tuple[float, float] | None = eqx.field(static=True)
    scores_context: bool = eqx.field(static=True)
    mirrors: bool = eqx.field(static=True)

    @property
    def needs_double_precision(self) -> bool:
        return False

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task[Cells]:
        count = 7 + numbers_needed((*self.shape, self.y.shape[3]))
        return jax.vmap(self._one)(jax.random.uniform(key, (tasks, count), "float32"))

    def _one(self, uniforms: Array) -> Task[Cells]:
        which, shift, keeps, turns, others = jnp.split(uniforms, [1, 3, 4, 7])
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
        live = ~jnp.isnan(y)
        climatology = jnp.where(keeps < _WITHOUT_CLIMATOLOGY, np.nan, climatology)
        context = Cells(x, side, climatology, y, live & random_context(others, y.shape, self.shares))
        return Task((context,), context._replace(live=live & scored & (~context.live | self.scores_context)))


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
    scores_context: bool,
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
    y, side = (np.empty((frames, *sides, len(group)), "f4") for group in (data.targets, data.encoding.inputs))
    corners, start = np.empty((frames, 2), "int32"), 0
    for keys, box in patches:
        here = slice(start, start := start + len(keys))
        (y[here], side[here]), corners[here] = data.read(keys, box), [axis.start for axis in box]
        y[here][:, ~cut(split.visible[..., None], box, False)[..., 0]] = np.nan

    scored = cut(split.scored[..., None], grid, False)
    tried = rng.integers(y.shape[:3], size=(4 * _ANCHORS, 3), dtype="int32")
    places = tuple((corners[tried[:, 0]] + tried[:, 1:]).T)
    anchors = tried[~np.isnan(y[tuple(tried.T)]).all(axis=1) & scored[places][:, 0]]
    if not len(anchors):
        raise InputError(f"{data.targets[0].title} is almost all NaN. Crop it to where it has values.")
    return Windows(
        y,
        side,
        corners,
        np.resize(anchors, (_ANCHORS, 3)),
        data.encoding.positions(grid, data.encoding.lattice),
        cut(data.background.climatology, grid, None),
        scored,
        shape,
        shares,
        scores_context,
        mirrors,
    )


def _channels(data: TrainingFields) -> int:
    return len(data.targets) + len(data.encoding.inputs)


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
