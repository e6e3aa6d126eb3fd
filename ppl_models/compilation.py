"""`jax.jit` with the compiler's options for quick compilation and for repeatable results."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax

# XLA's older CPU code generator, where it still exists, compiles a sampler in half the time. But it leaves a
# loop that works in place unvectorised, which costs a neural process's training step up to a third.
_OLDER_GENERATOR = "xla_cpu_use_fusion_emitters"
_PREFERRED = {
    _OLDER_GENERATOR: False,
    "xla_cpu_prefer_vector_width": 512,
    # Or a GPU adds in any order and picks kernels by timing them, so that one seed gives different numbers.
    "xla_gpu_deterministic_ops": True,
}


def jit(function: Callable[..., Any], *, for_training: bool = False, **arguments: Any) -> Any:
    """Call this where the function is used, not as a decorator: it starts JAX."""
    options = {
        name: value for name, value in _options().items() if not (for_training and name == _OLDER_GENERATOR)
    }
    return jax.jit(function, compiler_options=options, **arguments)


@cache
def _options() -> dict[str, Any]:
    """The preferred options that this version of XLA knows."""
    known = {}
    for name, value in _PREFERRED.items():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            known[name] = value
    return known
