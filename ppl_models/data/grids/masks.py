"""Random contexts on a grid: scattered stations, clouds and missing blocks."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

_SPARSEST = 0.002  # times the densest network of stations; the share is log-uniform between the two
_CHOICES = 9  # uniform numbers that decide the kind of context and its size
_CLOUD_WIDTHS = (1.5, 5.0)  # cells, of a cloud's ragged edge and of its body


def numbers_needed(shape: tuple[int, ...]) -> int:
    """How many uniforms `random_context` takes. One call draws them all, since each is slow to compile."""
    return _CHOICES + math.prod(shape[:2]) * (shape[2] + 1)


def random_context(uniforms: Array, shape: tuple[int, ...], shares: tuple[float, float] | None) -> Array:
    """A mask of rows × columns × targets. With `shares`, it keeps a share of cells between those two."""
    kind, level, law, apart, cover, *block = uniforms[:_CHOICES]
    noise, haze = jnp.split(uniforms[_CHOICES:].reshape(*shape[:2], -1), [shape[2]], axis=-1)
    if shares is not None:
        return jnp.broadcast_to(noise[..., :1] < shares[0] + level * (shares[1] - shares[0]), shape)

    share = jnp.where(law < 0.04, 0, jnp.where(law < 0.6, 0.3 * _SPARSEST**level, 0.9 * level**2))
    scattered = jnp.where(apart < 0.3, noise, noise[..., :1]) < share
    white = 12**0.5 * (haze[..., 0] - 0.5)
    fine, broad = (_blur(shape[0], width) @ white @ _blur(shape[1], width).T for width in _CLOUD_WIDTHS)
    clear = 0.3 * fine + 0.9 * broad > 2 * cover - 1
    rows, columns = (
        jnp.abs(np.linspace(0, 1, size, dtype="f4") - middle) > 0.05 + 0.5 * half
        for size, middle, half in zip(shape[:2], block[:2], block[2:], strict=True)
    )
    spared = jnp.where(kind < 0.88, clear, rows[:, None] | columns)[..., None]
    return jnp.where(kind < 0.72, scattered, spared & (scattered | (law > 0.25)))


def _blur(size: int, width: float) -> np.ndarray:
    """The matrix of a Gaussian blur that keeps the variance of white noise."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / width) ** 2)
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype("f4")
