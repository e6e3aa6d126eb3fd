"""Random keys for the insides of compiled loops, from the generator SplitMix64 (Steele et al. 2014).

On a CPU each use of JAX's default generator is a loop of its own. That was a third of what a sampler had to
compile, and most of the time in a step of dropout. This one is a few operations, which fuse with their user.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

_GAMMA, _MULTIPLIERS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

KeyData = UInt32[Array, " 2"]


def quick_key(seed: ArrayLike) -> PRNGKeyArray:
    """From an integer, or from a key of any kind. `jax.random.poisson` does not take it."""
    if isinstance(seed, jax.Array) and jnp.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(jax.random.key_data(seed), impl=_SPLITMIX)
    return jax.random.key(seed, impl=_SPLITMIX)


def _output(key: KeyData, position: Array) -> Array:
    """The 64 bits at a `position`, from 1, in the stream that starts at the `key`."""
    # By a sum, which XLA works out once. It would repeat cheaper operations for each number that is drawn.
    state = jnp.sum(key.astype(np.uint64) << _shifts()) + position * np.uint64(_GAMMA)
    for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
        state = (state ^ state >> shift) * np.uint64(multiplier)
    return state ^ state >> 31


def _shifts() -> Array:
    return 32 * jax.lax.iota(np.uint64, 2)


def _positions(shape: tuple[int, ...]) -> Array:
    return jax.lax.iota(np.uint64, prod(shape)).reshape(shape) + 1


def _as_keys(bits: Array) -> Array:
    return (bits[..., None] >> _shifts()).astype(np.uint32)


def _bits(key: KeyData, bit_width: int, shape: tuple[int, ...]) -> Array:
    return (_output(key, _positions(shape)) >> 64 - bit_width).astype(f"uint{bit_width}")


def _split(key: KeyData, shape: tuple[int, ...]) -> Array:
    """Keys come from before the stream's start, so that they are none of its numbers."""
    return _as_keys(_output(key, -_positions(shape)))


def _fold_in(key: KeyData, data: Array) -> KeyData:
    return _as_keys(_output(key, data.astype(np.uint64) + np.uint64(2**63)))


def _seed(seed: Array) -> KeyData:
    return _as_keys(_output(jnp.zeros(2, np.uint32), seed.astype(np.uint64) + 1))


def _in_64_bits(function: Callable[..., Array]) -> Callable[..., Array]:
    def scoped(*arguments: Any) -> Array:
        with jax.enable_x64(True):
            return function(*arguments)

    return scoped


_SPLITMIX = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_in_64_bits(_seed),
    split=_in_64_bits(_split),
    random_bits=_in_64_bits(_bits),
    fold_in=_in_64_bits(_fold_in),
    name="splitmix64",
    tag="smx",
)
