"""Scores from a predictive distribution's quantiles, which every method on a table can give."""

import numpy as np

LEVELS = np.linspace(0.01, 0.99, 50)  # The middles of fifty equal parts, among them 0.05 and 0.95.


def crps(quantiles: np.ndarray, y: np.ndarray) -> float:
    """The mean over rows, from `quantiles` as rows × `LEVELS`. It is twice the mean quantile loss."""
    excess = np.asarray(quantiles) - y[:, None]
    return float(2 * np.mean(excess * ((excess > 0) - LEVELS)))


def coverage(quantiles: np.ndarray, y: np.ndarray) -> float:
    """The share of rows in their central 90% interval, its ends included."""
    lower, upper = (quantiles[:, np.isclose(LEVELS, level)].ravel() for level in (0.05, 0.95))
    return float(np.mean((lower <= y) & (y <= upper)))
