"""The predictive distribution that every posterior gives: for each row, a weighted mixture."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln, logsumexp, ndtr, ndtri, pdtr, stdtr, stdtrit, xlogy


@dataclass(frozen=True)
class Mixture(ABC):
    """Each array broadcasts to components × rows, with a last axis for several targets or for classes.

    Attributes:
        log_weight: The weights sum to one over the components.
        location: The noise-free function: a mean, a rate or the classes' probabilities.
    """

    log_weight: np.ndarray
    location: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self._average(self.location)

    @cached_property
    def sd_function(self) -> np.ndarray:
        return np.sqrt(self._average((self.location - self.mean) ** 2))

    @abstractmethod
    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        """Components × rows; joint over a row's targets."""

    def log_density(self, y: np.ndarray) -> np.ndarray:
        log_weight = self.log_weight.reshape(self.log_weight.shape[:2])
        return logsumexp(log_weight + self.component_log_density(y), axis=0)

    def of_rows(self, rows: np.ndarray) -> Self:
        def part(values: np.ndarray) -> np.ndarray:
            values = np.array(values, ndmin=self.location.ndim, copy=None)
            return values[:, rows] if values.shape[1] == self.location.shape[1] else values

        return replace(self, **{field.name: part(getattr(self, field.name)) for field in fields(self)})

    def pooled(self, versions: int) -> Self:
        """From rows that are so many equally likely `versions` of a table, one after another, to its rows."""

        def part(values: np.ndarray) -> np.ndarray:
            if np.size(values) == 1:
                return values
            values = np.broadcast_to(values, (*self.location.shape[:2], *values.shape[2:]))
            return values.reshape(len(values) * versions, -1, *values.shape[2:])

        pooled = replace(self, **{field.name: part(getattr(self, field.name)) for field in fields(self)})
        return replace(
            pooled, log_weight=np.repeat(self.log_weight[:, :1], versions, axis=0) - np.log(versions)
        )

    def _average(self, values: np.ndarray) -> np.ndarray:
        weight, values, _ = np.broadcast_arrays(np.exp(self.log_weight), values, self.location)
        return np.einsum("k...,k...->...", weight, values)


@dataclass(frozen=True)
class ClassMixture(Mixture):
    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(self.location[:, np.arange(len(y)), y.astype(int)], 1e-300))


@dataclass(frozen=True)
class NumericMixture(Mixture):
    @property
    @abstractmethod
    def sd_noise(self) -> np.ndarray: ...

    @property
    def sd(self) -> np.ndarray:
        return np.hypot(self.sd_function, self.sd_noise)

    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        values = self._log_densities(y)
        return values.sum(axis=2) if values.ndim == 3 else values

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of less than `y`, and of at most `y`."""
        return (probability := self.cdf(y)), probability

    @abstractmethod
    def quantile(self, probability: float) -> np.ndarray: ...

    @abstractmethod
    def _log_densities(self, y: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class GaussianMixture(NumericMixture):
    """A component may itself be unsure of the function, by `function_variance`."""

    function_variance: np.ndarray
    noise_variance: np.ndarray

    @cached_property
    def sd_function(self) -> np.ndarray:
        return np.sqrt(self._average((self.location - self.mean) ** 2 + self.function_variance))

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self._average(self.noise_variance))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._average(self._standard_cdf((y - self.location) / self._scale))

    def quantile(self, probability: float) -> np.ndarray:
        by_component = self.location + self._standard_quantile(probability) * self._scale
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        return self._refined(
            probability, np.clip(self.mean + ndtri(probability) * self.sd, low, high), low, high
        )

    def _refined(
        self, probability: float, point: np.ndarray, low: np.ndarray, high: np.ndarray, iteration: int = 0
    ) -> np.ndarray:
        """By Halley's method, or by bisection wherever that would leave the bracket."""
        standard = (point - self.location) / self._scale
        excess = self._average(self._standard_cdf(standard)) - probability
        densities = np.exp(self._standard_log_density(standard)) / self._scale
        density, slope = (
            self._average(densities),
            self._average(densities * self._decay(standard) / self._scale),
        )
        low, high = np.where(excess < 0, point, low), np.where(excess > 0, point, high)
        with np.errstate(all="ignore"):
            halley = point - excess / (density + excess * slope / (2 * density))
        trusted = (low <= halley) & (halley <= high) & (iteration < 20)
        is_there = np.abs(excess) < 1e-9 * min(probability, 1 - probability)
        # The error is cubic in the step, so one that is short beside every component needs no check.
        narrowest = np.broadcast_to(self._scale, standard.shape).min(axis=0)
        settled = is_there | (trusted & (np.abs(halley - point) < 0.005 * narrowest)) | ~(low < high)
        point = np.where(is_there, point, np.where(trusted, halley, (low + high) / 2))
        if (left := ~settled.reshape(len(point), -1).all(axis=1)).any() and iteration < 100:
            point[left] = self.of_rows(left)._refined(
                probability, point[left], low[left], high[left], iteration + 1
            )
        return point

    @cached_property
    def _scale(self) -> np.ndarray:
        return np.sqrt(self.function_variance + self.noise_variance)

    def _standard_quantile(self, probability: float) -> np.ndarray:
        return ndtri(probability)

    def _log_densities(self, y: np.ndarray) -> np.ndarray:
        return self._standard_log_density((y - self.location) / self._scale) - np.log(self._scale)

    def _standard_cdf(self, standard: np.ndarray) -> np.ndarray:
        return ndtr(standard)

    def _standard_log_density(self, standard: np.ndarray) -> np.ndarray:
        return -0.5 * (standard**2 + np.log(2 * np.pi))

    def _decay(self, standard: np.ndarray) -> np.ndarray:
        """Minus the derivative of that."""
        return standard


@dataclass(frozen=True)
class StudentMixture(GaussianMixture):
    """`noise_variance` is the squared scale, and `function_variance` is zero."""

    df: np.ndarray

    @cached_property
    def sd_noise(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.sqrt(self._average(self.noise_variance * self.df / np.maximum(self.df - 2, 0)))

    def _standard_cdf(self, standard: np.ndarray) -> np.ndarray:
        return stdtr(self.df, standard)

    def _standard_quantile(self, probability: float) -> np.ndarray:
        return stdtrit(self.df, probability)

    def _standard_log_density(self, standard: np.ndarray) -> np.ndarray:
        df = self.df
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(np.pi * df) / 2
        return constant - (df + 1) / 2 * np.log1p(standard**2 / df)

    def _decay(self, standard: np.ndarray) -> np.ndarray:
        return (self.df + 1) * standard / (self.df + standard**2)


@dataclass(frozen=True)
class PoissonMixture(NumericMixture):
    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.mean)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, self._average(pdtr(np.maximum(y, 0), self.location)))

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.cdf(y - 1), self.cdf(y)

    def quantile(self, probability: float) -> np.ndarray:
        """The least count that reaches `probability`, by bisection below Markov's bound."""
        high = np.ceil(np.minimum(self.mean / (1 - probability), 2.0**52))
        low = np.full_like(high, -1)
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= probability
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def _log_densities(self, y: np.ndarray) -> np.ndarray:
        return xlogy(y, self.location) - self.location - gammaln(y + 1)


def mixture_of(likelihood: str, log_weight: np.ndarray, parameters: dict[str, np.ndarray]) -> Mixture:
    """From each draw's `observation.parameters`, stacked, and its weight."""
    location = parameters["location"]
    log_weight = log_weight.reshape(-1, *[1] * (location.ndim - 1))
    if "scale" not in parameters:
        return (ClassMixture if likelihood == "categorical" else PoissonMixture)(log_weight, location)
    common = (log_weight, location, np.zeros(()), parameters["scale"] ** 2)
    if "df" not in parameters:
        return GaussianMixture(*common)
    df = parameters["df"]
    return StudentMixture(*common, df.ravel()[0] if np.ptp(df) == 0 else df)
