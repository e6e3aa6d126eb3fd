"""Convolutions of any batch axes × one or more grid axes × channels, with zeros beyond the edges.

XLA's own strided and transposed convolutions, and their gradients inside a loop, are slower than the same
arithmetic as slices and matrix products: on a CPU, and on a GPU that must give repeatable results. So is its
depthwise one on a CPU. The faster versions differentiate in reverse mode only.
"""

from collections.abc import Callable
from itertools import product
from math import prod
from operator import add

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ppl_models.devices import on_accelerator

STRIDED_WIDTH = 5  # `_by_phase` is written for this width.
# These choose among ways to get a depthwise filter's gradient. They affect only its speed and its rounding.
_MOST_UNROLLED = 64  # columns; a longer written-out sum would take longer to compile
_PIECE = 32  # cells in each of the rows that a line is cut into
_VECTOR = 8  # channels; fewer do not fill a CPU's vector register

Convolution = Callable[[Array, Array], Array]


def plain(maps: Array, weight: Array) -> Array:
    """`weight` is an odd width for each grid axis × channels in × channels out."""
    return _batched(_tuned_plain, maps, weight, weight.ndim - 2)


def depthwise(maps: Array, weight: Array) -> Array:
    """`weight` is an odd width for each grid axis × channels."""
    return _batched(native_depthwise if on_accelerator() else _tuned_depthwise, maps, weight, weight.ndim - 1)


def halving(maps: Array, weight: Array) -> Array:
    """Width 5 and stride 2, on sides that are even."""
    return _batched(_tuned_halving, maps, weight, weight.ndim - 2)


def doubling(maps: Array, weight: Array) -> Array:
    """Width 5, after a zero is put behind each cell."""
    return _batched(_tuned_doubling, maps, weight, weight.ndim - 2)


def native(maps: Array, weight: Array, stride: int = 1, dilation: int = 1, groups: int = 1) -> Array:
    axes = "HWD"[: maps.ndim - 2]
    return jax.lax.conv_general_dilated(
        maps,
        weight,
        window_strides=(stride,) * len(axes),
        padding=[(width // 2, width // 2 + dilation - 1) for width in weight.shape[:-2]],
        lhs_dilation=(dilation,) * len(axes),
        dimension_numbers=(f"N{axes}C", f"{axes}IO", f"N{axes}C"),
        feature_group_count=groups,
    )


def native_depthwise(maps: Array, weight: Array) -> Array:
    return native(maps, weight[..., None, :], groups=maps.shape[-1])


def _batched(convolve: Convolution, maps: Array, weight: Array, axes: int) -> Array:
    batch = maps.shape[: -axes - 1]
    result = convolve(maps.reshape(prod(batch), *maps.shape[-axes - 1 :]), weight.astype(maps.dtype))
    return result.reshape(*batch, *result.shape[1:])


def _padded(maps: Array, widths: tuple[int, ...]) -> Array:
    return jnp.pad(maps, [(0, 0), *((width // 2,) * 2 for width in widths), (0, 0)])


def _shifted(maps: Array, widths: tuple[int, ...]) -> list[Array]:
    """What each tap of a filter sees, in the order of the flattened filter."""
    padded, corners = _padded(maps, widths), [(0, *tap, 0) for tap in product(*map(range, widths))]
    return [jax.lax.slice(padded, corner, list(map(add, maps.shape, corner))) for corner in corners]


def _with_gradient(convolve: Convolution, backward: Callable[..., tuple[Array, Array]]) -> Convolution:
    """`backward` takes the maps, the weight and the cotangent, and gives the gradients of the first two."""
    tuned = jax.custom_vjp(convolve)
    tuned.defvjp(lambda *inputs: (convolve(*inputs), inputs), lambda inputs, bar: backward(*inputs, bar))
    return tuned


def _plain_backward(maps: Array, weight: Array, cotangent: Array) -> tuple[Array, Array]:
    patches = jnp.concatenate(_shifted(maps, weight.shape[:-2]), axis=-1)
    gradient = patches.reshape(-1, patches.shape[-1]).T @ cotangent.reshape(-1, weight.shape[-1])
    mirrored = jnp.flip(weight, tuple(range(weight.ndim - 2))).mT
    return _tuned_plain(cotangent, mirrored), gradient.reshape(weight.shape)


def _depthwise_backward(maps: Array, weight: Array, cotangent: Array) -> tuple[Array, Array]:
    method = _filter_by_taps
    if maps.shape[-1] >= _VECTOR and maps.ndim == 3:
        method = _filter_by_pieces
    elif maps.shape[-1] >= _VECTOR and maps.ndim == 4 and maps.shape[2] <= _MOST_UNROLLED:
        method = _filter_by_columns
    gradient = method(maps, weight.shape[:-1], cotangent)
    mirrored = jnp.flip(weight, tuple(range(weight.ndim - 1)))
    return _tuned_depthwise(cotangent, mirrored), gradient.reshape(weight.shape)


def _filter_by_columns(maps: Array, widths: tuple[int, ...], cotangent: Array) -> Array:
    padded, cotangent = jax.lax.optimization_barrier((_padded(maps, widths), cotangent))

    def row_of_taps(offset: Array) -> Array:
        return _along_rows(jax.lax.dynamic_slice_in_dim(padded, offset, maps.shape[1], axis=1), cotangent)

    return jax.lax.map(row_of_taps, jnp.arange(widths[0])).sum(axis=(1, 2))


def _filter_by_pieces(maps: Array, widths: tuple[int, ...], cotangent: Array) -> Array:
    """A line is cut into the rows of an image. The loop over its halves keeps XLA from fusing the sums."""
    spare = [(0, 0), (0, -maps.shape[1] % (2 * _PIECE)), (0, 0)]
    cotangent = jnp.pad(cotangent, spare).reshape(len(maps), -1, _PIECE, maps.shape[2])
    cells = _PIECE * jnp.arange(cotangent.shape[1])[:, None] + jnp.arange(_PIECE + widths[0] - 1)
    pieces, half = _padded(jnp.pad(maps, spare), widths)[:, cells], len(cells) // 2

    def of_half(start: Array) -> Array:
        return _along_rows(*(jax.lax.dynamic_slice_in_dim(x, start, half, 1) for x in (pieces, cotangent)))

    return jax.lax.map(of_half, half * jnp.arange(2)).sum(axis=(0, 1, 2))


def _along_rows(padded: Array, cotangent: Array) -> Array:
    """A written-out sum over the columns stays in registers, and is three times as fast as a reduction."""
    columns = cotangent.shape[2]
    width = padded.shape[2] - columns + 1
    first, *rest = (padded[:, :, at : at + width] * cotangent[:, :, at, None] for at in range(columns))
    return sum(rest, first)


def _filter_by_taps(maps: Array, widths: tuple[int, ...], cotangent: Array) -> Array:
    terms = [shifted * cotangent for shifted in _shifted(maps, widths)]
    sums = jax.lax.reduce(  # One reduction of all the taps reads the maps once.
        terms,
        [jnp.zeros((), maps.dtype)] * len(terms),
        lambda left, right: list(map(jnp.add, left, right)),
        range(maps.ndim - 1),
    )
    return jnp.stack(sums)


def _sum_of_taps(maps: Array, weight: Array) -> Array:
    taps = weight.reshape(-1, weight.shape[-1])
    first, *rest = map(jnp.multiply, _shifted(maps, weight.shape[:-1]), taps)
    return sum(rest, first)


_tuned_plain = _with_gradient(lambda maps, weight: native(maps, weight), _plain_backward)
_tuned_depthwise = _with_gradient(_sum_of_taps, _depthwise_backward)


def _tuned_halving(maps: Array, weight: Array) -> Array:
    """Neighbouring cells become channels, which leaves a convolution of width 3 and stride 1."""
    axes, sides = weight.ndim - 2, [side // 2 for side in maps.shape[1:-1]]
    pairs = maps.reshape(len(maps), *(size for side in sides for size in (side, 2)), -1)
    folded = jnp.moveaxis(pairs, range(2, 2 * axes + 1, 2), range(axes + 1, 2 * axes + 1))
    filters = _by_phase(weight, (0, 1)).reshape(*[3] * axes, -1, weight.shape[-1])
    return _tuned_plain(folded.reshape(len(maps), *sides, -1), filters)


def _tuned_doubling(maps: Array, weight: Array) -> Array:
    """Each phase of the output is a channel of a convolution of width 3, and is then spread out."""
    axes, sides = weight.ndim - 2, maps.shape[1:-1]
    filters = jnp.moveaxis(jnp.flip(_by_phase(weight, (1, 0)), tuple(range(axes, 2 * axes))), -2, axes)
    phases = _tuned_plain(maps, filters.reshape(*filters.shape[: axes + 1], -1))
    phases = phases.reshape(len(maps), *sides, *[2] * axes, -1)
    spread = jnp.moveaxis(phases, range(axes + 1, 2 * axes + 1), range(2, 2 * axes + 1, 2))
    return spread.reshape(len(maps), *(2 * side for side in sides), -1)


def _by_phase(weight: Array, padding: tuple[int, int]) -> Array:
    """A filter of width 5 as 3 taps on each axis × 2 phases on each axis × its channels."""
    axes = weight.ndim - 2
    pairs = jnp.pad(weight, [*[padding] * axes, (0, 0), (0, 0)]).reshape(*(3, 2) * axes, *weight.shape[-2:])
    return jnp.moveaxis(pairs, range(1, 2 * axes, 2), range(axes, 2 * axes))
