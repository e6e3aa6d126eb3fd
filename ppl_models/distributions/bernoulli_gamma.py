"""The predictive distribution of cells, from the parameters that each draw of a latent gives them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import elementwise
from scipy.special import expit, gammainc, gammaincinv, gammaln, log_expit, xlogy

from ppl_models.data.grids.encoding import RAIN, Likelihood
from ppl_models.distributions.mixtures import GaussianMixture, NumericMixture


@dataclass(frozen=True)
class RainMixture(NumericMixture):
    """Of Bernoulli–Gamma components with equal weights. `location` is each one's mean, dry days included."""

    logit: np.ndarray
    amount: np.ndarray
    shape: np.ndarray

    @cached_property
    def p_dry(self) -> np.ndarray:
        return 1 - self._wet.mean(axis=0)

    @cached_property
    def sd_noise(self) -> np.ndarray:
        return np.sqrt(self._average(self.location * self.amount * (1 / self.shape + 1 - self._wet)))

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y < 0, 0.0, self._cdf(np.maximum(y, 0), slice(None)))

    def cdf_step(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at_most = self.cdf(y)
        return np.where(y > 0, at_most, 0.0), at_most

    def quantile(self, probability: float) -> np.ndarray:
        values, rows = np.zeros(self.p_dry.shape), np.flatnonzero(self.p_dry < probability)
        if len(self.location) == 1:
            share = 1 - (1 - probability) / self._wet[0, rows]
            values[rows] = gammaincinv(self.shape[0, rows], share) * (self.amount / self.shape)[0, rows]
        elif len(rows):  # Cantelli's inequality bounds it, and roots of the amount make the search short.
            high = (self.mean + 1.01 * self.sd * np.sqrt(probability / (1 - probability)))[rows]
            found = elementwise.find_root(
                lambda root, own: self._cdf(root**2, own.astype(int)) - probability,
                (0, np.sqrt(high)),
                args=(rows,),
                tolerances={"xrtol": 1e-4, "fatol": 1e-5},
            )
            values[rows] = found.x**2
        return values

    @cached_property
    def _wet(self) -> np.ndarray:
        return expit(self.logit)

    def _cdf(self, y: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        shape = self.shape[:, rows]
        below = gammainc(shape, y * shape / self.amount[:, rows])
        return self.p_dry[rows] + np.mean(self._wet[:, rows] * below, axis=0)

    def _log_densities(self, y: np.ndarray) -> np.ndarray:
        scaled = np.where(y > 0, y, 1) * self.shape / self.amount
        gamma = xlogy(self.shape, scaled) - scaled - gammaln(self.shape) - np.log(np.where(y > 0, y, 1))
        return np.where(y > 0, log_expit(self.logit) + gamma, log_expit(-self.logit))


def mixture_of(likelihood: Likelihood, parameters: np.ndarray) -> NumericMixture:
    """From draws × values × parameters."""
    first, *others = np.moveaxis(parameters.astype(float), -1, 0)
    log_weight = np.full((len(first), 1), -np.log(len(first)))
    if likelihood == RAIN:
        return RainMixture(log_weight, expit(first) * others[0], first, *others)
    return GaussianMixture(log_weight, first, np.zeros(()), others[0] ** 2)


def sampled(likelihood: Likelihood, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One observation for each set of parameters."""
    first, *others = np.moveaxis(parameters, -1, 0)
    if likelihood == RAIN:
        return (rng.random(first.shape) < expit(first)) * rng.gamma(others[1], others[0] / others[1])
    return first + others[0] * rng.standard_normal(first.shape)


def expected(likelihood: Likelihood, parameters: np.ndarray) -> np.ndarray:
    return expit(parameters[..., 0]) * parameters[..., 1] if likelihood == RAIN else parameters[..., 0]
