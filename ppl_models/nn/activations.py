"""The activations on offer, by name."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array

ActivationName = Literal["relu", "leaky_relu", "silu", "gelu", "tanh", "erf"]

LEAK = 0.1  # the leaky ReLU's slope below zero; stored runs depend on it

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=LEAK),
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "tanh": jnp.tanh,
    "erf": jax.lax.erf,
}
FORMULAS = {
    "relu": "max(v, 0)",
    "leaky_relu": f"max(v, {LEAK} v)",
    "silu": "v / (1 + exp(-v))",
    "gelu": "v (1 + erf(v / sqrt(2))) / 2",
    "tanh": "tanh(v)",
    "erf": "erf(v)",
}
