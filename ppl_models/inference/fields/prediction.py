"""Marginals and joint draws from a trained process on a grid."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.distributions.cells import expected, mixture_of, sampled
from ppl_models.inference.fields.tiling import Canvas, Tile, TrainedField, standard_latent
from ppl_models.nn.grids.process import FieldProcess

_FIRST_BLOCK = 2.0**-10  # of the cells

Index = tuple[np.ndarray, ...]


def parameters(trained: TrainedField, canvas: Canvas, draws: int) -> Iterator[tuple[Index, np.ndarray]]:
    """The index of some wanted values, and their likelihood's parameters as draws × values × parameters."""
    for rows, box, core, result in trained.each(_parameters, canvas, draws if trained.plan.latent else 1):
        here = (rows, *core.within(canvas.box)[1:])
        found = np.nonzero(canvas.frames.wanted[here])
        own = np.moveaxis(result, 1, -2)[core.within(box)][found].swapaxes(0, 1)
        if len(found[0]):
            yield (*(index + part.start for index, part in zip(found, here, strict=False)), found[3]), own


def draw(trained: TrainedField, canvas: Canvas, blocks: int, smooth: bool) -> np.ndarray:
    """One joint draw of each frame: of new observations or, if `smooth`, of their mean given the rest."""
    likelihood, rngs = trained.plan.likelihood, [np.random.default_rng([seed, 1]) for seed in canvas.seeds]

    def observe(own: np.ndarray) -> np.ndarray:
        return np.stack([sampled(likelihood, frame, rng) for frame, rng in zip(own, rngs, strict=True)])

    if trained.plan.latent:
        own = _whole(trained, canvas)
        return expected(likelihood, own) if smooth else observe(own)
    frames = canvas.frames._replace(y=canvas.frames.y.copy())
    means = np.array(frames.y)
    for seen, block in _blocks(trained, canvas, blocks):
        own = _whole(trained, canvas._replace(frames=frames._replace(seen=seen)))
        frames.y[block], means[block] = observe(own)[block], expected(likelihood, own)[block]
    return means if smooth else frames.y


def chained_log_density(trained: TrainedField, canvas: Canvas, blocks: int) -> np.ndarray:
    """Of each frame's wanted values that are not seen, each block given those before it."""
    totals = np.zeros(len(canvas.seeds))
    for seen, block in _blocks(trained, canvas, blocks):
        frames = canvas.frames._replace(seen=seen, wanted=block)
        for index, own in parameters(trained, canvas._replace(frames=frames), 1):
            np.add.at(totals, index[0], mixture_of(trained.plan.likelihood, own).log_density(frames.y[index]))
    return totals


def _blocks(trained: TrainedField, canvas: Canvas, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """What is seen, and then wanted, at each step. Blocks are scattered, and each is a little larger.

    Nothing more is fed back once a frame is as full as any in training.
    """
    frames, shares = canvas.frames, trained.plan.shares
    chances = np.stack(
        [1 - np.random.default_rng([seed, 2]).random(frames.y.shape[1:3]) for seed in canvas.seeds]
    )
    turn = np.ceil((count - 1) * (1 - np.log(chances) / np.log(_FIRST_BLOCK))).clip(0)[..., None].astype(int)
    if shares is None and count > 1:  # It was trained on contexts in which a cell has only some targets.
        turn = turn * frames.y.shape[3] + np.arange(frames.y.shape[3])
    seen, unseen = frames.seen, frames.wanted & ~frames.seen
    known = np.maximum(np.sum(seen | unseen, axis=(1, 2, 3), keepdims=True), 1)
    for step in range(count * (frames.y.shape[3] if shares is None and count > 1 else 1)):
        yield seen, (block := unseen & (turn == step))
        has_room = seen.sum(axis=(1, 2, 3), keepdims=True) / known < (shares[1] if shares else 1)
        seen = seen | (block & has_room)


def _whole(trained: TrainedField, canvas: Canvas) -> np.ndarray:
    """For one draw of any latent. The parameters of a value that is not wanted are ones."""
    values = np.ones((*canvas.frames.y.shape, trained.network.head.size), "float32")
    for index, own in parameters(trained, canvas, 1):
        values[index] = own[0]
    return values


def _parameters(network: FieldProcess, tile: Tile, draws: int) -> Array:
    encoded = network.encode(tile.frames)
    if encoded.location is None:
        return network.decode(encoded, None, tile.frames)[:, None]

    def one(draw: Array) -> Array:
        """In opposite pairs, which cancels most of the noise in their mean."""
        raw = standard_latent(network, encoded, tile, draw // 2) * (1 - 2 * (draw % 2))
        return network.decode(encoded, encoded.location + encoded.scale * raw, tile.frames)

    return jax.lax.map(one, jnp.arange(draws)).swapaxes(0, 1)
