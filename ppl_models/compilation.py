"""`jax.jit` with the compiler's options for quick compilation and for repeatable results."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax

_PREFERRED = {
    # XLA's older CPU code generator, where it still exists, compiles these loops in half the time.
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    # Or a GPU adds in any order and picks kernels by timing them, so that one seed gives different numbers.
    "xla_gpu_deterministic_ops": True,
}


def jit(function: Callable[..., Any], **arguments: Any) -> Any:
    """Call this where the function is used, not as a decorator: it starts JAX."""
    return jax.jit(function, compiler_options=_options(), **arguments)


@cache
def _options() -> dict[str, Any]:
    """The preferred options that this version of XLA knows."""
    known = {}
    for name, value in _PREFERRED.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known
