"""Student-t noise, for targets with outliers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
import numpyro.distributions as dist
import scipy
from jaxtyping import Array, ArrayLike
from scipy.special import gammaln, stdtr, stdtrit

from ppl_models.distributions.gaussian import location_scale_coordinates
from ppl_models.distributions.likelihood import (
    Arrays,
    Outputs,
    Parameters,
    ProcessLikelihood,
    TableLikelihood,
)
from ppl_models.distributions.mixtures import LocationScaleMixture, Probability
from ppl_models.nn.heads import Head, StudentHead

_USUAL_DF = 4.0


@dataclass(frozen=True)
class StudentMixture(LocationScaleMixture):
    noise_scale: np.ndarray
    df: np.ndarray

    @property
    def scale(self) -> np.ndarray:
        return self.noise_scale

    @cached_property
    def sd_noise(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.sqrt(self.average(self.scale**2 * self.df / np.maximum(self.df - 2, 0)))

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        location, scale, df = self.pick(components, self.location, self.scale, self.df)
        return location + scale * rng.standard_t(df)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return stdtr(self.df, z)

    def standard_quantile(self, probability: Probability) -> np.ndarray:
        return stdtrit(self.df, probability)

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        df = self.df
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi * df) / 2
        return constant - (df + 1) / 2 * np.log1p(z**2 / df)

    def standard_score(self, z: np.ndarray) -> np.ndarray:
        return -(self.df + 1) * z / (self.df + z**2)


class StudentT(TableLikelihood, ProcessLikelihood):
    description = "Student-t noise"
    formula = "y = f0 + sigma * a Student-t variable with likelihood_df degrees of freedom"
    support = "real"
    parameter_names = ("location", "scale", "df")
    numpyro_types = (dist.StudentT,)
    takes_noise = True
    shared = ("likelihood_df",)
    head_type = StudentHead

    def distribution(self, parameters: Parameters, validate_args: bool | None = False) -> dist.StudentT:
        return dist.StudentT(
            parameters["df"], parameters["location"], parameters["scale"], validate_args=validate_args
        )

    def make_mixture(self, log_weight: np.ndarray, parameters: Arrays) -> StudentMixture:
        df = parameters["df"]
        # The special functions are slow, so they are called once for each df that differs.
        df = df.ravel()[0] if np.ptp(df) == 0 else df[:, :1] if np.all(df == df[:, :1]) else df
        return StudentMixture(log_weight, parameters["location"], parameters["scale"], df)

    def from_outputs(self, outputs: Outputs) -> Mapping[str, ArrayLike]:
        return {"location": outputs.values[0], "scale": outputs.noise, "df": outputs.scales["likelihood_df"]}

    def gaussian_values(self, y: np.ndarray, offset: tuple[float, ...]) -> np.ndarray | None:
        return np.ones(y.shape, bool) if self.takes_noise else None

    def fisher_coordinates(self, parameters: Parameters) -> dict[str, Array]:
        inverse_df = jax.lax.stop_gradient(1 / parameters["df"])
        return location_scale_coordinates(
            parameters, (1 + inverse_df) / (1 + 3 * inverse_df), 2 / (1 + 3 * inverse_df)
        )

    def match_moments(self, y: np.ndarray, head: Head) -> dict[str, float]:
        df, location, scale = scipy.stats.t.fit(y, fdf=_USUAL_DF) if np.ptp(y) else (_USUAL_DF, y[0], 0.0)
        return {"location": location, "scale": max(scale, 0.1 * y.std(), 1e-3), "df": df}
