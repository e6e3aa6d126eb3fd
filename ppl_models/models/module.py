"""A user's own Equinox module as a Bayesian network."""

from dataclasses import dataclass
from math import prod
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from ppl_models.errors import InputError
from ppl_models.models.model import Given, Sites
from ppl_models.models.network import Network


@dataclass(frozen=True, kw_only=True)
class ModuleNetwork(Network):
    """The module maps one row, of shape `image` if that is set, to its outputs.

    Each of its floating-point arrays is a site, and their own values are not used. A matrix or a filter has
    sd σ_w/√fan-in, and a bias or any other vector has sd σ_b.
    """

    kind = "module"

    given: Given
    image: tuple[int, ...] = ()

    def outputs(self, sites: Sites, x: Array) -> Array:
        scales = self.scales(sites)
        weight_scale, bias_scale = scales["weight_scale"][0], scales["bias_scale"][0]
        values = [
            sites[name] * (bias_scale if _is_bias(name, shape) else weight_scale / prod(shape[1:]) ** 0.5)
            for name, shape in self.weight_shapes().items()
        ]
        arrays, rest = eqx.partition(eqx.nn.inference_mode(self.given.value), eqx.is_inexact_array)
        module = eqx.combine(jax.tree.unflatten(jax.tree.structure(arrays), values), rest)
        rows = x[:, : self.inputs].reshape(len(x), *(self.image or [self.inputs]))
        return jax.vmap(module)(rows).reshape(len(x), -1)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        leaves = jax.tree.leaves_with_path(eqx.filter(self.given.value, eqx.is_inexact_array))
        return {
            f"raw_{jax.tree_util.keystr(path, simple=True, separator='_')}": leaf.shape
            for path, leaf in leaves
        }

    def hyperprior_scales(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(1, 2.0), np.ones(1)

    def scale_groups(self) -> dict[str, np.ndarray]:
        shapes = self.weight_shapes().items()
        return {name: np.full(shape, int(_is_bias(name, shape))) for name, shape in shapes}

    def describe(self) -> str:
        return f"your {type(self.given.value).__name__}, {self.describe_statistics()}"

    def check(self) -> None:
        """Refuse a module that does not map a row to as many outputs as the likelihood takes."""
        if not self.weight_shapes():
            raise InputError("The module holds no floating-point array, so there is nothing to infer.")
        sites: Any = self.typical_scales() | {
            name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in self.weight_shapes().items()
        }
        row = f"one row of shape {self.image or (self.inputs,)}"
        try:
            found = jax.eval_shape(self.outputs, sites, np.zeros((2, self.inputs), "float32")).shape[1]
        except (TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The module should take {row}, and failed on it: {error}") from error
        if found != self.output_count:
            raise InputError(
                f"The module maps {row} to {found} output(s), and {self.describe_statistics()} takes "
                f"{self.output_count}. Change its last layer, or model.likelihood."
            )


def _is_bias(name: str, shape: tuple[int, ...]) -> bool:
    return name.endswith("bias") or len(shape) < 2
