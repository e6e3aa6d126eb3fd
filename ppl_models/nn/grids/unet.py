"""The default convolutional body: smoothed contexts, a U-Net, and for a latent a decoder and a guide."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.data.grids.offsets import at_offsets, from_offsets
from ppl_models.data.task import Cells, Task
from ppl_models.nn.dense import Dense, Perceptron, leaky_relu
from ppl_models.nn.folding import folded, unfolded
from ppl_models.nn.grids.layers import Block, blurred, flagged, through
from ppl_models.nn.grids.process import GriddedBody, by_target
from ppl_models.nn.heads import GridHead
from ppl_models.nn.neural_process import Encoded

STRIDE = 4  # The U-Net halves the resolution twice.

_BLURS = ((6.0, 15), (2.5, 7), (1.0, 3))  # width and reach, in cells
_WEAK = 0.03  # Where the context is thinner than this, a wider blur takes over.
_LATENT_BLOCKS = (
    3  # in the decoder and in the guide. Each lets a draw of the latent reach four cells further.
)


def context_channels(
    targets: int, sides: int, has_climatology: bool, others: int, cycles: int, takes_stations: bool
) -> int:
    of_a_set = 2 + 2 * len(_BLURS)
    of_a_target = of_a_set + 2 * has_climatology + (of_a_set + 2) * others + 3 * takes_stations
    return targets * of_a_target + 3 * sides + 4 * cycles


def summarise(context: Cells, head: GridHead, circular: bool) -> tuple[Array, Array]:
    """The network's inputs, and a plain interpolation of the context for it to improve on.

    What is interpolated is the departure from the first further set, and that set's from the climatology.
    """
    climatology, live = head.signal(context.climatology), context.live.astype("float32")
    level, more = jnp.nan_to_num(climatology) if climatology.shape[-1] else 0 * live, list[Array]()
    if context.others is not None:
        level, more = _on_others(head.signal(context.others), level, live, circular)
    if context.phases is not None:
        more.append(flagged(context.phases))
    offset, exact = context.offset, context.exact.astype("float32")
    departures = live * (head.signal(context.y) - (level if offset is None else at_offsets(level, offset)))
    scales, residual, smooth = _interpolated(departures, live, circular, offset)
    if offset is not None:
        more += [live - exact, 2 * jnp.nan_to_num(offset) * jnp.tile(live, 2)]
    parts = [exact, flagged(climatology), flagged(context.side), *scales]
    parts += [2 * _contrast(context.side, live, circular), 5 * residual, *more]
    return jnp.concatenate(parts, axis=-1), level + smooth


def _on_others(others: Array, level: Array, context: Array, circular: bool) -> tuple[Array, list[Array]]:
    """The first set with its gaps filled, and the network's inputs from all of them."""
    targets, live = level.shape[-1], (~jnp.isnan(others)).astype("float32")
    sets = others.shape[-1] // targets
    scales, residual, smooth = _interpolated(jnp.nan_to_num(others - jnp.tile(level, sets)), live, circular)
    first, later = jnp.split(smooth + residual, [targets], axis=-1)
    changes = jnp.concatenate([first, 3 * (later - jnp.tile(first, sets - 1))], axis=-1)
    return level + first, [live, *scales, 5 * residual, changes, 2 * _contrast(changes, context, circular)]


def _interpolated(
    values: Array, live: Array, circular: bool, offset: Array | None = None
) -> tuple[list[Array], Array, Array]:
    """The density and the detail at each scale, what the `live` values have beyond those, and their sum."""
    scales, smooth = [], 0 * live
    spread = [maps if offset is None else from_offsets(maps, offset) for maps in (live, values)]
    for index, (width, reach) in enumerate(_BLURS):
        density, total = jnp.split(blurred(jnp.concatenate(spread, -1), width, reach, circular), 2, -1)
        change = (total - density * smooth) / (density + _WEAK)
        scales += [jnp.log1p(2 * density) / (3 - index), change * (3 if index else 1)]
        smooth += change
    return scales, values - live * (smooth if offset is None else at_offsets(smooth, offset)), smooth


def _contrast(maps: Array, live: Array, circular: bool) -> Array:
    """How each cell of some maps differs from those where the context around it is `live`."""
    values, weight = jnp.nan_to_num(maps), live.max(axis=-1, keepdims=True) * ~jnp.isnan(maps)
    density, total = jnp.split(
        blurred(jnp.concatenate([weight, weight * values], -1), *_BLURS[1], circular), 2, -1
    )
    return ~jnp.isnan(maps) * (density * values - total) / (density + _WEAK)


def _blocks(count: int, channels: int, circular: bool, rng: np.random.Generator) -> tuple[Block, ...]:
    return tuple(Block(channels, circular, rng) for _ in range(count))


class UNet(eqx.Module):
    lift: Dense
    down: tuple[Dense, ...]
    up: tuple[Dense, ...]
    before: tuple[Block, ...]
    bottom: tuple[Block, ...]
    after: tuple[Block, ...]

    def __init__(
        self, inputs: int, widths: tuple[int, ...], depth: int, circular: bool, rng: np.random.Generator
    ) -> None:
        self.lift = Dense(inputs, widths[0], rng)
        self.down = tuple(Dense(4 * widths[level], widths[level + 1], rng) for level in (0, 1))
        self.up = tuple(Dense(widths[level + 1], 4 * widths[level], rng, gain=0.3) for level in (0, 1))
        self.before, self.after = (
            tuple(Block(width, circular, rng) for width in widths[:2]) for _ in range(2)
        )
        self.bottom = _blocks(depth, widths[2], circular, rng)

    def __call__(self, inputs: Array) -> tuple[Array, Array, Array]:
        """Maps at the full, half and quarter resolution."""
        fine = self.before[0](self.lift(inputs))
        middle = self.before[1](self.down[0](folded(fine)))
        coarse = through(self.bottom, self.down[1](folded(middle)))
        middle = self.after[1](middle + unfolded(self.up[1](coarse)))
        return self.after[0](fine + unfolded(self.up[0](middle))), middle, coarse

    @property
    def reach(self) -> int:
        return 2 + 4 + STRIDE * (len(self.bottom) + 1)


class Decoder(eqx.Module):
    """From a standard normal latent at a quarter of the resolution, beside the U-Net's maps.

    The first `shared` of its channels are pooled over the frame.
    """

    hints: tuple[Dense, ...]
    lift: Dense
    bottom: tuple[Block, ...]
    up: tuple[Dense, ...]
    after: tuple[Block, ...]
    last: Dense
    shared: int = eqx.field(static=True)

    def __init__(
        self, widths: tuple[int, ...], sizes: tuple[int, int, int], circular: bool, rng: np.random.Generator
    ) -> None:
        latent, self.shared, outputs = sizes
        channels = (max(widths[0] // 2, 1), widths[0], widths[2])
        self.hints = tuple(Dense(*pair, rng, gain=0.1) for pair in zip(widths, channels, strict=True))
        self.lift = Dense(latent, channels[2], rng)
        self.bottom = _blocks(_LATENT_BLOCKS, channels[2], circular, rng)
        self.up = tuple(Dense(channels[level + 1], 4 * channels[level], rng, gain=0.7) for level in (0, 1))
        self.after = tuple(Block(width, circular, rng) for width in channels[:2])
        self.last = Dense(channels[0], outputs, rng, gain=0.05)

    def __call__(self, latent: Array, memory: tuple[Array, ...]) -> Array:
        if self.shared:
            pooled, local = jnp.split(latent, [self.shared], axis=-1)
            total = pooled.sum(axis=(-3, -2), keepdims=True) / np.sqrt(
                np.prod(latent.shape[-3:-1]), dtype="f4"
            )
            latent = jnp.concatenate([jnp.broadcast_to(total, pooled.shape), local], axis=-1)
        maps = through(self.bottom, self.lift(latent) + self.hints[2](memory[2]))
        for level in (1, 0):
            maps = self.after[level](unfolded(self.up[level](maps)) + self.hints[level](memory[level]))
        return self.last(maps)


class Guide(eqx.Module):
    """From how the targets differ from the first guess, to the latent that would explain it."""

    lift: Dense
    hint: Dense
    blocks: tuple[Block, ...]
    last: Dense

    def __init__(
        self, inputs: int, width: int, latent: int, circular: bool, rng: np.random.Generator
    ) -> None:
        self.lift, self.hint = Dense(STRIDE**2 * inputs, width, rng), Dense(width, width, rng, gain=0.1)
        self.blocks = _blocks(_LATENT_BLOCKS, width, circular, rng)
        self.last = Dense(width, 2 * latent, rng, gain=0.1)

    def __call__(self, inputs: Array, coarse: Array) -> tuple[Array, Array]:
        maps = through(self.blocks, self.lift(folded(inputs, STRIDE)) + self.hint(coarse))
        location, spread = jnp.split(self.last(maps), 2, axis=-1)
        return location, 1e-3 + jax.nn.softplus(spread)


class UNetBody(GriddedBody):
    network: UNet
    readout: Perceptron
    decoder: Decoder | None
    informed: Guide | None
    circular: bool = eqx.field(static=True)
    has_others: bool = eqx.field(static=True)
    takes_stations: bool = eqx.field(static=True)

    def encode(self, task: Task[Cells], head: GridHead) -> Encoded:
        context = task.context
        if self.takes_stations and context.offset is None:
            context = context._replace(offset=jnp.tile(context.y + jnp.nan, 2))
        inputs, smooth = summarise(context, head, self.circular)
        maps = self.network(inputs)
        guess = head.around(smooth, by_target(self.readout(leaky_relu(maps[0])), head))
        if self.decoder is None:
            return Encoded(None, guess=guess)
        zeros = jnp.zeros((*maps[2].shape[:-1], len(self.decoder.lift.weight)), "float32")
        return Encoded(maps, zeros, zeros + 1, guess)

    def decode(self, encoded: Encoded, latent: Array | None, target: Cells, head: GridHead) -> Array:
        if self.decoder is None or latent is None:
            return encoded.guess
        change = by_target(self.decoder(latent, encoded.memory), head)
        return head.moved(jax.lax.stop_gradient(encoded.guess), change)

    def guide(self, prior: Encoded, task: Task, head: GridHead) -> Encoded:
        if self.informed is None:
            return prior
        surprise = head.surprise(jax.lax.stop_gradient(prior.guess), task.target.y)
        marked = task.target.live[..., None] * jnp.concatenate(
            [surprise, 0.5 + 0 * surprise[..., :1]], axis=-1
        )
        return Encoded(None, *self.informed(marked.reshape(*marked.shape[:-2], -1), prior.memory[2]))

    @property
    def reach(self) -> int | None:
        if self.circular or (self.decoder is not None and self.decoder.shared):
            return None
        latent = 0 if self.decoder is None else 2 * STRIDE * (_LATENT_BLOCKS + 1)
        return _BLURS[0][1] * (1 + self.has_others) + 3 * self.takes_stations + self.network.reach + latent

    @property
    def stride(self) -> int:
        return STRIDE

    @property
    def latent_stride(self) -> int | None:
        return STRIDE
