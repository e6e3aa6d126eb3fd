"""What the mixtures of all likelihoods for counts share."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from ppl_models.distributions.mixtures import NumericMixture, Probability


@dataclass(frozen=True)
class CountMixture(NumericMixture):
    """`location` is each component's mean."""

    @abstractmethod
    def component_cdf(self, y: np.ndarray) -> np.ndarray:
        """At counts from zero up."""

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, self.average(self.component_cdf(np.maximum(y, 0))))

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.cdf(y - 1), self.cdf(y)

    def quantile(self, probability: Probability) -> np.ndarray:
        """The least count that reaches `probability`, by bisection within Cantelli's and Markov's bounds."""
        odds = np.sqrt(probability / (1 - probability))
        high = np.ceil(np.fmin(np.fmin(self.mean + odds * self.sd, self.mean / (1 - probability)), 2.0**52))
        low = np.fmax(np.floor(self.mean - self.sd / odds), 0) - 1
        while (left := (high - low > 1).reshape(len(low), -1).any(axis=1)).any():
            middle = np.floor((low[left] + high[left]) / 2)
            reached = self.of_rows(left).cdf(middle) >= np.broadcast_to(probability, low.shape)[left]
            low[left], high[left] = (
                np.where(reached, low[left], middle),
                np.where(reached, middle, high[left]),
            )
        return high

    def is_density(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(np.shape(y), bool)
