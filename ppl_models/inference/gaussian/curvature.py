"""The Gaussian whose precision is the prior's plus the Gauss–Newton curvature at a mode.

That curvature is never negative, unlike the Hessian, and it is inverted by eigenvalues, so needs no jitter.
"""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ppl_models.compilation import jit
from ppl_models.concurrency import unlocked
from ppl_models.distributions.block_gaussian import Block, BlockGaussian
from ppl_models.errors import FitError
from ppl_models.inference.density import Density
from ppl_models.models.capabilities import HasLayers, HasPriorScales
from ppl_models.models.flat import CHUNK_CELLS, FlatModel, Vector, chunks
from ppl_models.models.model import Model, Sites
from ppl_models.nn.mlp import Layer

Structure = Literal["full", "kronecker", "diagonal"]

_MOST_FULL = 3000  # A full matrix takes memory as the square of the weights, and time as their cube.


def default_structure(model: Model, weights: int) -> Structure:
    if weights <= _MOST_FULL:
        return "full"
    return "kronecker" if isinstance(model, HasLayers) and weights == model.weight_count else "diagonal"


def gauss_newton(
    density: Density, mode: np.ndarray, x: np.ndarray, structure: Structure, index: np.ndarray
) -> BlockGaussian:
    """The Gaussian over the entries `index`, which Kronecker factors take in whole layers.

    `x` may be a subsample of the rows.
    """
    mode, temperature = np.asarray(mode, float), density.model.temperature
    share = density.rows / len(x) / temperature
    with jax.enable_x64(True):
        if structure == "kronecker":
            blocks = _kronecker_blocks(density.model, mode, x, share)
            return BlockGaussian(mode, [block for block in blocks if block.entries[0, 0] in index])
        total = sum(
            jacobian.T @ jacobian if structure == "full" else np.einsum("ij,ij->j", jacobian, jacobian)
            for jacobian in _jacobians(density.model, mode, x, index)
        )
        precision = share * total + _prior_precision(density, mode, index, structure == "full")
    if not np.isfinite(precision).all():
        raise FitError("The curvature at the mode is not finite. Keep data.standardize on, or use auto.")
    values, vectors = np.linalg.eigh(precision) if structure == "full" else (precision, None)
    if isinstance(density.model, HasPriorScales):
        values = np.maximum(values, 1 / temperature)  # The prior's, which only rounding can undercut.
    elif values.min() <= 0:
        raise FitError("The posterior is flat or curves upwards at its mode, so no Gaussian fits. Use auto.")
    return BlockGaussian(mode, [Block(index[:, None], values[:, None] ** -0.5, vectors)])


def determined_shares(density: Density, mode: np.ndarray, x: np.ndarray, is_kronecker: bool) -> np.ndarray:
    """For each of a network's weights, the share of its prior variance that the data remove."""
    assert isinstance(density.model, HasPriorScales)
    index, values_observed = np.arange(density.size)[density.weights], len(x) * density.model.output_count
    is_large = (
        values_observed > min(len(index), _MOST_FULL) or values_observed * len(index) > 10 * CHUNK_CELLS
    )
    if is_large or is_kronecker:
        structure = "kronecker" if is_kronecker else default_structure(density.model, len(index))
        return 1 - gauss_newton(density, mode, x, structure, index).variances()[index]
    with jax.enable_x64(True):  # With fewer rows than weights, the smaller matrix is the rows'.
        jacobian = np.concatenate([*_jacobians(density.model, mode, x, index)])
    jacobian *= np.sqrt(density.rows / len(x))
    with unlocked():
        values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
        return 1 / (1 + np.maximum(values, 0)) @ (vectors.T @ jacobian) ** 2


def _jacobians(model: Model, mode: np.ndarray, x: np.ndarray, index: np.ndarray) -> Iterator[np.ndarray]:
    """The Jacobian of the Fisher coordinates by the entries `index`, for a chunk of rows at a time."""
    flat = FlatModel(model)
    for rows, count in chunks(x, flat.size):
        jacobian = np.asarray(jit(_fisher_jacobian)(flat, mode, rows))[:count].reshape(-1, flat.size)
        yield jacobian if len(index) == flat.size else jacobian[:, index]


def _fisher_coordinates(model: Model, outputs: Array, sites: Sites, x: Array) -> Float[Array, "rows values"]:
    """Each row's Fisher coordinates, without the scale's where the weights do not bear on it."""
    named = model.family.fisher_coordinates(model.parameters(outputs, sites, x))
    parts = [part for name, part in named.items() if name != "scale" or model.noise_varies]
    return jnp.hstack([part.reshape(len(part), -1) for part in parts])


def _fisher_jacobian(flat: FlatModel, mode: Vector, x: Array) -> Array:
    def coordinates(vector: Vector, row: Array) -> Array:
        sites = flat.sites(vector)
        return _fisher_coordinates(flat.model, flat.model.outputs(sites, row[None]), sites, row[None])[0]

    return jax.vmap(jax.jacrev(coordinates), (None, 0))(mode, x)


def _prior_precision(density: Density, mode: np.ndarray, index: np.ndarray, full: bool) -> np.ndarray:
    if isinstance(density.model, HasPriorScales):
        return (np.eye(len(index)) if full else np.ones(len(index))) / density.model.temperature

    def row(entry: Array) -> Array:
        slope = jax.jvp(jax.grad(density.log_prior), (mode,), (jnp.zeros(len(mode)).at[entry].set(1),))[1]
        return -slope[index if full else entry]

    return np.asarray(jax.lax.map(row, jnp.asarray(index)))


def _kronecker_blocks(model: Model, mode: np.ndarray, x: np.ndarray, share: float) -> list[Block]:
    assert isinstance(model, HasLayers)
    flat, totals = FlatModel(model), [(0.0, 0.0)] * len(model.layer_shapes)
    for rows, count in chunks(x, model.work // 20 + 1):
        factors = jax.device_get(jit(_kronecker_factors)(flat, mode, rows, np.arange(len(rows)) < count))
        totals = jax.tree.map(np.add, totals, factors)
    places, blocks = flat.split(np.arange(flat.size)), []
    for layer, ((outgoing, incoming), positions) in enumerate(zip(totals, model.positions, strict=True)):
        (a, left), (b, right) = np.linalg.eigh(outgoing), np.linalg.eigh(incoming / (len(x) * positions))
        precision = share * np.outer(np.maximum(a, 0), np.maximum(b, 0)) + 1 / model.temperature
        index = np.column_stack([places[f"raw_weight_{layer}"], places[f"raw_bias_{layer}"]])
        blocks.append(Block(index, precision**-0.5, left, right))
    return blocks


def _kronecker_factors(flat: FlatModel, mode: Vector, x: Array, is_real: Array) -> list[tuple[Array, Array]]:
    """For each layer, the summed outer products of the gradients at its outputs, and of its inputs."""
    model, sites = flat.model, flat.sites(mode)
    assert isinstance(model, HasLayers)

    def coordinates(shifts: list[Array]) -> tuple[Array, list[Array]]:
        layer_inputs: list[Array] = []

        def recorded(layer: Layer, shift: Array, units: Array) -> Array:
            layer_inputs.append(units)
            return layer(units) + shift

        layers = [partial(recorded, *pair) for pair in zip(model.layers(sites), shifts, strict=True)]
        return _fisher_coordinates(
            model, model.assemble(layers)(x[:, : model.inputs]), sites, x
        ), layer_inputs

    shapes = zip(model.layer_shapes, model.positions, strict=True)
    shifts = [jnp.zeros((fan_out, count * len(x))) for (fan_out, _), count in shapes]
    values, pull_back, layer_inputs = jax.vjp(coordinates, shifts, has_aux=True)
    (gradients,) = jax.vmap(lambda one_hot: pull_back(is_real[:, None] * one_hot))(jnp.eye(values.shape[1]))
    factors = []
    for gradient, units, (weight_sd, bias_sd) in zip(
        gradients, layer_inputs, model.prior_sds(sites), strict=True
    ):
        design = jnp.vstack([units * weight_sd[:, None], jnp.full(units.shape[1], bias_sd)])
        design *= jnp.tile(is_real, units.shape[1] // len(x))
        factors.append((jnp.einsum("kar,kbr->ab", gradient, gradient), design @ design.T))
    return factors
