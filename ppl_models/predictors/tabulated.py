"""A posterior that is known only at some probes: an outside method's answer, a stored one, or a process's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import xarray as xr

from ppl_models.data.task import Task
from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.errors import InputError
from ppl_models.models.model import Model
from ppl_models.predictors.posterior import Posterior

_NO_WEIGHTS = (
    "This posterior is known only at its probes, so it cannot predict elsewhere or be saved as a run."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Tabulated(Posterior):
    """Values at the probes `x`. Several targets, or classes, add a last axis to each array.

    Attributes:
        model: None for the latents of a neural process.
        f: Draws of the function, as chains × draws × probes, or its mean as the one draw.
        sd_function: Its sd about each of those, which is zero unless `f` is the mean.
        sd_noise: That of an observation about the function.
        scales: The posterior medians of any that the model infers.
    """

    kind = "tabulated"
    predicts_anywhere = False

    model: Model | None  # type: ignore[assignment]
    x: np.ndarray
    f: np.ndarray
    sd_function: np.ndarray
    sd_noise: np.ndarray
    scales: dict[str, np.ndarray] = field(default_factory=dict)

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        location, rows = np.concatenate(self.draws_at(x)), self._rows(x)
        log_weight = np.full((len(location), *[1] * (location.ndim - 1)), -np.log(len(location)))
        return GaussianMixture(
            log_weight, location, self.sd_function[None, rows] ** 2, self.sd_noise[None, rows] ** 2
        )

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        return self.f[:, :, self._rows(x)]

    def median_scales(self) -> dict[str, np.ndarray]:
        return self.scales

    @property
    def draws_shape(self) -> tuple[int, int]:
        return self.f.shape[:2]

    def marginals(self, tasks: Sequence[Task]) -> NoReturn:
        raise InputError(_NO_WEIGHTS)

    def to_groups(self) -> NoReturn:
        raise InputError(_NO_WEIGHTS)

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        raise InputError(_NO_WEIGHTS)

    @cached_property
    def _places(self) -> dict[bytes, int]:
        return {row.tobytes(): place for place, row in enumerate(self.x)}

    def _rows(self, x: np.ndarray) -> list[int]:
        try:
            return [self._places[row.tobytes()] for row in x]
        except KeyError:
            raise InputError(_NO_WEIGHTS) from None
