"""Running a compiled function over ragged tasks, in batches of a few sizes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl_models.compilation import jit
from ppl_models.data.task import Task, stacked
from ppl_models.devices import on_accelerator
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.grids import grid_at_zero, placed
from ppl_models.nn.neural_process import NeuralProcess

_CELLS_AT_ONCE = 2**13  # on a CPU


class Trained(NamedTuple):
    plan: Architecture
    network: NeuralProcess

    def each(
        self,
        function: Callable[..., Any],
        tasks: Sequence[Task],
        seeds: Sequence[int],
        *options: Any,
        draws: int = 1,
    ) -> Iterator[tuple[int, Any]]:
        """Each task's index and its part of `function(network, batch, grid, keys, *options)`, in any order.

        The results have tasks as their first axis. `draws` is how many versions of a task are held at once.
        """
        groups = defaultdict(list)
        for index, task in enumerate(tasks):
            moved, shape = placed(self.plan, self.network, task)
            sizes = [math.ceil(math.log(max(len(points.x), 64), 4) - 3) for points in task]
            groups[shape, tuple(sizes)].append((index, moved))
        compiled = jit(function, static_argnums=tuple(range(4, 4 + len(options))))
        network = jax.device_put(self.network)
        for (shape, _), group in groups.items():
            sizes = [_rounded(max(len(task[side].x) for _, task in group)) for side in (0, 1)]
            load = draws * max(math.prod(shape), sum(sizes)) * math.ceil(max(sizes) / 256)
            size = int(np.clip(_CELLS_AT_ONCE * (64 if on_accelerator() else 1) // load, 1, 256))
            size = min(size, 4 ** math.ceil(math.log(len(group), 4)))
            for start in range(0, len(group), size):
                indices, own = zip(*group[start : start + size], strict=True)
                filled = [*own, *own[-1:] * (size - len(own))]
                batch = Task(*map(stacked, zip(*filled, strict=True), sizes))
                keys = _keys(np.resize(np.array([seeds[index] for index in indices], "i4"), size))
                with jax.default_matmul_precision("highest"):
                    results = jax.device_get(
                        compiled(network, batch, grid_at_zero(self.plan, shape), keys, *options)
                    )
                for row, index in enumerate(indices):
                    yield index, jax.tree.map(lambda leaf, row=row: leaf[row].astype(float), results)


def normals(keys: jax.Array, shape: tuple[int, ...], *path: Any) -> jax.Array:
    """Tasks × `shape`, each from its task's own key and the numbers in `path`."""

    def one(key: jax.Array) -> jax.Array:
        for number in path:
            key = jax.random.fold_in(key, number)
        return jax.random.normal(key, shape)

    return jax.vmap(one)(keys)


_keys = jax.jit(jax.vmap(jax.random.key))


def _rounded(count: int) -> int:
    return 2 ** math.ceil(math.log2(max(count, 16)))
