"""Pareto-smoothed importance weights."""

import warnings

import numpy as np
from scipy.special import logsumexp


def pareto_k_limit(draws: int) -> float:
    """The largest k at which so many draws give a reliable estimate (Vehtari et al. 2024), as in ArviZ."""
    return min(1 - 1 / float(np.log10(max(draws, 2))), 0.7)


def smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Normalised log weights and Pareto k. Where no tail can be fitted: the raw weights, and infinity."""
    from arviz_stats.base import array_stats

    raw = log_ratios - logsumexp(log_ratios)
    if np.ptp(raw) < 1e-3:
        return raw, 0.0
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            # ArviZ expects log-likelihoods here, and negates them.
            smoothed, pareto_k = array_stats.psislw(-log_ratios)
    except ValueError:
        return raw, np.inf
    if not np.isfinite(pareto_k) or np.isnan(smoothed).any():
        return raw, np.inf
    return smoothed - logsumexp(smoothed), float(pareto_k)


def evidence(log_weights: np.ndarray) -> tuple[float, float, float]:
    """The logarithm of the mean weight, its standard error, and the effective number of draws."""
    count, effective = len(log_weights), effective_draws(log_weights)
    error = np.sqrt(max(1 / effective - 1 / count, 0))
    return float(logsumexp(log_weights) - np.log(count)), float(error), effective


def effective_draws(log_weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    return float(np.exp(2 * logsumexp(log_weights) - logsumexp(2 * log_weights)))


def resampled(log_weights: np.ndarray) -> np.ndarray:
    """The draws that systematic resampling keeps, from normalised weights. Equal ones keep each draw once."""
    count = len(log_weights)
    return np.searchsorted(np.cumsum(np.exp(log_weights)), (np.arange(count) + 0.5) / count)
