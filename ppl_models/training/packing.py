"""A network's parameters as a few large arrays.

An optimiser compiles several loops for each array that it is given, which took longer than the network did.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ppl_models.nn.neural_process import NeuralProcess

VECTORS, MATRICES = "vectors", "matrices"

_THINNEST_MATRIX = 16  # Muon orthogonalises an update, which suits hidden layers and not the thin outer ones.

Packed = dict[str, Any]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Packing:
    """`VECTORS` and `MATRICES` are flat.

    If it `stacks`, the weights of hidden layers are apart from those, in a stack of inputs × outputs for each
    shape.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]
    stacks: bool

    @classmethod
    def of(cls, network: NeuralProcess, *, stacks: bool) -> Self:
        leaves, structure = jax.tree.flatten(network)
        return cls(structure, tuple(map(np.shape, leaves)), stacks)

    def pack(self, network: NeuralProcess) -> Packed:
        leaves = jax.tree.leaves(network)
        return {
            name: jnp.concatenate([leaves[index].ravel() for index in members]).reshape(-1, *matrix)
            for (name, matrix), members in self._groups.items()
        }

    def unpack(self, packed: Packed) -> NeuralProcess:
        leaves = {}
        for (name, _), members in self._groups.items():
            flat, start = packed[name].ravel(), 0
            for index in members:
                size = prod(self.shapes[index])
                leaves[index], start = flat[start : start + size].reshape(self.shapes[index]), start + size
        return self.structure.unflatten(leaves[index] for index in range(len(leaves)))

    @cached_property
    def _groups(self) -> dict[tuple[str, tuple[int, ...]], list[int]]:
        """By each array's name and the shape of its matrices, the leaves that it holds."""
        groups = defaultdict[tuple[str, tuple[int, ...]], list[int]](list)
        for index, shape in enumerate(self.shapes):
            if self.stacks and len(shape) > 1 and min(shape[-2:]) >= _THINNEST_MATRIX:
                groups[str(matrix := (prod(shape[:-1]), shape[-1])), matrix].append(index)
            else:
                groups[MATRICES if len(shape) > 1 else VECTORS, ()].append(index)
        return groups
