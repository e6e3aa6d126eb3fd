"""Running Markov chains side by side: one thread to a core, or in batches on accelerators."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg  # noqa: F401  JAX calls SciPy's LAPACK, which must be loaded for its threads to be limited.
from jax.sharding import Mesh, PartitionSpec
from threadpoolctl import threadpool_limits

from ppl_models.checkpoints import remembered
from ppl_models.compilation import jit
from ppl_models.devices import AXIS, cores, current_mesh, gathered, on_accelerator

Calls = Sequence[tuple[Any, ...]]
EachChain = Callable[[Any, Calls], list[Any]]


def thread_count(chains: int) -> int:
    return 1 if on_accelerator() or current_mesh() else min(chains, len(cores()))


@contextmanager
def chain_pool(chains: int, *, double: bool = True) -> Iterator[EachChain]:
    """Scope the precision, and yield `each_chain(function, arguments)`, which makes one call for each chain.

    Threads need no virtual devices, so they work however JAX was started. The function is compiled in the
    calling thread, because NumPyro's handlers cannot be traced from two.
    """

    def in_threads(function: Any, arguments: Calls) -> list[Any]:
        compiled = jit(function).lower(*arguments[0]).compile()

        def call(chain_arguments: tuple[Any, ...]) -> Any:
            with jax.enable_x64(double):
                return jax.block_until_ready(compiled(*chain_arguments))

        return list(pool.map(call, arguments))

    def each_chain(function: Any, arguments: Calls) -> list[Any]:
        run = _in_batches if on_accelerator() or current_mesh() else in_threads
        return remembered(
            lambda: run(function, arguments),
            lambda: [jit(function).eval_shape(*arguments[0])] * len(arguments),
        )

    with jax.enable_x64(double), threadpool_limits(1), ThreadPoolExecutor(thread_count(chains)) as pool:
        yield each_chain


def _in_batches(function: Any, arguments: Calls) -> list[Any]:
    """One on each device, filled up with repeats. What all chains share, such as the rows, is held once."""
    mesh, structure = current_mesh(), jax.tree.structure(arguments[0])
    filled = [*arguments, *[arguments[-1]] * (-len(arguments) % (mesh.size if mesh else 1))]
    own, shared = {}, {}
    for place, leaves in enumerate(zip(*map(jax.tree.leaves, filled), strict=True)):
        if all(leaf is leaves[0] for leaf in leaves) and len(arguments) > 1:
            shared[place] = leaves[0]
        else:
            own[place] = jnp.stack([jnp.asarray(leaf) for leaf in leaves])
    batch = jit(_batch, static_argnums=(0, 1, 2, 3))
    results = gathered(batch(function, structure, mesh, on_accelerator(), own, shared))
    return [jax.tree.map(itemgetter(chain), results) for chain in range(len(arguments))]


def _batch(function: Any, structure: Any, mesh: Mesh | None, vectorise: bool, own: Any, shared: Any) -> Any:
    def on_one_device(own: Any, shared: Any) -> Any:
        def chain(own: Any) -> Any:
            return function(*structure.unflatten(leaf for _, leaf in sorted((own | shared).items())))

        return jax.vmap(chain)(own) if vectorise else jax.lax.map(chain, own)

    if mesh is None:
        return on_one_device(own, shared)
    specs = PartitionSpec(AXIS), PartitionSpec()
    return jax.shard_map(on_one_device, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)(
        own, shared
    )


def stack_chains(trees: Sequence[Any]) -> Any:
    """One tree of NumPy arrays with a leading chain axis."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def join_draws(trees: Sequence[Any]) -> Any:
    """Join stretches of chains × draws arrays end to end."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *trees)
