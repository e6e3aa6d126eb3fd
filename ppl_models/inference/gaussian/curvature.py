"""The Gaussian whose precision is the prior's plus the Gauss–Newton curvature at a mode.

That curvature is never negative, unlike the Hessian, and it is inverted by eigenvalues, so needs no jitter.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from ppl_models.compilation import jit
from ppl_models.errors import FitError
from ppl_models.inference.density import Density, Vector
from ppl_models.models.bnn import BNN
from ppl_models.models.model import Model
from ppl_models.models.network import Network

Structure = Literal["full", "kronecker", "diagonal"]

_MOST_FULL = 3000
_CHUNK_CELLS = 2e6


class Block(NamedTuple):
    """These `entries` of a vector are `left @ (sd * normals) @ right.T`. None is the identity."""

    entries: np.ndarray
    sd: np.ndarray
    left: np.ndarray | None = None
    right: np.ndarray | None = None


@dataclass(frozen=True)
class Gaussian:
    """Independent blocks about `mean`. An entry in no block does not vary."""

    mean: np.ndarray
    blocks: list[Block]

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        draws = np.tile(self.mean, (count, 1))
        for block in self.blocks:
            normals = block.sd * rng.normal(size=(count, *block.sd.shape))
            draws[:, block.entries] += _between(block.left, normals, block.right)
        return draws

    def variance_along(self, jacobian: np.ndarray) -> np.ndarray:
        """The variance of each row of `jacobian` times the vector."""
        total = np.zeros(len(jacobian))
        for index, sd, left, right in self.blocks:
            inverses = [None if matrix is None else matrix.T for matrix in (left, right)]
            turned = _between(inverses[0], jacobian[:, index], inverses[1])
            total += np.sum((turned * sd) ** 2, axis=(1, 2))
        return total

    def variances(self) -> np.ndarray:
        variances = np.zeros(len(self.mean))
        for index, sd, left, right in self.blocks:
            squares = [None if matrix is None else matrix**2 for matrix in (left, right)]
            variances[index] = _between(squares[0], sd[None] ** 2, squares[1])[0]
        return variances

    @property
    def log_volume(self) -> float:
        return float(sum(np.log(block.sd * np.sqrt(2 * np.pi)).sum() for block in self.blocks))


def default_structure(model: Any, weights: int) -> Structure:
    if weights <= _MOST_FULL:
        return "full"
    return "kronecker" if isinstance(model, BNN) and weights == model.weight_count else "diagonal"


def gauss_newton(
    density: Density, mode: np.ndarray, x: np.ndarray, structure: Structure, index: np.ndarray
) -> Gaussian:
    """Over the entries `index`, or with Kronecker factors over all of them. `x` may be a subsample."""
    mode, temperature = np.asarray(mode, float), density.model.temperature
    share = density.rows / len(x) / temperature
    with jax.enable_x64(True):
        if structure == "kronecker":
            return Gaussian(mode, _kronecker_blocks(density, mode, x, share))
        total: Any = 0.0
        for rows, count in chunks(x, density.size):
            jacobian = np.asarray(jit(_fisher_jacobian)(density.bare, mode, rows))[:count].reshape(
                -1, density.size
            )
            jacobian = jacobian if len(index) == density.size else jacobian[:, index]
            total += (
                jacobian.T @ jacobian if structure == "full" else np.einsum("ij,ij->j", jacobian, jacobian)
            )
        precision = share * total + _prior_precision(density, mode, index, structure == "full")
    if not np.isfinite(precision).all():
        raise FitError("The curvature at the mode is not finite. Keep data.standardize on, or use auto.")
    values, vectors = np.linalg.eigh(precision) if structure == "full" else (precision, None)
    if isinstance(density.model, Network):
        values = np.maximum(values, 1 / temperature)  # The prior's, which only rounding can undercut.
    elif values.min() <= 0:
        raise FitError("The posterior is flat or curves upwards at its mode, so no Gaussian fits. Use auto.")
    return Gaussian(mode, [Block(index[:, None], values[:, None] ** -0.5, vectors)])


def determined_shares(density: Density, mode: np.ndarray, x: np.ndarray) -> np.ndarray:
    """For each of a network's weights, the share of its prior variance that the data remove."""
    index, outputs = np.arange(density.size)[density.weights], getattr(density.model, "output_count", 1)
    if len(x) * outputs > min(len(index), _MOST_FULL) or len(x) * outputs * len(index) > 10 * _CHUNK_CELLS:
        structure = default_structure(density.model, len(index))
        return 1 - gauss_newton(density, mode, x, structure, index).variances()[index]
    with jax.enable_x64(True):  # With fewer rows than weights, the smaller matrix is the rows'.
        parts = [
            np.asarray(jit(_fisher_jacobian)(density.bare, mode, rows))[:count]
            for rows, count in chunks(x, density.size)
        ]
    jacobian = np.concatenate(parts).reshape(-1, density.size)[:, index] * np.sqrt(density.rows / len(x))
    values, vectors = np.linalg.eigh(jacobian @ jacobian.T)
    return 1 / (1 + np.maximum(values, 0)) @ (vectors.T @ jacobian) ** 2


def chunks(x: np.ndarray, cells_per_row: int) -> Iterator[tuple[np.ndarray, int]]:
    """Equal blocks of rows, the last filled up with repeats, and how many of each are real."""
    size = int(np.clip(_CHUNK_CELLS // cells_per_row, 1, 256))
    for start in range(0, len(x), size):
        rows = x[start : start + size].astype(float)
        yield np.resize(rows, (size, x.shape[1])), len(rows)


def _between(left: np.ndarray | None, middle: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    """`left @ matrix @ right.T` for each matrix in `middle`."""
    if left is not None:
        middle = np.moveaxis(np.tensordot(middle, left, (1, 1)), 2, 1)
    return middle if right is None else np.tensordot(middle, right, (2, 1))


def _fisher_coordinates(model: Model, distribution: Distribution) -> Float[Array, "rows values"]:
    """Those of the likelihood's parameters that the weights bear on."""
    named = model.family.fisher_coordinates(model.family.parameters(distribution))
    parts = [part for name, part in named.items() if name != "scale" or model.noise_varies]
    return jnp.hstack([part.reshape(len(part), -1) for part in parts])


def _fisher_jacobian(density: Density, mode: Vector, x: Array) -> Array:
    model = density.model

    def coordinates(vector: Vector, row: Array) -> Array:
        sites = density.sites(vector)
        distribution = model.observe(model.outputs(sites, row[None]), sites, row[None])
        return _fisher_coordinates(model, distribution)[0]

    return jax.vmap(jax.jacrev(coordinates), (None, 0))(mode, x)


def _prior_precision(density: Density, mode: np.ndarray, index: np.ndarray, full: bool) -> np.ndarray:
    if isinstance(density.model, Network):
        return (np.eye(len(index)) if full else np.ones(len(index))) / density.model.temperature

    def row(entry: Array) -> Array:
        slope = jax.jvp(jax.grad(density.log_prior), (mode,), (jnp.zeros(len(mode)).at[entry].set(1),))[1]
        return -slope[index if full else entry]

    return np.asarray(jax.lax.map(row, jnp.asarray(index)))


def _kronecker_blocks(density: Density, mode: np.ndarray, x: np.ndarray, share: float) -> list[Block]:
    model, totals = density.model, None
    assert isinstance(model, BNN)
    for rows, count in chunks(x, model.work // 20 + 1):
        factors = jax.device_get(_kronecker_factors(density.bare, mode, rows, np.arange(len(rows)) < count))
        totals = factors if totals is None else jax.tree.map(np.add, totals, factors)
    places, blocks = density.split(np.arange(density.size)), []
    for layer, ((outgoing, incoming), positions) in enumerate(
        zip(totals or [], model.positions, strict=True)
    ):
        (a, left), (b, right) = np.linalg.eigh(outgoing), np.linalg.eigh(incoming / (len(x) * positions))
        precision = share * np.outer(np.maximum(a, 0), np.maximum(b, 0)) + 1 / model.temperature
        index = np.column_stack([places[f"raw_weight_{layer}"], places[f"raw_bias_{layer}"]])
        blocks.append(Block(index, precision**-0.5, left, right))
    return blocks


@jax.jit
def _kronecker_factors(density: Density, mode: Vector, x: Array, real: Array) -> list[tuple[Array, Array]]:
    """For each layer, the summed outer products of the gradients at its outputs, and of its inputs."""
    model, sites = density.model, density.sites(mode)
    assert isinstance(model, BNN)

    def coordinates(nudges: list[Array]) -> tuple[Array, list[Array]]:
        seen: list[Array] = []

        def tapped(layer: Any, nudge: Array, units: Array) -> Array:
            seen.append(units)
            return layer(units) + nudge

        layers = [partial(tapped, *pair) for pair in zip(model.layers(sites), nudges, strict=True)]
        distribution = model.observe(model.assemble(layers)(x[:, : model.inputs]), sites, x)
        return _fisher_coordinates(model, distribution), seen

    shapes = zip(model.layer_shapes, model.positions, strict=True)
    nudges = [jnp.zeros((fan_out, count * len(x))) for (fan_out, _), count in shapes]
    values, pull_back, seen = jax.vjp(coordinates, nudges, has_aux=True)
    (gradients,) = jax.vmap(lambda one_hot: pull_back(real[:, None] * one_hot))(jnp.eye(values.shape[1]))
    factors = []
    for gradient, units, (weight_sd, bias_sd) in zip(gradients, seen, model.prior_sds(sites), strict=True):
        design = jnp.vstack([units * weight_sd[:, None], jnp.full(units.shape[1], bias_sd)])
        design *= jnp.tile(real, units.shape[1] // len(x))
        factors.append((jnp.einsum("kar,kbr->ab", gradient, gradient), design @ design.T))
    return factors
