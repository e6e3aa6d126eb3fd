"""A trained process on a grid, which takes frames of one size a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ppl_models.compilation import jit
from ppl_models.data.grids.lattice import Box
from ppl_models.data.task import Cells, Seed, Task
from ppl_models.devices import on_accelerator
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError
from ppl_models.models.processes.architecture import ATTENTIVE
from ppl_models.models.processes.gridded import GriddedArchitecture
from ppl_models.nn.grids.process import GriddedProcess
from ppl_models.predictors.amortised.batches import as_keys, decode_components
from ppl_models.predictors.amortised.predictor import Amortised, LatentProblem
from ppl_models.predictors.amortised.tiles import Tile, tiles
from ppl_models.predictors.predictor import Joint, Marginals

_FIRST_BLOCK = 2.0**-10  # of the cells. So few lie far enough apart to be drawn independently.
_CELLS_AT_ONCE = 2**13  # on a CPU, so that a batch's activations stay in its cache
# In a frame that cannot be tiled. The activations of more would take gigabytes, and attention's grow as the
# square.
_MOST_WHOLE_CELLS, _MOST_ATTENDED_CELLS = 2**20, 2**13
_MOST_INFERRED_CELLS = 2**15  # Beyond it, the draws of one frame take gigabytes, and its chains days.


@dataclass(frozen=True, kw_only=True, eq=False)
class GriddedPredictor(Amortised):
    kind, architecture_type = "field_process", GriddedArchitecture
    particles = {"ml": 128, "importance": 128, "annealed": 4}  # noqa: RUF012

    architecture: GriddedArchitecture
    network: GriddedProcess

    def components(self, tasks: Sequence[Task]) -> Marginals:
        count = len(latent.standard) if (latent := tasks[0].latent) else self.component_count
        for positions, parameters in self._parameters(tasks, count):
            yield positions, self._mixture(parameters)

    def latent_problems(self, tasks: Sequence[Task], is_encoded: Sequence[np.ndarray]) -> list[LatentProblem]:
        if (size := math.prod(tasks[0].target.y.shape[:2])) > _MOST_INFERRED_CELLS:
            raise InputError(
                f"A backend infers the latent of a whole frame, up to {_MOST_INFERRED_CELLS:,} cells, and "
                f"these have {size:,} with their surroundings. Crop them, or leave out the inference."
            )
        self._tiles(Box.of(tasks[0].target.y.shape[:2]), whole=True)
        problems = []
        for context, marked in zip((task.context for task in tasks), is_encoded, strict=True):
            encoded, observed = (context._replace(live=context.live & part) for part in (marked, ~marked))
            problems.append(
                LatentProblem(Task((encoded,), observed).map(lambda cells: cells.at(np.s_[None])))
            )
        return problems

    @property
    def component_count(self) -> int:
        return self.settings.components

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        for number in numbers:
            yield self._draw(
                [replace(task, seed=Seed(task.seed.value(number + 1))) for task in tasks], smooth
            )

    @property
    def _anneals_from_guide(self) -> bool:
        return self.architecture.has_guide

    @property
    def _block_count(self) -> int:
        """A latent ties the cells together by itself."""
        return self.settings.blocks if self.settings.autoregressive and not self.architecture.latent else 1

    def _draw(self, tasks: Sequence[Task], smooth: bool) -> np.ndarray:
        """Of new observations or, if `smooth`, of each one's mean given those before it."""
        y, live, given = _by_frame(tasks)
        rngs, means = [np.random.default_rng([task.seed.base, 1]) for task in tasks], y.copy()
        is_kept = np.stack([task.context.exact for task in tasks])
        is_kept &= self.architecture.trusts_context or not self.architecture.latent
        for context, block in [(given, live)] if self.architecture.latent else self._in_turn(tasks, is_kept):
            parameters = np.ones((self.network.head.size, 1, y.size), "float32")
            for positions, found in self._parameters(_with(tasks, y, context, live), 1):
                parameters[..., positions] = found
            block = block & ~is_kept
            for frame, (rng, part) in enumerate(
                zip(rngs, np.split(parameters, len(tasks), axis=2), strict=True)
            ):
                mixture, here = self._mixture(part), block[frame]
                y[frame][here] = mixture.sample(rng, np.zeros((1, 1), int)).reshape(here.shape)[here]
                means[frame][here] = mixture.location.reshape(here.shape)[here]
        return np.where(live, means if smooth else y, np.nan).ravel()

    def _in_turn(self, tasks: Sequence[Task], is_kept: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The blocks, and last the cells that hold a station, whose readings are context until then."""
        _, live, given = _by_frame(tasks)
        yield from self._blocks(tasks)
        if (at_stations := live & given & ~is_kept).any():
            yield given | (live & (self._block_count > 1)), at_stations

    def _conditional_joint(self, tasks: Sequence[Task]) -> Joint | None:
        """Each block given those before it. Any targets that the context holds are a block apart."""
        if self._block_count == 1:
            return None
        (y, live, given), totals = _by_frame(tasks), np.zeros(len(tasks))
        for context, block in chain([(given, live & given)], self._blocks(tasks)):
            for positions, mixture in self.marginals(_with(tasks, y, context, block)):
                np.add.at(totals, positions // y[0].size, mixture.log_density(y.ravel()[positions]))
        return Joint.without_error("autoregressive", totals)

    def _blocks(self, tasks: Sequence[Task]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The context and the targets of each autoregressive step. Blocks are scattered, and grow in size.

        Nothing more is fed back once a frame is as full as any in training.
        """
        (_, live, context), shares, count = _by_frame(tasks), self.architecture.shares, self._block_count
        chances = np.stack(
            [1 - np.random.default_rng([task.seed.value(), 2]).random(live.shape[1:3]) for task in tasks]
        )
        turn = (
            np.ceil((count - 1) * (1 - np.log(chances) / np.log(_FIRST_BLOCK))).clip(0)[..., None].astype(int)
        )
        if shares is None and count > 1:  # It was trained on contexts in which a cell has only some targets.
            turn, count = turn * live.shape[3] + np.arange(live.shape[3]), count * live.shape[3]
        unknown, total = live & ~context, np.maximum(np.sum(live | context, axis=(1, 2, 3), keepdims=True), 1)
        for step in range(count):
            yield context, (block := unknown & (turn == step))
            has_room = context.sum(axis=(1, 2, 3), keepdims=True) / total < (shares[1] if shares else 1)
            context = context | (block & has_room)

    def _mixture(self, parameters: np.ndarray) -> NumericMixture:
        """From parameters × components × values."""
        likelihood, count = LIKELIHOODS[self.network.likelihood], parameters.shape[1]
        named = dict(zip(likelihood.parameter_names, parameters, strict=True))
        mixture = likelihood.mixture(np.full(count, -np.log(count)), named)
        assert isinstance(mixture, NumericMixture)
        return mixture

    def _parameters(self, tasks: Sequence[Task], components: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some positions, and their likelihood's parameters as parameters × components × values."""
        for first, box, live, results in self._each(decode_components, tasks, components):
            if len((found := np.nonzero(live))[0]):
                index = (found[0] + first, found[1] + box.rows.start, found[2] + box.columns.start, found[3])
                parameters = np.array([np.moveaxis(values, 1, 0)[:, *found] for values in results])
                yield np.ravel_multi_index(index, (len(tasks), *tasks[0].target.live.shape)), parameters

    def _log_weights(
        self,
        function: Callable[..., Array],
        tasks: Sequence[Task],
        particles: int,
        *options: int,
        at_once: bool = False,
    ) -> np.ndarray:
        log_weights = np.zeros((len(tasks), particles))
        for first, _, live, part in self._each(function, tasks, particles, *options, whole=at_once):
            log_weights[first : first + len(live)] += part[: len(live)]
        return log_weights

    def _each(
        self, function: Callable[..., Any], tasks: Sequence[Task], *options: int, whole: bool = False
    ) -> Iterator[tuple[int, Box, np.ndarray, Any]]:
        """`function(network, tile, *options)` for each tile of a few frames, which may be padded.

        Before it come the first frame's index, the tile's place in a frame, and the values that it answers
        for.
        """
        compiled = jit(function, static_argnums=tuple(range(2, 2 + len(options))))
        for box, core in self._tiles(Box.of(tasks[0].target.y.shape[:2]), whole or bool(tasks[0].latent)):
            if not any(task.target.live[core.within(Box.of((0, 0)))[1:]].any() for task in tasks):
                continue
            size = max(_CELLS_AT_ONCE * (32 if on_accelerator() else 1) // box.size, 1)
            size = min(size if self.architecture.is_convolutional else 1, 4 ** int(np.log2(len(tasks)) / 2))
            for first in range(0, len(tasks), size):
                some = list(tasks[first : first + size])
                tile = self._tile(some + some[-1:] * (size - len(some)), box, core)
                with jax.default_matmul_precision("highest"):
                    results = jax.device_get(compiled(self.network, tile, *options))
                yield first, box, tile.scored.live[: len(some)], results

    def _tile(self, tasks: Sequence[Task], box: Box, core: Box) -> Tile:
        here, inside = box.within(Box.of((0, 0)))[1:], np.zeros((1, *box.shape, 1), bool)
        inside[core.within(box)] = True

        def stack(sets: list[Cells]) -> Cells:
            return jax.tree.map(lambda *maps: np.stack([one[here] for one in maps]), *sets)

        context, target = stack([task.context for task in tasks]), stack([task.target for task in tasks])
        known = context.exact if self.architecture.trusts_context else None
        given = None
        if latents := [task.latent for task in tasks if task.latent]:
            context = context._replace(live=np.stack([latent.is_encoded for latent in latents]))
            given = np.stack([latent.standard for latent in latents])
        return Tile(
            Task((context,), target._replace(known=known)),
            as_keys(np.array([task.seed.value() for task in tasks], "int32")),
            given=given,
            corner=np.add(tasks[0].corner, [side.start for side in box], dtype="int32"),
            core=inside,
            latent_stride=self.network.body.latent_stride,
        )

    def _tiles(self, box: Box, whole: bool) -> list[tuple[Box, Box]]:
        body, name = self.network.body, self.architecture.name
        if body.reach is not None and not whole:
            return tiles(box, body.reach, body.stride)
        if box.size > (most := _MOST_ATTENDED_CELLS if name in ATTENTIVE else _MOST_WHOLE_CELLS):
            raise InputError(
                f"This {name} takes each frame whole, up to {most:,} cells, and these have {box.size:,}. "
                "Crop them, or fit a plain convcnp or convlnp, which works by tiles."
            )
        return [(box, box)]


def _by_frame(tasks: Sequence[Task]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, which of them are targets, and which are context, each as frames × cells × targets."""
    y, live, given = zip(
        *((task.target.y, task.target.live, task.context.live) for task in tasks), strict=True
    )
    return np.stack(y), np.stack(live), np.stack(given)


def _with(tasks: Sequence[Task], y: np.ndarray, context: np.ndarray, targets: np.ndarray) -> list[Task]:
    """The tasks with other values, divided otherwise."""
    return [
        replace(
            task,
            contexts=(task.context._replace(y=values, live=given),),
            target=task.target._replace(y=values, live=live),
        )
        for task, values, given, live in zip(tasks, y, context, targets, strict=True)
    ]
