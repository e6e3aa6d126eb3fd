"""Choosing where to compute, and spreading work over several devices."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ppl_models.errors import OUT_OF_MEMORY, InputError, is_out_of_memory

AXIS = "devices"

_mesh: ContextVar[Mesh | None] = ContextVar("mesh", default=None)
_choice: ContextVar[str] = ContextVar("choice", default="")


@contextmanager
def on_device(name: str | None) -> Iterator[None]:
    """A kind such as `gpu` means all of them, and `gpu:0,2` those two. None leaves the choice as it is.

    Within it, a device that runs out of memory raises a `MemoryError`.
    """
    with ExitStack() as stack:
        if name is not None:
            devices = _named(name)
            stack.callback(_mesh.reset, _mesh.set(Mesh(np.array(devices), (AXIS,)) if devices[1:] else None))
            stack.callback(_choice.reset, _choice.set(name))
            stack.enter_context(jax.default_device(devices[0]))
        try:
            yield
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise MemoryError(OUT_OF_MEMORY) from error
            raise


def chosen_device() -> str:
    """The name that `on_device` was given, or the empty string."""
    return _choice.get()


def as_fitted(choice: str) -> AbstractContextManager[None]:
    """Compute on the device that a fit chose, unless another was chosen since or it is absent."""
    with suppress(InputError):
        if choice and jax.config.jax_default_device is None and _named(choice):  # type: ignore[attr-defined]
            return on_device(choice)
    return on_device(None)


def current_device() -> jax.Device:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return jax.devices(chosen)[0] if chosen is None or isinstance(chosen, str) else chosen


def cores() -> tuple[int, ...]:
    """The cores that this process may use."""
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return tuple(sorted(usable))


def current_mesh() -> Mesh | None:
    """The mesh of devices, if several were asked for."""
    return _mesh.get()


def on_accelerator() -> bool:
    return current_device().platform != "cpu"


def thread_count(jobs: int) -> int:
    return 1 if on_accelerator() or current_mesh() else min(jobs, len(cores()))


def shared_out(batch: Any, mesh: Mesh | None) -> Any:
    """Within a compiled function, divide the first axis of each array among the devices."""
    if mesh is None:
        return batch
    sharding = NamedSharding(mesh, PartitionSpec(AXIS))
    return jax.tree.map(lambda x: jax.lax.with_sharding_constraint(x, sharding) if x.ndim else x, batch)


def gathered(tree: Any) -> Any:
    """Move arrays that are spread over a mesh back to the first device."""
    return tree if current_mesh() is None else jax.device_put(jax.device_get(tree))


def _named(name: str) -> list[jax.Device]:
    if not (parts := re.fullmatch(r"(cpu|gpu|cuda|tpu)(?::(\d+(?:,\d+)*))?", str(name).lower())):
        raise InputError(f"Unknown device {name!r}. Give cpu, gpu or tpu, or some of them, as in gpu:0,1.")
    try:
        found = jax.local_devices(backend=parts[1])
    except RuntimeError:
        raise InputError(
            f"JAX finds no {parts[1]} here. For an NVIDIA card, install the extra ppl-models[cuda] and check "
            "the driver with nvidia-smi. Or leave the device out."
        ) from None
    every = range(1 if parts[1] == "cpu" else len(found))  # One CPU device uses all the cores.
    numbers = list(dict.fromkeys(map(int, parts[2].split(",")))) if parts[2] else every
    if max(numbers) >= len(found):
        raise InputError(f"There is no {parts[1]}:{max(numbers)}. Give numbers from 0 to {len(found) - 1}.")
    return [found[number] for number in numbers]
