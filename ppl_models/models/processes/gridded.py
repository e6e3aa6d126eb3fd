"""The architectures of neural processes on the cells of a grid."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.task import Cells, Task
from ppl_models.distributions.registry import grid_likelihoods
from ppl_models.models.processes import sets
from ppl_models.models.processes.architecture import ATTENTIVE, Architecture, Minibatch
from ppl_models.nn.dense import Dense, Perceptron, normal
from ppl_models.nn.grids.cells import CellBody, in_line
from ppl_models.nn.grids.process import GriddedBody, GriddedProcess
from ppl_models.nn.grids.residual import ResidualBody, SeparableBlock
from ppl_models.nn.grids.unet import Decoder, Guide, UNet, UNetBody, context_channels
from ppl_models.nn.heads import GridHead
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.refiners.refiner import FEATURES

# The width of the first filter and of the others, the layers in a block, and the blocks (Foong 2022).
THESIS_SIZES = {
    ("convcnp", "thesis"): (9, 5, 1, 4),
    ("convcnp", "thesis-xl"): (9, 11, 2, 6),
    ("convlnp", "thesis"): (11, 3, 2, 9),
}
_USUAL_CELLS = 32 * 32  # in a frame, by which attention's first widths are set
_SET_TARGETS = 192  # cells in each training task of a model for sets, since attention costs context × targets


class GriddedArchitecture(Architecture, frozen=True):
    """`circular` and `homoskedastic` are the settings of those names.

    Attributes:
        shared: How many of the latent's channels are pooled over a frame.
        shares: The least and the greatest share of cells in a training context, if that was set.
        others, cycles: How many further context sets and cycles of time a frame has.
        takes_stations: Whether it was trained on stations too. If not, one counts as its nearest cell.
    """

    training_work = 3.7e12  # in forward passes alone; about ten minutes on two cores
    particles = {"ml": 16, "npvi": 1}  # noqa: RUF012
    if_collapsed = "Train for longer with train.objective=npvi, or use convcnp, whose draws need no latent."

    has_climatology: bool
    shared: int
    circular: bool
    homoskedastic: bool
    shares: tuple[float, float] | None
    others: int = 0
    cycles: int = 0
    takes_stations: bool = False

    @property
    def trusts_context(self) -> bool:
        return not (self.preset or self.homoskedastic)

    @property
    def is_widened(self) -> bool:
        """The thesis's models keep the sds that they were trained to give, as does a latent's noise."""
        return not (self.preset or self.latent) and self.likelihood in ("gaussian", "student-t")

    def assemble(self, seed: int) -> GriddedProcess:
        head = grid_likelihoods()[self.likelihood].head_type(
            self.noise_floor, self.homoskedastic, widening=self.widening
        )
        assert isinstance(head, GridHead)
        build = self._residual if self.preset else self._unet if self.is_convolutional else self._on_cells
        return GriddedProcess(build(head, np.random.default_rng(seed)), head=head, likelihood=self.likelihood)

    def traits(self, network: NeuralProcess) -> ModelTraits:
        assert isinstance(network, GriddedProcess)
        return ModelTraits(
            extra_summaries=self.extra_summaries,
            name=self.describe(),
            has_latent=bool(self.latent),
            splits_sd=bool(self.latent),
            trusts_context=self.trusts_context,
            climatology=self.has_climatology,
            takes_stations=self.takes_stations,
            stride=network.body.stride,
            reach=network.body.reach,
        )

    def minibatch(self, network: NeuralProcess, task: Task, objective: str, key: PRNGKeyArray) -> Minibatch:
        """A model for sets gets no more padding than it needs and, without a latent, only some targets."""
        if self.is_convolutional:
            return Minibatch(task)
        cells, noise = task.target.y[0, ..., 0].size, jax.random.uniform(key, task.target.y.shape[:3])
        most = cells if self.shares is None else int(self.shares[1] * cells + 2 * cells**0.5)
        target = task.target if self.refines_guess else _live_first(task.target, noise, _SET_TARGETS)
        weight = task.target.live.sum(axis=(1, 2, 3)) / jnp.maximum(target.live.sum(axis=(1, 2, 3)), 1)
        return Minibatch(Task((_live_first(task.context, noise, most),), target), weight=weight)

    @property
    def tasks_at_once(self) -> int:
        return 1 if self.preset or self.refines_guess else 4

    def step_cost(self, tasks: int, points: int, particles: int) -> float:
        draws = particles if self.latent else 0
        if self.preset:
            each = (
                1.5
                * sum(leaf.size for leaf in jax.tree.leaves(self.assemble(0)))
                * (1 + draws)
                / (1 + bool(draws))
            )
        elif self.is_convolutional:
            each = self.width**2 * (42 + 2.3 * self.depth + 16 * draws + 10 * self.has_guide)
        else:
            each = self.width**2 * self.depth * 3 + bool(draws) * (4e4 + 3000 * draws)
            each += 150 * (points if draws else _SET_TARGETS) * (self.name in ATTENTIVE)
        return 1e8 + tasks * points * each

    def _unet(self, head: GridHead, rng: np.random.Generator) -> GriddedBody:
        widths, outputs = (self.width, 3 * self.width // 2, 2 * self.width), self.targets * head.size
        inputs = context_channels(
            self.targets, self.sides, self.has_climatology, self.others, self.cycles, self.takes_stations
        )
        network = UNet(inputs, widths, self.depth, self.circular, rng)
        readout = Perceptron([self.width, self.width, outputs], rng, last_gain=0.02)
        decoder = (
            Decoder(widths, (self.latent, self.shared, outputs), self.circular, rng) if self.latent else None
        )
        marks = self.targets * (head.surprises + 1)
        guide = Guide(marks, widths[2], self.latent, self.circular, rng) if self.has_guide else None
        return UNetBody(
            network, readout, decoder, guide, self.circular, bool(self.others), self.takes_stations
        )

    def _residual(self, head: GridHead, rng: np.random.Generator) -> GriddedBody:
        first, size, layers, _ = THESIS_SIZES[self.name, self.preset or ""]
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

    def _on_cells(self, head: GridHead, rng: np.random.Generator) -> GriddedBody:
        extras = 2 * (self.sides + self.targets * (self.has_climatology + self.others) + 2 * self.cycles)
        marks = self.targets * (self.targets > 1)
        outputs = self.targets * head.size + FEATURES * self.refines_guess
        sizes = sets.Sizes(self.targets + extras + marks, extras, outputs, (2.0, 2.0), _USUAL_CELLS)
        body = sets.set_body(self, sizes, rng)
        return CellBody(body, sets.vector_refiner(self, 2, head, rng) if self.refines_guess else None)


def _live_first(cells: Cells, noise: Array, count: int) -> Cells:
    """So many cells of each frame as a single column: the live ones first, in the order of the `noise`."""
    if count >= noise[0].size:
        return cells
    priority = cells.live.any(axis=-1) + noise / 2
    chosen = jax.lax.top_k(priority.reshape(len(priority), -1), count)[1][..., None]
    return jax.tree.map(lambda maps: jnp.take_along_axis(in_line(maps), chosen, axis=1)[:, :, None], cells)
