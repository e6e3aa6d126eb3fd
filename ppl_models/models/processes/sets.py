"""The parts of a process for sets, whose points may be scattered or the cells of a grid."""

from typing import NamedTuple

import numpy as np

from ppl_models.models.processes.architecture import ATTENTIVE, Architecture
from ppl_models.nn.bodies import OCTAVES, SetBody
from ppl_models.nn.dense import Perceptron
from ppl_models.nn.heads import Head
from ppl_models.nn.refiners.vector import VectorRefiner
from ppl_models.nn.set_networks import HEADS, Attention, DeepSet
from ppl_models.nn.transformer import Transformer


class Sizes(NamedTuple):
    """A point's `values` in a context, its `extras` as a target and its `outputs`, and a task's extent."""

    values: int
    extras: int
    outputs: int
    span: tuple[float, ...]
    points: int


def set_body(architecture: Architecture, sizes: Sizes, rng: np.random.Generator) -> SetBody:
    name, width, is_tnp = architecture.name, architecture.width, architecture.name == "tnp"
    latent = 0 if architecture.refines_guess else architecture.latent
    octaves = None if is_tnp else 0 if architecture.preset else OCTAVES
    places = 0 if octaves is None else len(sizes.span) * (1 + 2 * octaves)
    hidden = [width] * (2 if is_tnp else architecture.depth)

    def deep_set(outputs: int) -> DeepSet:
        pooled = [*hidden, outputs] if latent else [outputs]
        return DeepSet(Perceptron([places + sizes.values, *hidden], rng), Perceptron(pooled, rng))

    direct: DeepSet | Attention | Transformer
    if name not in ATTENTIVE:
        direct = deep_set(width)
    elif architecture.attends_by_distance:
        inputs, widths = (places + sizes.values, places + sizes.extras), _first_widths(architecture, sizes)
        direct = Transformer(inputs, width, widths, rng, mixes_context=is_tnp)
    else:
        direct = Attention(places, places + sizes.values, width, architecture.depth, rng)
    encoder = deep_set(2 * latent) if latent else None
    inputs_to_decoder = places + sizes.extras + width + latent
    decoder = Perceptron([inputs_to_decoder, *hidden[1:], sizes.outputs], rng, last_gain=0.1)
    return SetBody(direct, encoder, decoder, octaves)


def vector_refiner(
    architecture: Architecture, axes: int, head: Head, rng: np.random.Generator
) -> VectorRefiner:
    marks = (head.surprises + 1) * architecture.has_guide
    sizes = max(architecture.width, architecture.latent), architecture.latent, head.size, marks
    return VectorRefiner(axes * (1 + 2 * OCTAVES), architecture.targets, sizes, rng)


def _first_widths(architecture: Architecture, sizes: Sizes) -> np.ndarray:
    """Blocks × heads × axes, from half the gap between points to a good part of the span, in every block."""
    blocks = architecture.depth if architecture.name == "tnp" else 1
    heads = HEADS // 2 if blocks > 1 or len(sizes.span) > 1 else HEADS
    least = 0.5 * sizes.points ** (-1 / len(sizes.span))
    shares = np.geomspace(least, np.clip(8 * least, 0.15 * blocks**0.5, 1), blocks * heads)
    return shares.reshape(heads, blocks).T[..., None] * sizes.span
