"""Running Markov chains side by side: one thread to a core, or in batches on accelerators."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded for its threads to be limited.
from jax.sharding import Mesh, PartitionSpec
from threadpoolctl import threadpool_limits

from ppl_models.checkpoints import strongly_typed
from ppl_models.compilation import jit
from ppl_models.concurrency import unlocked
from ppl_models.devices import AXIS, current_mesh, on_accelerator, thread_count
from ppl_models.progress import progress_bar

Rows = tuple[jax.Array, jax.Array]  # x and y
Calls = Sequence[tuple[Any, ...]]  # each chain's arguments


@dataclass(frozen=True)
class ChainPool:
    """Where so many `chains` run, and the `update` of their progress bar."""

    chains: int
    update: Callable[..., None]
    threads: ThreadPoolExecutor
    double: bool

    def map(self, function: Callable[..., Any], arguments: Calls) -> list[Any]:
        """Make one call for each chain. Threads need no virtual devices, so they work however JAX started."""
        if on_accelerator() or current_mesh():
            return _in_batches(function, arguments)
        compiled = jit(function).lower(*arguments[0]).compile()  # NumPyro cannot be traced from two threads.

        def call(chain_arguments: tuple[Any, ...]) -> Any:
            with jax.enable_x64(self.double):
                return jax.block_until_ready(compiled(*chain_arguments))

        with unlocked():
            return strongly_typed(list(self.threads.map(call, arguments)))


@contextmanager
def chain_pool(chains: int, title: str, total: int | None, *, double: bool = True) -> Iterator[ChainPool]:
    """Scope the chains' precision, threads and progress bar."""
    threads = ThreadPoolExecutor(thread_count(chains))
    with jax.enable_x64(double), threadpool_limits(1), threads, progress_bar(title, total) as update:
        yield ChainPool(chains, update, threads, double)


def _in_batches(function: Callable[..., Any], arguments: Calls) -> list[Any]:
    """A batch on each device, padded with repeats. What the chains share, such as the rows, is held once.

    The host joins and divides the chains, since on a device each slice would be a call of its own.
    """
    mesh, structure = current_mesh(), jax.tree.structure(arguments[0])
    filled = [*arguments, *[arguments[-1]] * (-len(arguments) % (mesh.size if mesh else 1))]
    stacked, shared = {}, {}
    for place, leaves in enumerate(zip(*map(jax.tree.leaves, filled), strict=True)):
        if all(leaf is leaves[0] for leaf in leaves) and len(arguments) > 1:
            shared[place] = leaves[0]
        else:
            stacked[place] = (jnp if _is_key(leaves[0]) else np).stack(jax.device_get(leaves))
    batch = jit(_batch, static_argnums=(0, 1, 2, 3))
    results = jax.device_get(batch(function, structure, mesh, on_accelerator(), stacked, shared))
    return [jax.tree.map(itemgetter(chain), results) for chain in range(len(arguments))]


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _batch(function: Any, structure: Any, mesh: Mesh | None, vectorise: bool, *leaves: dict[int, Any]) -> Any:
    def on_one_device(stacked: dict[int, Any], shared: dict[int, Any]) -> Any:
        def chain(separate: dict[int, Any]) -> Any:
            return function(*structure.unflatten(leaf for _, leaf in sorted((separate | shared).items())))

        return jax.vmap(chain)(stacked) if vectorise else jax.lax.map(chain, stacked)

    if mesh is None:
        return on_one_device(*leaves)
    specs = PartitionSpec(AXIS), PartitionSpec()
    sharded = jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    return sharded(*leaves)


def stack_chains(trees: Sequence[Any]) -> Any:
    """One tree of NumPy arrays with a leading chain axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def join_draws(trees: Sequence[Any]) -> Any:
    """Join stretches of chains × draws arrays end to end."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *trees)
