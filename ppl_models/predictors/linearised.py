"""The posterior of a model that has been made linear in its weights about a mode."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array

from ppl_models.compilation import jit
from ppl_models.distributions.block_gaussian import Block, BlockGaussian
from ppl_models.distributions.mixtures import GaussianMixture, Mixture
from ppl_models.models.capabilities import has_gaussian_noise
from ppl_models.models.flat import FlatModel, Vector, chunks
from ppl_models.predictors.weight_draws import WeightDraws


@dataclass(frozen=True, kw_only=True, eq=False)
class Linearised(WeightDraws):
    """`sites` are draws of `gaussian`; `vectors` holds them unconstrained, where that differs.

    With Gaussian noise of a fixed size, marginals are in closed form, and independent between targets.
    """

    kind = "linearised"

    gaussian: BlockGaussian
    vectors: np.ndarray | None = None

    def marginals_at(self, x: np.ndarray) -> Mixture:
        if not has_gaussian_noise(self.model):
            return self.by_draw(x)
        flat, parts = FlatModel(self.model), []
        with jax.enable_x64(True):
            for rows, count in chunks(x, flat.size):
                location, scale, jacobian = jax.device_get(jit(_at_mode)(flat, self.gaussian.mean, rows))
                variance = self.gaussian.variance_along(jacobian.reshape(-1, flat.size))
                parts.append(np.array([location, variance.reshape(location.shape), scale**2])[:, :count])
        location, variance, noise = np.concatenate(parts, axis=1)[:, None]
        return GaussianMixture(np.zeros((1,) * location.ndim), location, variance, noise)

    def _only(self, kept: np.ndarray) -> Self:
        return replace(super()._only(kept), vectors=None if self.vectors is None else self.vectors[kept])

    def to_groups(self) -> dict[str, xr.Dataset]:
        arrays = {"mean": self.gaussian.mean} | {
            f"{field}_{number}": value
            for number, block in enumerate(self.gaussian.blocks)
            for field, value in block._asdict().items()
            if value is not None
        }
        arrays |= {} if self.vectors is None else {"vectors": self.vectors}
        variables = {
            name: ([f"{name}_axis_{axis}" for axis in range(value.ndim)], value)
            for name, value in arrays.items()
        }
        return super().to_groups() | {"curvature": xr.Dataset(variables)}

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        arrays: Any = {name: variable.to_numpy() for name, variable in tree["curvature"].data_vars.items()}
        count = sum(name.startswith("entries") for name in arrays)
        blocks = [Block(*(arrays.get(f"{field}_{n}") for field in Block._fields)) for n in range(count)]
        return super().from_groups(
            tree, gaussian=BlockGaussian(arrays["mean"], blocks), vectors=arrays.get("vectors"), **common
        )

    def _parameters(self, x: np.ndarray) -> dict[str, np.ndarray]:
        arguments = FlatModel(self.model), self.gaussian.mean, self._offsets, x
        return jax.device_get(jit(_linear_parameters)(*arguments))

    @cached_property
    def _offsets(self) -> Array:
        parts = [
            self.sites[name][0].reshape(self.draws_shape[1], -1) for name in FlatModel(self.model).shapes
        ]
        return jax.device_put(
            (np.hstack(parts) if self.vectors is None else self.vectors) - self.gaussian.mean
        )


def _at_mode(flat: FlatModel, mode: Vector, x: Array) -> tuple[Array, Array, Array]:
    """Each row's location and scale, and the Jacobian of its outputs."""
    parameters = flat.model.parameters(flat.outputs(mode, x), {}, x)
    jacobian = jax.vmap(jax.jacrev(lambda vector, row: flat.outputs(vector, row[None])[0]), (None, 0))
    return parameters["location"], parameters["scale"], jacobian(mode, x)


def _linear_parameters(flat: FlatModel, mode: Vector, offsets: Array, x: Array) -> dict[str, Array]:
    outputs, change = jax.linearize(lambda vector: flat.outputs(vector, x), mode)
    return jax.lax.map(lambda offset: flat.model.parameters(outputs + change(offset), {}, x), offsets)
