"""Running several fits at once, in threads that overlap only while XLA compiles or computes.

NumPyro keeps its handlers in one global stack, so two threads must never trace at the same time. Each thread
therefore holds a lock for all that it does in Python, and gives it up only within `call_compiled`.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, TypeVar

import jax
import scipy.linalg  # noqa: F401  It must be loaded for its threads to be limited.
from threadpoolctl import threadpool_limits

from ppl_models.devices import thread_count

T = TypeVar("T")


class _Shared(NamedTuple):
    lock: threading.Lock
    is_cancelled: threading.Event


_shared: ContextVar[_Shared | None] = ContextVar("shared", default=None)


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """What each job returns. If one fails or the user interrupts, the others stop as if interrupted too."""
    shared, device = _Shared(threading.Lock(), threading.Event()), jax.config.jax_default_device  # type: ignore[attr-defined]
    is_double = jax.dtypes.canonicalize_dtype(float).itemsize == 8

    def run(job: Callable[[], T]) -> T:
        _shared.set(shared)
        with shared.lock, jax.default_device(device), jax.enable_x64(is_double):
            return job()

    with threadpool_limits(1):
        if (threads := thread_count(len(jobs))) < 2:
            return [job() for job in jobs]
        pool = ThreadPoolExecutor(threads)
        try:
            futures = [pool.submit(copy_context().run, run, job) for job in jobs]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        finally:
            shared.is_cancelled.set()
            pool.shutdown(cancel_futures=True)


def call_compiled(jitted: Any, *arguments: Any) -> Any:
    """Call a function that `jit` returned, and let another fit go on while it compiles and runs."""
    lowered = jitted.lower(*arguments)
    with unlocked():
        return jax.block_until_ready(lowered.compile()(*arguments))


@contextmanager
def unlocked() -> Iterator[None]:
    """For work that does not touch NumPyro."""
    if (shared := _shared.get()) is None:
        yield
        return
    shared.lock.release()
    try:
        yield
    finally:
        shared.lock.acquire()
    if shared.is_cancelled.is_set():
        raise KeyboardInterrupt
