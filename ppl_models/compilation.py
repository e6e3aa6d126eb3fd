"""`jax.jit` for functions whose compilation is a large part of a small fit."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import jax

# XLA's older CPU code generator, where it still exists, compiles these loops in half the time.
_PREFERRED = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_prefer_vector_width": 512}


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
