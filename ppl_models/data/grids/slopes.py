"""How a target changes with each side input within a cell, as temperature does with a station's elevation."""

from typing import Self

import numpy as np
from pydantic import BaseModel


class Slopes(BaseModel, frozen=True):
    """A slope for each side input, in encoded units, regressed on the steps between neighbouring cells.

    `spread` is their sd over frames. For rain they are slopes of the amount's logarithm.
    """

    mean: tuple[float, ...]
    spread: tuple[float, ...]
    is_relative: bool

    @classmethod
    def of(cls, y: np.ndarray, side: np.ndarray, *, is_relative: bool) -> Self:
        """From frames × rows × columns of one target, and the same × side inputs."""
        both = np.concatenate([y[..., None], side], axis=-1)
        steps = np.hstack([np.diff(both, axis=axis).reshape(len(y), -1, both.shape[-1]) for axis in (1, 2)])
        steps = np.where(np.isnan(steps).any(axis=-1, keepdims=True), 0, steps).astype(float)
        products = np.einsum("fci,fcj->fij", steps, steps)
        pooled = np.linalg.pinv(products[:, 1:, 1:].sum(axis=0), 1e-8) @ products[:, 1:, 0].sum(axis=0)
        each = np.einsum("fij,fj->fi", np.linalg.pinv(products[:, 1:, 1:], 1e-8), products[:, 1:, 0])
        weights = np.einsum("fii->fi", products)[:, 1:] + 1e-300
        spread = np.sqrt(np.average((each - pooled) ** 2, axis=0, weights=weights))
        if is_relative:
            pooled, spread = pooled / max(np.nanmean(y), 1e-6), 0 * spread
        return cls(mean=pooled.tolist(), spread=spread.tolist(), is_relative=is_relative)

    def moved(self, values: np.ndarray, offsets: np.ndarray, *, is_spread: bool = False) -> np.ndarray:
        """Values, or their sds, where the side inputs differ by `offsets`, which have a further last axis."""
        change = offsets @ self.mean
        return values * np.exp(change) if self.is_relative else values if is_spread else values + change

    def doubt(self, offsets: np.ndarray) -> np.ndarray:
        """The sd of the change that `moved` makes."""
        return np.linalg.norm(offsets * self.spread, axis=-1)
