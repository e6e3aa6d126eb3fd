"""What every backend returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from ppl_models.distributions.mixtures import Mixture
from ppl_models.models.model import Model

ROW_BLOCK = 256


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior(ABC):
    """A distribution over functions, in the units of the encoded data.

    Attributes:
        model: The model that it is a posterior of, with any scales that were fixed on the way.
        info: What the backend measured, as plain JSON values. `log_evidence` and `elbo` are converted to
            the user's units, and `biased` marks chains that are not exact.
            `budget` names the `setting` that buys more work and how much was `used`.
        problems: Why the fit cannot be trusted. Any entry makes the run unconverged.
        notes: What else a user should know.
        stats: Chains × draws statistics under ArviZ's names. Markov chains have `lp`, and weighted draws
            have a normalised `log_weight`.
        elbo: An optimiser's objective after each window of steps.
    """

    kind: ClassVar[str]
    needs_rows: ClassVar[bool] = False

    model: Model
    info: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    stats: dict[str, np.ndarray] = field(default_factory=dict)
    elbo: tuple[float, ...] = ()

    @abstractmethod
    def marginals_at(self, x: np.ndarray) -> Mixture:
        """The predictive distribution of each row, which does not depend on the other rows."""

    @abstractmethod
    def draws_at(self, x: np.ndarray) -> np.ndarray:
        """Equally weighted joint draws of the noise-free function, as chains × draws × rows.

        Several targets, or classes, add a last axis.
        """

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray] | None:
        """For some training rows, the prediction of each without it, and whether that is reliable."""
        return None

    def log_likelihood(self, x: np.ndarray, y: np.ndarray, draws: np.ndarray) -> np.ndarray | None:
        """Of some training rows under some `draws`, as chains × draws × rows; None for an approximation."""
        return None

    def thinned(self, count: int) -> Self:
        """With at most so many draws, where a prediction costs more for each."""
        return self

    def median_scales(self) -> dict[str, np.ndarray]:
        """The posterior median of each inferred scale."""
        return {}

    @property
    def is_markov(self) -> bool:
        """Whether the draws come from Markov chains, whose mixing has to be checked."""
        return "lp" in self.stats

    @abstractmethod
    def to_groups(self) -> dict[str, xr.Dataset]:
        """Its part of a run file."""

    @classmethod
    @abstractmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        """The inverse of `to_groups`; `common` holds the attributes above."""


def row_blocks(rows: int) -> list[slice]:
    """Slices that cover the rows a few at a time, so that memory does not grow as draws × rows."""
    return [slice(start, start + ROW_BLOCK) for start in range(0, rows, ROW_BLOCK)]


def padded(x: np.ndarray) -> np.ndarray:
    """A block of rows filled up to the one size, so that each function compiles once."""
    return np.resize(x.astype(float), (ROW_BLOCK, x.shape[1]))
