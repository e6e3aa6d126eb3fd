"""The architectures of neural processes on scattered points, put together from the shared parts."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Task
from ppl_models.models.processes.architecture import ATTENTIVE, Architecture, Minibatch
from ppl_models.models.processes.discretisation import KERNEL_REACH, Discretisation
from ppl_models.nn.bodies import Body, ConvolutionalBody, Readout, SetBody
from ppl_models.nn.dense import Dense, Perceptron, normal
from ppl_models.nn.grid_networks import Chain, GridNetwork, Pointwise, Separable, Stack, UNet
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.scattered_process import STATISTICS, ScatteredProcess
from ppl_models.nn.set_convolution import Kernel
from ppl_models.nn.set_networks import Attention, DeepSet

OCTAVES = 5  # of sines and cosines beside a coordinate, without which a deep set learns fine detail slowly
_DECODER_LEVELS = 3  # A decoder runs once for each draw of the latent, so its U-Net is kept shallow.
_THESIS_KERNEL = 2.0  # cells


class ScatteredArchitecture(Architecture, frozen=True):
    """Lengths are in encoded coordinates.

    Attributes:
        axes: How many coordinates a point has.
        rank: That of the covariance between targets, or zero.
        span: The greatest extent of a training task along each axis.
        density: Cells to a unit of each axis; empty without a grid.
        field: The least number of cells that the network sees at once.
        level_sd: How much the mean of a series varies, if the network takes it off.
        most_points: In a training task, context and targets together.
    """

    training_work = 2.4e12  # about four minutes on two cores
    particles = {"ml": 16, "npvi": 4}  # noqa: RUF012
    if_collapsed = "Try train.objective=ml with train.low_noise_share=0.1, or convgnp."

    axes: int
    known_noise: bool
    rank: int
    span: tuple[float, ...]
    density: tuple[float, ...]
    field: int
    level_sd: tuple[float, ...] | None
    most_points: int

    def assemble(self, seed: int) -> ScatteredProcess:
        rng = np.random.default_rng(seed)
        convolutional = {None: self._with_unets, "thesis": self._separable}.get(
            self.preset, self._of_table_5_1
        )
        return ScatteredProcess(
            convolutional(rng) if self.is_convolutional else self._on_sets(rng),
            frequencies=normal(rng, (self.rank // 4, self.axes), 1.0) if self.rank else None,
            targets=self.targets,
            known_noise=self.known_noise,
            noise_floor=self.noise_floor,
            level_sd=self.level_sd,
            sd_shift=-2.0 if self.preset == "thesis" and self.is_convolutional else 0.0,
        )

    def discretisation(self, network: NeuralProcess) -> Discretisation | None:
        """None for a model of sets. Presets keep the thesis's margins, and others stay clear of edges."""
        assert isinstance(network, ScatteredProcess)
        if not isinstance(body := network.body, ConvolutionalBody):
            return None
        if self.preset:
            margins = clearance = np.array(self.density) * (1.0 if self.preset == "thesis" else 0.1)
        else:
            margins = np.full(self.axes, 4 if self.axes > 1 else 16 if self.latent else KERNEL_REACH)
            decoder = 0 if body.decoder is None else body.decoder.reach
            clearance = np.array(max((body.encoder.reach + decoder) / 2, decoder) + KERNEL_REACH)
        return Discretisation(
            self.span, self.density, body.encoder.stride, body.encoder.reach, margins, clearance
        )

    def traits(self, network: NeuralProcess) -> ModelTraits:
        cells = self.discretisation(network)
        return ModelTraits(
            name=self.describe(),
            has_latent=bool(self.latent),
            splits_sd=bool(self.latent or self.rank or self.known_noise),
            is_centred=bool(self.level_sd),
            is_equivariant=self.is_convolutional,
            reach=cells.reach if cells else None,
            span=self.span,
            density=self.density,
            most_points=self.most_points,
        )

    def minibatch(self, network: NeuralProcess, task: Task, objective: str, key: PRNGKeyArray) -> Minibatch:
        """As in the thesis, `npvi` takes the likelihood of the context too."""
        cells, every = self.discretisation(network), task.with_context(task.target).context
        scored = replace(task, target=every) if self.latent and objective == "npvi" else task
        return Minibatch(scored, cells.training_grid(every, key) if cells else None)

    @property
    def tasks_at_once(self) -> int:
        return 1 if self.preset == "thesis" and self.is_convolutional else 4 if self.latent else 2**16

    def step_cost(self, tasks: int, points: int, particles: int) -> float:
        """Of the convolutions, of moving between points and cells, and of the decoder."""
        width, grid = self.width, self.discretisation(self.assemble(0))
        cells, layers = math.prod(grid.training_shape) if grid else 1, 2 * self.depth if self.preset else 20
        each = cells * (layers * width**2 * 3 ** (self.axes - 1) + points * (2 * width + 100))
        each += points * 4 * width * (width * self.depth + self.rank * self.targets) + 8 * self.rank**3
        return 2e7 + tasks * each * (1 + 0.7 * particles if self.latent else 1)

    @property
    def _channels(self) -> int:
        """Of a context point's values."""
        return self.targets * (1 + self.known_noise) + self.sides

    @property
    def _extras(self) -> int:
        """What the decoder is told at a target, besides what the encoder made."""
        return self.sides + (STATISTICS * self.targets if self.level_sd else 0)

    @property
    def _outputs(self) -> int:
        return self.targets * (2 + self.rank - self.rank // 4)

    def _on_sets(self, rng: np.random.Generator) -> Body:
        values = self._channels + (self.targets if self.targets > 1 else 0)
        return set_body(self, (self.axes, values, self._extras, self._outputs), rng)

    def _with_unets(self, rng: np.random.Generator) -> Body:
        def unet(inputs: int, levels: int) -> tuple[GridNetwork, ...]:
            lift = Stack(self.axes, [inputs, self.width], rng, quiet=True)
            return lift, UNet(self.axes, [self.width] * (levels + 1), [self.width] * levels, rng, quiet=True)

        levels = max(math.ceil(math.log2(max(self.field, 1) / 4)), 1)
        encoder, decoder = unet(self.targets + self._channels, levels), None
        if self.latent:
            encoder += (Pointwise(Dense(2 * self.width, 2 * self.latent, rng)),)
            decoder = Chain(unet(self.latent, min(levels, _DECODER_LEVELS)))
        sizes = [2 * self.width + self._extras, *[2 * self.width] * (self.depth - 1), self._outputs]
        readout = Readout(
            Kernel(1, 1.0, bounded=True), Perceptron(sizes, rng, last_gain=1.0 if self.rank else 0.1)
        )
        return ConvolutionalBody(Kernel(1, 1.0, bounded=True), Chain(encoder), decoder, (readout,))

    def _separable(self, rng: np.random.Generator) -> Body:
        width = math.ceil(1 + (self.field - 1) / self.depth) | 1

        def network(inputs: int, outputs: int) -> Separable:
            return Separable(self.axes, (inputs, self.width, outputs), self.depth, width, rng)

        encoder, decoder = network(2, 2 * self.latent or 2), network(self.latent, 2) if self.latent else None
        kernels = [Kernel(2, _THESIS_KERNEL, bounded=False) for _ in range(2)]
        return ConvolutionalBody(kernels[0], encoder, decoder, (Readout(kernels[1], Perceptron([2], rng)),))

    def _of_table_5_1(self, rng: np.random.Generator) -> Body:
        if self.preset == "thesis-small":
            network: GridNetwork = Stack(self.axes, (8, 16, 32, 16, 8), rng, quiet=False)
        else:
            network = UNet(self.axes, (8, 8, 16, 16, 32, 32, 64), (32, 32, 16, 16, 8, 8), rng, quiet=False)
        channels = 8 if self.preset == "thesis-small" else 16
        readouts = tuple(
            Readout(Kernel(channels, _THESIS_KERNEL, bounded=False), Perceptron([channels, 1], rng))
            for _ in ("mean", "sd")
        )
        encoder = Chain((Pointwise(Dense(2, 8, rng), squash=True), network))
        return ConvolutionalBody(Kernel(2, _THESIS_KERNEL, bounded=False), encoder, None, readouts)


def set_body(
    architecture: Architecture, sizes: tuple[int, int, int, int], rng: np.random.Generator
) -> SetBody:
    """`sizes` count a point's coordinates, its values in a context, its extras as a target and outputs."""
    name = architecture.name
    width = architecture.width
    depth = architecture.depth
    latent = architecture.latent
    (axes, values, extras, outputs), octaves = sizes, 0 if architecture.preset else OCTAVES
    places, hidden = axes * (1 + 2 * octaves), [width] * depth

    def deep_set(outputs: int) -> DeepSet:
        pooled = [outputs] if name == "cnp" else [*hidden, outputs]
        return DeepSet(Perceptron([places + values, *hidden], rng), Perceptron(pooled, rng))

    attends = name in ATTENTIVE
    direct = Attention(places, places + values, width, depth, rng) if attends else deep_set(width)
    encoder = deep_set(2 * latent) if latent else None
    decoder = Perceptron([places + extras + width + latent, *hidden[1:], outputs], rng, last_gain=0.1)
    return SetBody(direct, encoder, decoder, octaves)
