"""The predictive distribution that every posterior gives: for each row, a weighted mixture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri

Probability = float | np.ndarray

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(8)  # The mean of exp(2z) is then right to 0.02%.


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
        return self.average(self.location)

    @cached_property
    def sd_function(self) -> np.ndarray:
        return np.sqrt(self.average((self.location - self.mean) ** 2))

    @abstractmethod
    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        """Components × rows. A row's targets are taken together."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        """One observation from each of the `components`, which are draws × rows or draws × 1."""

    @property
    def extra_summaries(self) -> dict[str, np.ndarray]:
        """What a prediction reports beside the mean, the sds and the bounds. None of it has a unit."""
        return {}

    def log_density(self, y: np.ndarray) -> np.ndarray:
        log_weight = self.log_weight.reshape(self.log_weight.shape[:2])
        return logsumexp(log_weight + self.component_log_density(y), axis=0)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join mixtures that have the same components over different rows."""

        def joined(name: str) -> np.ndarray:
            arrays = [np.array(getattr(part, name), ndmin=part.location.ndim, copy=None) for part in parts]
            is_shared = all(array.shape[1] == 1 and np.array_equal(array, arrays[0]) for array in arrays)
            if is_shared and name != "location":
                return getattr(parts[0], name)
            last_axes = np.broadcast_shapes(*(array.shape[2:] for array in arrays))
            shapes = [(*part.location.shape[:2], *last_axes) for part in parts]
            return np.concatenate(list(map(np.broadcast_to, arrays, shapes)), axis=1)

        return replace(parts[0], **{name: joined(name) for name in parts[0]._arrays})

    def of_rows(self, rows: np.ndarray) -> Self:
        def part(values: np.ndarray) -> np.ndarray:
            values = np.array(values, ndmin=self.location.ndim, copy=None)
            return values[:, rows] if values.shape[1] == self.location.shape[1] else values

        return replace(self, **{name: part(getattr(self, name)) for name in self._arrays})

    def of_components(self, components: slice) -> Self:
        def part(values: np.ndarray) -> np.ndarray:
            is_shared = np.ndim(values) < self.location.ndim or len(values) == 1
            return values if is_shared else values[components]

        some = replace(self, **{name: part(getattr(self, name)) for name in self._arrays})
        return replace(some, log_weight=some.log_weight - logsumexp(some.log_weight, axis=0))

    def pooled(self, versions: int) -> Self:
        """Where the rows are equally likely `versions` of one table, end to end, mix each row's versions."""

        def part(values: np.ndarray) -> np.ndarray:
            if np.size(values) == 1:
                return values
            values = np.broadcast_to(values, (*self.location.shape[:2], *values.shape[2:]))
            return values.reshape(len(values) * versions, -1, *values.shape[2:])

        pooled = replace(self, **{name: part(getattr(self, name)) for name in self._arrays})
        return replace(
            pooled, log_weight=np.repeat(self.log_weight[:, :1], versions, axis=0) - np.log(versions)
        )

    def average(self, values: np.ndarray) -> np.ndarray:
        """The weighted mean over the components."""
        weight, values, _ = np.broadcast_arrays(np.exp(self.log_weight), values, self.location)
        return np.einsum("k...,k...->...", weight, values)

    def function_quantiles(self, probabilities: Sequence[float]) -> np.ndarray:
        """Of the components' locations."""
        weights = np.broadcast_to(np.exp(self.log_weight), self.location.shape)
        unequal = weights if np.ptp(self.log_weight) else None  # Without weights, nothing has to be sorted.
        return np.quantile(self.location, probabilities, axis=0, method="inverted_cdf", weights=unequal)

    @property
    def _arrays(self) -> list[str]:
        return [field.name for field in fields(self) if field.compare]


@dataclass(frozen=True)
class NumericMixture(Mixture):
    """A mixture over numbers, as opposed to classes."""

    @property
    @abstractmethod
    def sd_noise(self) -> np.ndarray: ...

    @abstractmethod
    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        """Of each value alone under each component."""

    @abstractmethod
    def cdf(self, y: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, probability: Probability) -> np.ndarray: ...

    @property
    def sd(self) -> np.ndarray:
        return np.hypot(self.sd_function, self.sd_noise)

    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        values = self.value_log_density(y)
        return values.sum(axis=2) if values.ndim == 3 else values

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probability of less than `y`, and of at most `y`."""
        return (probability := self.cdf(y)), probability

    def is_density(self, y: np.ndarray) -> np.ndarray:
        """Whether the likelihood of each value is a density, and so changes with the unit."""
        return np.ones(np.shape(y), bool)

    def transformed(self, function: Callable[[np.ndarray], np.ndarray]) -> "GaussianMixture":
        """A mixture whose components have the means and variances of a `function` of this one's."""
        raise NotImplementedError(f"A {type(self).__name__} cannot be warped.")

    def pick(self, components: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        """Each array at the `components` that `sample` was given, as draws × rows."""
        rows = np.arange(self.location.shape[1])
        return [np.broadcast_to(array, self.location.shape)[components, rows] for array in arrays]


@dataclass(frozen=True)
class LocationScaleMixture(NumericMixture):
    """Each component is `location + scale * z`. The methods named `standard_...` describe z."""

    @property
    @abstractmethod
    def scale(self) -> np.ndarray: ...

    @abstractmethod
    def standard_cdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_quantile(self, probability: Probability) -> np.ndarray: ...

    @abstractmethod
    def standard_log_density(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_score(self, z: np.ndarray) -> np.ndarray:
        """The derivative of `standard_log_density`."""

    def value_log_density(self, y: np.ndarray) -> np.ndarray:
        return self.standard_log_density((y - self.location) / self.scale) - np.log(self.scale)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self.average(self.standard_cdf((y - self.location) / self.scale))

    def transformed(self, function: Callable[[np.ndarray], np.ndarray]) -> "GaussianMixture":
        mean, variance = _moments(
            lambda z: function(self.location + self.scale * self.standard_quantile(ndtr(z)))
        )
        return GaussianMixture(self.log_weight, mean, np.zeros(()), variance)

    def quantile(self, probability: Probability) -> np.ndarray:
        by_component = self.location + self.standard_quantile(probability) * self.scale
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        guess = np.clip(self.mean + ndtri(probability) * self.sd, low, high)
        return self._refined(np.broadcast_to(probability, guess.shape), guess, low, high)

    def _refined(
        self,
        probability: np.ndarray,
        point: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        iteration: int = 0,
    ) -> np.ndarray:
        """Find the quantile by Halley's method, or by bisection wherever that would leave the bracket."""
        z = (point - self.location) / self.scale
        excess = self.average(self.standard_cdf(z)) - probability
        densities = np.exp(self.standard_log_density(z)) / self.scale
        density = self.average(densities)
        slope = self.average(densities * self.standard_score(z) / self.scale)
        low, high = np.where(excess < 0, point, low), np.where(excess > 0, point, high)
        with np.errstate(all="ignore"):
            halley = point - excess / (density - excess * slope / (2 * density))
        trusted = (low <= halley) & (halley <= high) & (iteration < 20)
        is_there = np.abs(excess) < 1e-9 * np.minimum(probability, 1 - probability)
        # The error is cubic in the step, so one that is short beside every component needs no check.
        narrowest = np.broadcast_to(self.scale, z.shape).min(axis=0)
        settled = is_there | (trusted & (np.abs(halley - point) < 0.005 * narrowest)) | ~(low < high)
        point = np.where(is_there, point, np.where(trusted, halley, (low + high) / 2))
        if (left := ~settled.reshape(len(point), -1).all(axis=1)).any() and iteration < 100:
            point[left] = self.of_rows(left)._refined(
                probability[left], point[left], low[left], high[left], iteration + 1
            )
        return point


@dataclass(frozen=True)
class GaussianMixture(LocationScaleMixture):
    """A component may itself be unsure of the function, by `function_variance`."""

    function_variance: np.ndarray
    noise_variance: np.ndarray

    @cached_property
    def scale(self) -> np.ndarray:
        return np.sqrt(self.function_variance + self.noise_variance)

    @cached_property
    def sd_function(self) -> np.ndarray:
        return np.sqrt(self.average((self.location - self.mean) ** 2 + self.function_variance))

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self.average(self.noise_variance))

    def transformed(self, function: Callable[[np.ndarray], np.ndarray]) -> "GaussianMixture":
        if not np.any(self.function_variance):
            return super().transformed(function)
        shifted = (self.location + z * np.sqrt(self.function_variance) for z in _NODES)
        given = [
            replace(self, location=f, function_variance=np.zeros(())).transformed(function) for f in shifted
        ]
        means = dict(zip(_NODES, (one.location for one in given), strict=True))
        noise = np.average([one.noise_variance for one in given], axis=0, weights=_MASSES)
        return GaussianMixture(self.log_weight, *_moments(means.__getitem__), noise)

    def smoothed(self) -> "GaussianMixture":
        """For components that are equally likely draws: one with the same moments, and no gaps between them.

        Where the noise is narrower than Silverman's bandwidth, each is widened and drawn in (West 1993).
        """
        variance = self.average((self.location - self.mean) ** 2)
        wanted = min(1.12 * len(self.location) ** -0.4, 1) * variance
        added = np.maximum(wanted - self.average(self.scale**2), 0)
        if not added.any():
            return self
        location = self.mean + np.sqrt(1 - added / np.maximum(variance, 1e-300)) * (self.location - self.mean)
        return replace(self, location=location, function_variance=self.function_variance + added)

    def sample(self, rng: np.random.Generator, components: np.ndarray) -> np.ndarray:
        location, scale = self.pick(components, self.location, self.scale)
        return location + scale * rng.standard_normal(location.shape)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return ndtr(z)

    def standard_quantile(self, probability: Probability) -> np.ndarray:
        return ndtri(probability)

    def standard_log_density(self, z: np.ndarray) -> np.ndarray:
        return -0.5 * (z**2 + np.log(2 * np.pi))

    def standard_score(self, z: np.ndarray) -> np.ndarray:
        return -z


def _moments(function: Callable[[float], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of a function of a standard normal, by Gauss–Hermite quadrature."""
    values = np.array([function(z) for z in _NODES])
    mean = np.tensordot(_MASSES, values, 1) / _MASSES.sum()
    return mean, np.tensordot(_MASSES, (values - mean) ** 2, 1) / _MASSES.sum()
