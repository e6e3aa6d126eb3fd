"""A Gaussian over a vector of weights, whose covariance is block-diagonal with Kronecker factors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Block(NamedTuple):
    """These `entries` of a vector are `left @ (sd * normals) @ right.T`. None is the identity."""

    entries: np.ndarray
    sd: np.ndarray
    left: np.ndarray | None = None
    right: np.ndarray | None = None


@dataclass(frozen=True)
class BlockGaussian:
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
            rotated = _between(inverses[0], jacobian[:, index], inverses[1])
            total += np.sum((rotated * sd) ** 2, axis=(1, 2))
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


def _between(left: np.ndarray | None, middle: np.ndarray, right: np.ndarray | None) -> np.ndarray:
    """`left @ matrix @ right.T` for each matrix in `middle`."""
    if left is not None:
        middle = np.moveaxis(np.tensordot(middle, left, (1, 1)), 2, 1)
    return middle if right is None else np.tensordot(middle, right, (2, 1))
