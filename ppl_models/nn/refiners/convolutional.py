"""A latent in each cell of a grid that is coarser than the encoder's, so that a draw costs little."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.bodies import beside
from ppl_models.nn.dense import Dense, Perceptron, leaky_relu
from ppl_models.nn.folding import folded, unfolded
from ppl_models.nn.grid_networks import UNet
from ppl_models.nn.neural_process import latent_parameters
from ppl_models.nn.refiners.refiner import FEATURES, Refiner, Targets
from ppl_models.nn.set_convolution import Grid, Kernel

_CHANNELS = 12  # of a map at the full resolution, which is most of a draw's cost


class Hints(NamedTuple):
    """What is `told` of each target, as it is and `lifted`; the same for the latent's `cells`; and `weights`.

    Those are targets × cells of the full `grid`.
    """

    told: Array
    lifted: Array
    cells: Array
    weights: Array
    grid: Grid


class Sizes(NamedTuple):
    """`levels` halve the grid before the latent, and after. `marks` are zero if there is to be no guide."""

    axes: int
    targets: int
    width: int
    depth: int
    latent: int
    outputs: int
    marks: int
    levels: tuple[int, int]

    def unet(self, rng: np.random.Generator) -> UNet:
        widths = [self.width] * self.levels[1]
        return UNet(self.axes, [self.width, *widths], widths, rng, quiet=True)

    @property
    def cells(self) -> int:
        """To each of the latent's."""
        return 2 ** (self.levels[0] * self.axes)


class Guide(eqx.Module):
    at_target: Perceptron
    lift: Dense
    network: UNet
    last: Dense

    def __init__(self, sizes: Sizes, rng: np.random.Generator) -> None:
        inputs = sizes.targets * sizes.marks + FEATURES + sizes.outputs
        self.at_target, self.network = Perceptron([inputs, sizes.width, _CHANNELS], rng), sizes.unet(rng)
        self.lift = Dense((_CHANNELS + 1) * sizes.cells, sizes.width, rng)
        self.last = Dense(2 * sizes.width, 2 * sizes.latent, rng, gain=0.1)


class ConvolutionalRefiner(Refiner):
    """The latent's grid is `stride` times coarser than that of the body's maps."""

    kernel: Kernel
    hint: Dense
    lift: Dense
    network: UNet
    last: Dense
    gathered: Dense
    at_target: Dense
    readout: Perceptron
    informed: Guide | None
    stride: int = eqx.field(static=True)
    targets: int = eqx.field(static=True)

    def __init__(self, sizes: Sizes, rng: np.random.Generator) -> None:
        width, self.stride, self.targets = sizes.width, 2 ** sizes.levels[0], sizes.targets
        self.kernel, self.hint = (
            Kernel(1, 1.0, bounded=True),
            Dense(2 * width * sizes.cells, width, rng, gain=0.2),
        )
        self.lift, self.network = Dense(sizes.latent, width, rng), sizes.unet(rng)
        self.last = Dense(2 * width, (channels := _CHANNELS + sizes.targets - 1) * sizes.cells, rng)
        self.gathered, self.at_target = (
            Dense(channels, width, rng),
            Dense(FEATURES + sizes.outputs, width, rng, gain=0.3),
        )
        self.readout = Perceptron([*[width] * sizes.depth, sizes.outputs], rng, last_gain=0.3)
        self.informed = Guide(sizes, rng) if sizes.marks else None

    @property
    def reach(self) -> int:
        return self.stride * (self.network.reach + 1)

    def _hints(self, targets: Targets) -> tuple[Hints, tuple[int, ...]]:
        x, told, maps, grid = targets
        assert grid is not None
        cells = self.hint(folded(maps, self.stride, len(grid.shape)))
        hints = Hints(told, self.at_target(told), cells, self.kernel.weights(x, grid), grid)
        return hints, (*cells.shape[:-1], len(self.lift.weight))

    def _change(self, hints: Hints, latent: Array) -> Array:
        axes = len(hints.grid.shape)
        maps = unfolded(self.last(self.network(self.lift(latent) + hints.cells)), self.stride, axes)
        gathered = hints.weights @ maps.reshape(*maps.shape[: -axes - 1], -1, maps.shape[-1])
        change = self.readout(leaky_relu(self.gathered(gathered) + hints.lifted))
        return change.at[..., : self.targets].add(gathered[..., : self.targets])

    def _proposal(self, hints: Hints, marks: Array, live: Array) -> tuple[Array, Array]:
        guide, weights, shape = (
            self.informed,
            hints.weights * live.any(axis=-1, keepdims=True),
            hints.grid.shape,
        )
        assert guide is not None
        tokens = guide.at_target(beside(2 * marks.reshape(*marks.shape[:-2], -1), hints.told))
        density = weights.sum(axis=-2)[..., None]
        maps = beside(weights.mT @ tokens / (density + 0.01), jnp.log1p(4 * density))
        maps = folded(maps.reshape(*maps.shape[:-2], *shape, -1), self.stride, len(shape))
        location, scale = latent_parameters(guide.last(guide.network(guide.lift(maps) + hints.cells)))
        assert location is not None
        assert scale is not None
        return location, scale
