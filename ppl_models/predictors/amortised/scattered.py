"""A trained process on scattered points, which takes ragged tasks in padded batches of a few sizes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.compilation import jit
from ppl_models.data.task import Points, Seed, Task, shifted, stacked, starts
from ppl_models.devices import on_accelerator
from ppl_models.distributions.mixtures import GaussianMixture, Mixture
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.errors import InputError
from ppl_models.models.processes.discretisation import Discretisation
from ppl_models.models.processes.model import log_likelihood
from ppl_models.models.processes.scattered import ScatteredArchitecture
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid
from ppl_models.predictors.amortised.autoregression import unroll
from ppl_models.predictors.amortised.batches import (
    TaskBatch,
    as_keys,
    decode_components,
    normals,
    observations,
)
from ppl_models.predictors.amortised.predictor import Amortised, LatentProblem
from ppl_models.predictors.predictor import Joint, Marginals

_COMPONENTS = 256  # draws of a latent. A mean is then within a sixteenth of the function's sd.
_TARGETS_AT_ONCE = 4096  # of one task, so that memory does not grow as components × targets
_CELLS_AT_ONCE = 2**13  # on a CPU, so that a batch's activations stay in its cache


@dataclass(frozen=True, kw_only=True, eq=False)
class ScatteredPredictor(Amortised):
    kind, architecture_type = "neural_process", ScatteredArchitecture
    particles = {"ml": 512, "importance": 512, "annealed": 16}  # noqa: RUF012
    in_double_precision: ClassVar[bool] = False

    architecture: ScatteredArchitecture

    def marginals(self, tasks: Sequence[Task]) -> Marginals:
        for positions, mixture in self.components(tasks):
            yield positions, mixture.smoothed() if isinstance(mixture, GaussianMixture) else mixture

    def components(self, tasks: Sequence[Task]) -> Marginals:
        pieces, firsts = [], []
        for task, start in zip(tasks, starts(tasks), strict=False):
            for first in range(0, len(task.target.x), _TARGETS_AT_ONCE):
                pieces.append(replace(task, target=task.target.at(slice(first, first + _TARGETS_AT_ONCE))))
                firsts.append(start + first * self.architecture.targets)
        copies = TaskBatch.at_once if self.architecture.latent else 1
        count = len(tasks[0].latent.standard) if tasks and tasks[0].latent else _COMPONENTS
        for index, results in self._each(decode_components, pieces, count, copies=copies):
            target = pieces[index].target
            parameters = [values[:, : len(target.x)][:, target.live] for values in results]
            yield firsts[index] + np.flatnonzero(target.live), self._mixture(parameters, target)

    def latent_problems(self, tasks: Sequence[Task], is_encoded: Sequence[np.ndarray]) -> list[LatentProblem]:
        """Tasks of about one size are padded to just one, and get grids of one shape."""
        cells, groups, problems = self._discretisation, defaultdict(list), {}
        placements = [cells.place(task) if cells else (0, (1,)) for task in tasks]
        least = min(math.prod(shape) for _, shape in placements)
        for index, (task, (_, shape)) in enumerate(zip(tasks, placements, strict=True)):
            groups[_order(task.context), int(math.log2(math.prod(shape) / least))].append(index)
        for group in groups.values():
            size = _padded([tasks[index].context for index in group])
            shape = tuple(np.max([placements[index][1] for index in group], axis=0).tolist())
            for index in group:
                placement = (np.asarray(placements[index][0]), shape) if cells else None
                task, grid = self._on_grid(tasks[index], placement)
                encoded, observed = (
                    stacked([task.context._replace(live=task.context.live & part)], size)
                    for part in (is_encoded[index], ~is_encoded[index])
                )
                problems[index] = LatentProblem(Task((encoded,), observed), grid, placement)
        return [problems[index] for index in range(len(tasks))]

    @property
    def component_count(self) -> int:
        return _COMPONENTS

    def draws(self, tasks: Sequence[Task], numbers: Sequence[int], smooth: bool) -> Iterator[np.ndarray]:
        if smooth and not self.settings.autoregressive:
            raise InputError(
                "Without autoregression every smooth draw is the mean. Leave out one of the two."
            )
        if self.architecture.classes and not smooth:
            raise InputError("For classes, the draws are of their probabilities. Add --smooth.")
        seeds = [
            np.random.default_rng(task.seed.value()).integers(2**31, size=max(numbers) + 1) for task in tasks
        ]
        copies = [
            replace(task, seed=Seed(int(each[n])))
            for task, each in zip(tasks, seeds, strict=True)
            for n in numbers
        ]
        further = [self.architecture.classes] * bool(self.architecture.classes)
        ends, values = starts(tasks), np.empty((len(numbers), starts(tasks)[-1], *further))
        for index, (observed, function) in self._each(_draw, copies, self._most_fed_back):
            task, draw = divmod(index, len(numbers))
            drawn = (function if smooth else observed)[: len(tasks[task].target.x)]
            values[draw, ends[task] : ends[task + 1]] = drawn.reshape(-1, *further)
        return iter(values)

    def placed(self, task: Task[Points]) -> tuple[Task[Points], Grid | None]:
        """A task as the network is given it, and any grid that it lies on, which starts at zero."""
        if task.latent:
            encoded = task.context._replace(live=task.latent.is_encoded)
            return self._on_grid(replace(task, contexts=(encoded,)), task.latent.placement)
        return self._on_grid(task, self._discretisation.place(task) if self._discretisation else None)

    def _on_grid(
        self, task: Task[Points], placement: tuple[np.ndarray, tuple[int, ...]] | None
    ) -> tuple[Task[Points], Grid | None]:
        if placement is None:
            return task, None
        origin, shape = placement
        return shifted(task, origin), Grid(np.zeros(len(shape), "float32"), shape, self.architecture.density)

    def _mixture(self, parameters: list[np.ndarray], target: Points) -> Mixture:
        """A conditional Gaussian's one sd counts as the function's, and only an error bar as noise."""
        likelihood, count = LIKELIHOODS[self.architecture.likelihood], len(parameters[0])
        names = likelihood.parameter_names
        mixture = likelihood.mixture(
            np.full(count, -np.log(count)), dict(zip(names, parameters, strict=False))
        )
        if not isinstance(mixture, GaussianMixture):
            return mixture
        function, noise = sum(parameters[len(names) :], np.zeros((1, 1))), mixture.noise_variance
        if not (self.architecture.latent or self.architecture.rank):
            function, noise = noise, 0 * noise
        return replace(
            mixture, function_variance=function, noise_variance=noise + target.error[target.live] ** 2
        )

    @cached_property
    def _discretisation(self) -> Discretisation | None:
        return self.architecture.discretisation(self.network)

    @property
    def _most_fed_back(self) -> int:
        return self.architecture.most_points * self.settings.autoregressive

    def _conditional_joint(self, tasks: Sequence[Task]) -> Joint:
        is_chained = self.settings.autoregressive and not self.architecture.rank
        results = (
            self._each(_exact, tasks)
            if self.architecture.rank
            else self._each(_chained, tasks, self._most_fed_back)
        )
        return Joint.without_error("autoregressive" if is_chained else "exact", _in_order(results))

    def _log_weights(
        self,
        function: Callable[..., Array],
        tasks: Sequence[Task],
        particles: int,
        *options: int,
        at_once: bool = False,
    ) -> np.ndarray:
        copies = 2 * particles if at_once else TaskBatch.at_once
        return _in_order(self._each(function, tasks, particles, *options, copies=copies))

    def _each(
        self, function: Callable[..., Any], tasks: Sequence[Task], *options: int, copies: int = 1
    ) -> Iterator[tuple[int, Any]]:
        """Each task's index and its part of `function(network, batch, *options)`, in any order.

        The results have tasks as their first axis. `copies` is how many versions of a task are held at once.
        """
        groups, grids = defaultdict(list), {}
        for index, (task, grid) in enumerate(map(self.placed, tasks)):
            grids[shape := grid.shape if grid else ()] = grid
            groups[shape, _order(task.context), _order(task.target)].append((index, task))
        compiled = jit(function, static_argnums=tuple(range(2, 2 + len(options))))
        network = jax.device_put(self.network)
        for (shape, *_), group in groups.items():
            sizes = _padded([task.context for _, task in group]), _padded([task.target for _, task in group])
            load = copies * max(math.prod(shape), sum(sizes)) * math.ceil(max(sizes) / 256)
            size = int(np.clip(_CELLS_AT_ONCE * (64 if on_accelerator() else 1) // load, 1, 256))
            size = min(size, 4 ** math.ceil(math.log(len(group), 4)))
            for start in range(0, len(group), size):
                indices, some = zip(*group[start : start + size], strict=True)
                some += some[-1:] * (size - len(some))
                context = stacked([t.context for t in some], sizes[0])
                target = stacked([t.target for t in some], sizes[1])
                keys = as_keys(np.array([task.seed.value() for task in some], "i4"))
                latents = [task.latent.standard for task in some if task.latent]
                batch = TaskBatch(
                    Task((context,), target), keys, grids[shape], np.stack(latents) if latents else None
                )
                precision = jax.enable_x64(True) if self.in_double_precision else nullcontext()
                with jax.default_matmul_precision("highest"), precision:
                    results = compiled(network, batch, *options)
                results = jax.device_get(results)
                for row, index in enumerate(indices):
                    yield index, jax.tree.map(lambda leaf, row=row: leaf[row].astype(float), results)


def _order(points: Points) -> int:
    """Sets within a factor of four share a batch, since padding costs less than compiling."""
    return math.ceil(math.log(max(len(points.x), 64), 4) - 3)


def _padded(sets: Sequence[Points]) -> int:
    """A power of two that holds each of the sets."""
    return 2 ** math.ceil(math.log2(max(16, *(len(points.x) for points in sets))))


def _in_order(results: Iterator[tuple[int, Array]]) -> np.ndarray:
    return np.array([result for _, result in sorted(results, key=lambda pair: pair[0])])


def _draw(network: NeuralProcess, batch: TaskBatch, most_points: int) -> tuple[Array, Array]:
    """New observations, and the function under them."""
    encoded, target, latent = batch.encode(network), batch.task.target, None
    if encoded.location is not None:
        latent = encoded.location + encoded.scale * batch.latent_normals(encoded, 0, 1)[0]
    parameters, factor = network.decode(encoded, latent, target)
    if latent is None and factor is None:
        unrolled = unroll(network, batch, most_points, draw=True)
        return unrolled.y, unrolled.smooth
    if factor is not None:
        shared = jnp.einsum("bptr,br->bpt", factor, normals(batch.keys, factor.shape[-1:], 0))
        parameters = parameters[0] + shared, *parameters[1:]
    return observations(network, parameters, batch), network.head.function(parameters)


def _exact(network: NeuralProcess, batch: TaskBatch) -> Array:
    return log_likelihood(network, batch.encode(network), None, batch.task.target)


def _chained(network: NeuralProcess, batch: TaskBatch, most_points: int) -> Array:
    return unroll(network, batch, most_points, draw=False).log_density.sum(axis=(1, 2))
