"""The architectures of neural processes on scattered points, put together from the shared parts."""

import math
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Task
from ppl_models.data.training_tasks import Layout
from ppl_models.distributions.registry import process_likelihoods
from ppl_models.models.processes import sets
from ppl_models.models.processes.architecture import EQUIVARIANT, Architecture, Minibatch
from ppl_models.models.processes.discretisation import KERNEL_REACH, Discretisation
from ppl_models.nn.bodies import Body, ConvolutionalBody, Readout
from ppl_models.nn.dense import Dense, Perceptron, normal
from ppl_models.nn.grid_networks import Chain, GridNetwork, Pointwise, Separable, Stack, UNet
from ppl_models.nn.heads import Head
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.refiners.convolutional import ConvolutionalRefiner, Sizes
from ppl_models.nn.refiners.refiner import FEATURES, Refiner
from ppl_models.nn.scattered_process import STATISTICS, ScatteredProcess
from ppl_models.nn.set_convolution import Kernel
from ppl_models.nn.spectral import MAPS, Spectral

_DECODER_LEVELS = 3  # A decoder runs once for each draw of the latent, so its U-Net is kept shallow.
_LEVELS_BEFORE_LATENT = 2  # along one coordinate. A cell of the latent then covers four, as it does on two.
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
        offset, classes: Those of the likelihood's head.
        finds_cycles: Whether a convolutional network is also given the context's clearest waves.
        has_baseline: Whether its series come with baselines.
        most_points: In a training task, context and targets together.
    """

    training_work = 2.4e12  # about four minutes on two cores
    particles = {"ml": 16, "npvi": 2}  # noqa: RUF012
    if_collapsed = "Train for longer with train.objective=npvi, or use convgnp."

    axes: int
    known_noise: bool
    rank: int
    span: tuple[float, ...]
    density: tuple[float, ...]
    field: int
    level_sd: tuple[float, ...] | None
    most_points: int
    offset: tuple[float, ...] = ()
    classes: int = 0
    finds_cycles: bool = False
    has_baseline: bool = False

    def assemble(self, seed: int) -> NeuralProcess:
        rng = np.random.default_rng(seed)
        convolutional = {None: self._with_unets, "thesis": self._separable}.get(
            self.preset, self._of_table_5_1
        )
        return ScatteredProcess(
            convolutional(rng) if self.is_convolutional else self._on_sets(rng),
            frequencies=normal(rng, (self.rank // 4, self.axes), 1.0) if self.rank else None,
            targets=self.targets,
            known_noise=self.known_noise,
            level_sd=self.level_sd,
            sd_shift=-2.0 if self.preset == "thesis" and self.is_convolutional else 0.0,
            refiner=self._refiner(rng) if self.refines_guess else None,
            likelihood=self.likelihood,
            head=self.head,
        )

    def adapted(self, layout: Layout) -> Self:
        """The encoding of zero may have changed, and a mean count is only a starting point."""
        offset = (
            layout.offset if "zero" in process_likelihoods()[self.likelihood].parameter_names else self.offset
        )
        return self.model_copy(
            update={"most_points": max(self.most_points, layout.most_points), "offset": offset}
        )

    @property
    def head(self) -> Head:
        kind = process_likelihoods()[self.likelihood].head_type
        return kind(self.noise_floor, offset=self.offset, classes=self.classes, widening=self.widening)

    def discretisation(self, network: NeuralProcess) -> Discretisation | None:
        """None for a model of sets. Presets keep the thesis's margins, and others stay clear of edges."""
        if not isinstance(network, ScatteredProcess) or not isinstance(
            body := network.body, ConvolutionalBody
        ):
            return None
        if self.preset:
            margins = clearance = np.array(self.density) * (1.0 if self.preset == "thesis" else 0.1)
        else:
            margins = np.full(self.axes, 4 if self.axes > 1 else 16 if self.latent else KERNEL_REACH)
            decoder = getattr(network.refiner or body.decoder, "reach", 0)
            clearance = np.array(max((body.encoder.reach + decoder) / 2, decoder) + KERNEL_REACH)
        return Discretisation(
            self.span, self.density, body.encoder.stride, body.encoder.reach, margins, clearance
        )

    def traits(self, network: NeuralProcess) -> ModelTraits:
        cells = self.discretisation(network)
        return ModelTraits(
            name=self.describe(),
            extra_summaries=self.extra_summaries,
            has_latent=bool(self.latent),
            splits_sd=bool(self.latent or self.rank or self.known_noise or self.classes),
            is_centred=bool(self.level_sd),
            has_baseline=self.has_baseline,
            is_equivariant=self.name in EQUIVARIANT,
            reach=cells.reach if cells else None,
            span=self.span,
            density=self.density,
            most_points=self.most_points,
        )

    def minibatch(self, network: NeuralProcess, task: Task, objective: str, key: PRNGKeyArray) -> Minibatch:
        """As in the thesis, `npvi` takes the likelihood of the context too, unless a first guess has seen it.

        A refiner has most to learn where the context is sparse, so half of its contexts are thinned.
        """
        cells, every = self.discretisation(network), task.with_context(task.target).context
        grid = cells.training_grid(every, key) if cells else None
        if not self.refines_guess:
            return Minibatch(
                replace(task, target=every) if self.latent and objective == "npvi" else task, grid
            )
        context = task.context
        chances = jax.random.uniform(
            jax.random.fold_in(key, 1), (len(context.x), context.x.shape[1] + 1, 1), "float32"
        )
        kept = chances[:, 1:] < (2 * chances[:, :1]) ** 2
        return Minibatch(Task((context._replace(live=context.live & kept).cleaned(),), task.target), grid)

    @property
    def tasks_at_once(self) -> int:
        if self.preset == "thesis" and self.is_convolutional:
            return 1
        return 4 if self.latent or self.name == "tnp" else 2**16

    def step_cost(self, tasks: int, points: int, particles: int) -> float:
        """Of any convolutions and moving between points and cells, of any attention, and of the decoder."""
        width, grid = self.width, self.discretisation(self.assemble(0))
        cells, layers = math.prod(grid.training_shape) if grid else 1, 2 * self.depth if self.preset else 20
        each = cells * (layers * width**2 * 3 ** (self.axes - 1) + points * (2 * width + 100))
        each += points * 4 * width * (width * self.depth + self.rank * self.targets) + 8 * self.rank**3
        each += self.finds_cycles * cells * (100 * points + 3000)
        each += (self.name == "tnp") * self.depth * points * (9 * width**2 + 60 * points)
        draws = 1.1 + 0.07 * particles if self.refines_guess else 1 + 0.7 * particles if self.latent else 1
        return 2e7 + tasks * each * draws

    @property
    def _channels(self) -> int:
        """Of a context point's values."""
        return (
            self.targets * (1 + self.known_noise + len(self.head.indicators(jnp.zeros(self.targets))))
            + self.sides
        )

    @property
    def _extras(self) -> int:
        """What the decoder is told at a target, besides what the encoder made."""
        return self.sides + (STATISTICS * self.targets if self.level_sd else 0)

    @property
    def _outputs(self) -> int:
        return self.targets * (self.head.size + self.rank - self.rank // 4) + FEATURES * self.refines_guess

    @property
    def _levels(self) -> int:
        """Of the U-Net."""
        return max(math.ceil(math.log2(max(self.field, 1) / 4)), 1)

    def _refiner(self, rng: np.random.Generator) -> Refiner:
        if not self.is_convolutional:
            return sets.vector_refiner(self, self.axes, self.head, rng)
        before = min(_LEVELS_BEFORE_LATENT // self.axes, self._levels - 1)
        levels = before, min(self._levels - before, _DECODER_LEVELS)
        outputs, marks = self.targets * self.head.size, (self.head.surprises + 1) * self.has_guide
        sizes = Sizes(self.axes, self.targets, self.width, self.depth, self.latent, outputs, marks, levels)
        return ConvolutionalRefiner(sizes, rng)

    def _on_sets(self, rng: np.random.Generator) -> Body:
        values = self._channels + (self.targets if self.targets > 1 else 0)
        return sets.set_body(
            self, sets.Sizes(values, self._extras, self._outputs, self.span, self.most_points), rng
        )

    def _with_unets(self, rng: np.random.Generator) -> Body:
        def unet(inputs: int, levels: int) -> tuple[GridNetwork, ...]:
            lift = Stack(self.axes, [inputs, self.width], rng, quiet=True)
            return lift, UNet(self.axes, [self.width] * (levels + 1), [self.width] * levels, rng, quiet=True)

        spectral = (
            Spectral(2 * self._channels, self.span[0] * self.density[0], rng) if self.finds_cycles else None
        )
        encoder, decoder = unet(self.targets + self._channels + MAPS * self.finds_cycles, self._levels), None
        if self.latent and not self.refines_guess:
            encoder += (Pointwise(Dense(2 * self.width, 2 * self.latent, rng)),)
            decoder = Chain(unet(self.latent, min(self._levels, _DECODER_LEVELS)))
        sizes = [2 * self.width + self._extras, *[2 * self.width] * (self.depth - 1), self._outputs]
        readout = Readout(
            Kernel(1, 1.0, bounded=True), Perceptron(sizes, rng, last_gain=1.0 if self.rank else 0.1)
        )
        return ConvolutionalBody(Kernel(1, 1.0, bounded=True), Chain(encoder), decoder, (readout,), spectral)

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
