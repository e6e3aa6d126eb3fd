"""The exact posterior of a network's wide limit."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import log_softmax

from ppl_models.distributions.mixtures import GaussianMixture, Mixture
from ppl_models.errors import InputError
from ppl_models.models.capabilities import HasLayers
from ppl_models.predictors.conditioning import Conditioned
from ppl_models.predictors.posterior import Posterior

_DRAWS = 1000  # Joint draws are independent, so their sd is within about 2% of the exact one.
_MOST_JOINT_ROWS = 8000  # Their covariance then takes half a gigabyte, and its factor a minute or so.


@dataclass(frozen=True, kw_only=True, eq=False)
class GaussianProcess(Posterior):
    """Conditioned on the rows `x` and `y`. It is a mixture over any draws of inferred `scales`."""

    kind = "gaussian_process"
    needs_rows = True

    model: HasLayers
    x: np.ndarray
    y: np.ndarray
    seed: int
    scales: dict[str, np.ndarray] = field(default_factory=dict)

    def marginals_at(self, x: np.ndarray) -> GaussianMixture:
        moments = np.stack([part.moments(x) for part in self._parts], axis=1)
        return GaussianMixture(np.full((len(self._parts), 1), -np.log(len(self._parts))), *moments)

    def draws_at(self, x: np.ndarray) -> np.ndarray:
        if len(x) > _MOST_JOINT_ROWS:
            raise InputError(
                f"nngp draws at most {_MOST_JOINT_ROWS:,} rows jointly, not {len(x):,}. Give fewer."
            )
        values = np.random.default_rng(self.seed).normal(size=(_DRAWS, len(x)))
        for index, part in enumerate(self._parts):
            values[self._owners == index] = part.draws(x, values[self._owners == index])
        return values[None]

    def given_draws(self, x: np.ndarray, chosen: np.ndarray) -> Mixture:
        noise = np.array([part.noise_variance(x) for part in self._parts])[self._owners[chosen]]
        log_weight = np.full((len(chosen), 1), -np.log(len(chosen)))
        return GaussianMixture(log_weight, self.draws_at(x)[0, chosen], np.zeros(()), noise)

    def leave_one_out(self, x: np.ndarray, y: np.ndarray) -> tuple[Mixture, np.ndarray]:
        """In closed form: each row's likelihood is divided out of each part, and out of its weight."""
        posterior = self.marginals_at(x)
        share = np.maximum(1 - posterior.function_variance / (posterior.noise_variance + self.jitter), 1e-12)
        moments = (
            y - (y - posterior.location) / share,
            posterior.function_variance / share,
            posterior.noise_variance,
        )
        log_weight = log_softmax(
            -GaussianMixture(posterior.log_weight, *moments).component_log_density(y), axis=0
        )
        return GaussianMixture(log_weight, *moments), share.min(axis=0) > 1e-6

    def median_scales(self) -> dict[str, np.ndarray]:
        return {name: np.median(values, axis=0) for name, values in self.scales.items()}

    @property
    def draws_shape(self) -> tuple[int, int]:
        return 1, _DRAWS

    @property
    def has_log_likelihood(self) -> bool:
        return True

    @property
    def jitter(self) -> float:
        """The most that had to be added to the noise variance to factorise a covariance."""
        return max(part.jitter for part in self._parts)

    @property
    def log_evidence(self) -> float:
        """Of a model whose scales are fixed."""
        (part,) = self._parts
        return part.log_evidence

    def to_groups(self) -> dict[str, xr.Dataset]:
        from arviz_base import dict_to_dataset

        fixed = {
            name: np.array([value] * len(self._parts)) for name, value in self.model.fixed_scales().items()
        }
        sites = {name: values[None] for name, values in (fixed | self.scales).items()}
        return {"posterior": dict_to_dataset(sites, dims=self.model.site_dims(), attrs={"seed": self.seed})}

    @classmethod
    def from_groups(cls, tree: xr.DataTree, **common: Any) -> Self:
        x, y = tree["constant_data"]["x"].to_numpy(), tree["constant_data"]["y_encoded"].to_numpy()
        scales = {name: tree["posterior"][name].to_numpy()[0] for name in common["model"].inferred}
        return cls(x=x, y=y, seed=int(tree["posterior"].attrs["seed"]), scales=scales, **common)

    @cached_property
    def _parts(self) -> list[Conditioned]:
        draws = [
            dict(zip(self.scales, values, strict=True)) for values in zip(*self.scales.values(), strict=True)
        ]
        return [Conditioned(self.model, scales, self.x, self.y) for scales in draws or [{}]]

    @property
    def _owners(self) -> np.ndarray:
        """The part that each draw of the function comes from."""
        return np.arange(_DRAWS) % len(self._parts)
