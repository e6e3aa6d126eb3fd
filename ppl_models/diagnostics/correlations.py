"""How far two posteriors differ in the way that the function's values at different probes move together."""

import math

import numpy as np

# A convention. Two exact runs with the least ESS that converges are about 0.2 apart by chance.
JOINT_LIMIT = 0.25

_MOST_VALUES = 600  # probes × outputs, since each is paired with every other


def some_probes(probes: int, outputs: int) -> slice:
    """Those whose correlations are compared."""
    return slice(None, None, math.ceil(probes / max(_MOST_VALUES // outputs, 2)))


def correlations(f: np.ndarray, resolution: float = 0.0) -> np.ndarray:
    """Between all the values of chains × draws × probes (× outputs). One that does not vary has none.

    `resolution` is added to each sd in quadrature, so values that vary far less hardly count.
    """
    values = f.reshape(f.shape[0] * f.shape[1], -1)
    centred = values - values.mean(axis=0)
    sd = np.hypot(centred.std(axis=0), resolution)
    scores = np.divide(centred, sd, out=np.zeros_like(centred), where=sd > 0)
    return scores.T @ scores / len(scores) * (1 - np.eye(len(sd)))


def joint_distance(first: np.ndarray, second: np.ndarray, resolution: float = 0.0) -> float:
    """Between two sets of draws: each probe's largest difference in correlation with another, on average.

    Among many inputs a probe is correlated with few others, so a mean over all pairs would hide an error.
    A single draw or a single value has no correlations, and gives NaN.
    """
    if min(f.shape[0] * f.shape[1] for f in (first, second)) < 2 or first[0, 0].size < 2:
        return np.nan
    difference = np.abs(correlations(first, resolution) - correlations(second, resolution))
    return float(difference.max(axis=1).reshape(first.shape[2], -1).max(axis=1).mean())
