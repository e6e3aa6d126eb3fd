"""The predictive distribution that every posterior gives: a weighted mixture of Gaussians for each row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri


@dataclass(frozen=True)
class Mixture:
    """Each array broadcasts to components × rows. Weights sum to one over the components."""

    log_weight: np.ndarray
    location: np.ndarray
    function_variance: np.ndarray
    noise_variance: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self._average(self.location)

    @cached_property
    def sd_function(self) -> np.ndarray:
        return np.sqrt(self._average((self.location - self.mean) ** 2 + self.function_variance))

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self._average(self.noise_variance))

    @property
    def sd(self) -> np.ndarray:
        return np.hypot(self.sd_function, self.sd_noise)

    def component_log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - self.location) / self._scale) ** 2 - np.log(self._scale * np.sqrt(2 * np.pi))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return logsumexp(self.log_weight + self.component_log_density(y), axis=0)

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return self._average(ndtr((y - self.location) / self._scale))

    def quantile(self, probability: float) -> np.ndarray:
        """By Newton's method, which falls back on bisection wherever it would leave the bracket."""
        by_component = self.location + ndtri(probability) * self._scale
        low, high = by_component.min(axis=0), by_component.max(axis=0)
        point = np.clip(self.mean + ndtri(probability) * self.sd, low, high)
        for iteration in range(100):
            excess = self.cdf(point) - probability
            settled = np.abs(excess) < 1e-7 * min(probability, 1 - probability)
            if settled.all():
                break
            low, high = np.where(excess < 0, point, low), np.where(excess > 0, point, high)
            density = self._average(np.exp(self.component_log_density(point)))
            newton = point - excess / np.maximum(density, 1e-300)
            trusted = (low < newton) & (newton < high) & (iteration < 20)
            point = np.where(settled, point, np.where(trusted, newton, (low + high) / 2))
        return point

    @cached_property
    def _scale(self) -> np.ndarray:
        return np.sqrt(self.function_variance + self.noise_variance)

    def _average(self, values: np.ndarray) -> np.ndarray:
        weight, values, _ = np.broadcast_arrays(np.exp(self.log_weight), values, self.location)
        return np.einsum("kn,kn->n", weight, values)
