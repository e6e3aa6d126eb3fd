"""Every size and choice of a neural process on a grid, and the network that they describe."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from ppl_models.data.grids.encoding import RAIN, FieldEncoding, Likelihood
from ppl_models.models.fields.settings import FieldSettings
from ppl_models.models.processes.assembly import set_body
from ppl_models.models.processes.settings import CONVOLUTIONAL, LATENT
from ppl_models.nn.dense import Dense, Perceptron, normal
from ppl_models.nn.grids.cells import CellBody
from ppl_models.nn.grids.heads import GaussianHead, Head, RainHead
from ppl_models.nn.grids.process import FieldBody, FieldProcess
from ppl_models.nn.grids.residual import ResidualBody, SeparableBlock
from ppl_models.nn.grids.unet import Decoder, Guide, UNet, UNetBody, context_channels

_LEAST_FLOOR = 0.002
_OCTAVES = 5
# The width of the first filter and of the others, the layers in a block, and the blocks.
_THESIS = {("convcnp", "thesis"): (9, 5, 1, 4), ("convcnp", "thesis-xl"): (9, 11, 2, 6)}
_THESIS_LATENT = (11, 3, 2, 9)


class FieldArchitecture(BaseModel, frozen=True):
    """With its parameters, this is all that a run file needs to build the network.

    Attributes:
        shared: How many of the latent's channels are pooled over a frame.
        has_guide: Whether it was trained with a guide, which proposes the latent given the targets.
        shares: The least and the greatest share of cells seen in training, if that was set.
    """

    name: str
    preset: str | None
    targets: int
    sides: int
    has_usual: bool
    likelihood: Likelihood
    noise_floor: float
    width: int
    depth: int
    latent: int
    shared: int
    has_guide: bool
    circular: bool
    homoskedastic: bool
    shares: tuple[float, float] | None

    @classmethod
    def of(
        cls,
        settings: FieldSettings,
        encoding: FieldEncoding,
        *,
        has_usual: bool,
        has_guide: bool,
        shares: tuple[float, float] | None,
    ) -> Self:
        name, preset, targets = settings.name, settings.preset, len(encoding.targets)
        if preset:
            width = latent = settings.width or 128
            depth, shared = _THESIS.get((name, preset), _THESIS_LATENT)[3], width // 2
        elif name in CONVOLUTIONAL:
            width, depth, latent = 32, 4, settings.latent or min(16 + 8 * targets, 48)
            latent, shared = latent + latent // 3 * settings.global_latent, latent // 3
        else:
            width, depth, latent, shared = 64, 3, settings.latent or 32, 0
        floor = max(encoding.rounding, _LEAST_FLOOR)
        return cls(
            name=name,
            preset=preset,
            targets=targets,
            sides=len(encoding.inputs),
            has_usual=has_usual,
            likelihood=encoding.likelihood,
            noise_floor=floor if settings.noise_floor is None else max(settings.noise_floor, 1e-6),
            width=settings.width or width,
            depth=settings.depth or depth,
            latent=latent if name in LATENT else 0,
            shared=shared if settings.global_latent else 0,
            has_guide=has_guide and name in LATENT,
            circular=settings.circular,
            homoskedastic=settings.homoskedastic,
            shares=shares,
        )

    @property
    def is_convolutional(self) -> bool:
        return self.name in CONVOLUTIONAL

    @property
    def trusts_context(self) -> bool:
        return not (self.preset or self.homoskedastic)

    def describe(self) -> str:
        return self.name + (f" ({self.preset})" if self.preset else "")

    def assemble(self, seed: int) -> FieldProcess:
        """The network, with its first parameters."""
        head = RainHead() if self.likelihood == RAIN else GaussianHead(self.noise_floor, self.homoskedastic)
        build = self._residual if self.preset else self._unet if self.is_convolutional else self._on_cells
        return FieldProcess(build(head, np.random.default_rng(seed)), head, self.trusts_context)

    def _unet(self, head: Head, rng: np.random.Generator) -> FieldBody:
        widths, outputs = (self.width, 3 * self.width // 2, 2 * self.width), self.targets * head.size
        inputs = context_channels(self.targets, self.sides, self.has_usual)
        network = UNet(inputs, widths, self.depth, self.circular, rng)
        readout = Perceptron([self.width, self.width, outputs], rng, last_gain=0.02)
        decoder = (
            Decoder(widths, (self.latent, self.shared, outputs), self.circular, rng) if self.latent else None
        )
        marks = self.targets * (head.surprises + 1)
        guide = Guide(marks, widths[2], self.latent, self.circular, rng) if self.has_guide else None
        return UNetBody(network, readout, decoder, guide, self.circular)

    def _residual(self, head: Head, rng: np.random.Generator) -> FieldBody:
        first, size, layers, _ = _THESIS.get((self.name, self.preset or ""), _THESIS_LATENT)
        width, outputs = self.width, self.targets * head.size

        def blocks(count: int) -> tuple[SeparableBlock, ...]:
            return tuple(SeparableBlock(width, size, layers, self.circular, rng) for _ in range(count))

        return ResidualBody(
            kernel=normal(rng, (first, first, self.targets), 1 / first**2),
            lift=Dense(2 * (self.targets + self.sides), width, rng),
            blocks=blocks(self.depth),
            latent=Perceptron([width, width, 2 * width], rng) if self.latent else None,
            later=blocks(self.depth + 2 if self.latent else 0),
            readout=Perceptron([width, *[64] * (0 if self.latent else 4), outputs], rng, last_gain=0.1),
            shared=self.shared,
            circular=self.circular,
        )

    def _on_cells(self, head: Head, rng: np.random.Generator) -> FieldBody:
        extras, marks = 2 * (self.sides + self.targets * self.has_usual), self.targets * (self.targets > 1)
        sizes = (2, self.targets + extras + marks, extras, self.targets * head.size)
        return CellBody(set_body(self.name, sizes, self.width, self.depth, self.latent, _OCTAVES, rng))
