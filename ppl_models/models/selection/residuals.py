"""What a surrogate's leave-one-out residuals say about the noise."""

import numpy as np
import scipy

from ppl_models.data.columns.warps import Warp
from ppl_models.models.selection.surrogate import LeftOut

# In nats: a Bayes factor of 7 for the richer noise. The bar is low, since that noise includes the plain kind.
EVIDENCE = 2.0
_DFS = np.array([2.5, 4.0, 8.0])  # of the Student-t distributions that are tried
_FAR = 4.0  # robust sds, beyond which a normal residual lies once in 16,000
_STANDARD_ERRORS = 2.0  # by which a continuous likelihood must beat one for counts


def has_heavy_tails(residuals: np.ndarray) -> bool:
    normal = scipy.stats.norm.logpdf(residuals, scale=np.sqrt(np.mean(residuals**2))).sum()
    return bool(_student(residuals)[0] - normal > EVIDENCE)


def inflation(residuals: np.ndarray) -> np.ndarray:
    """For each row, the factor on its noise variance that makes an outlier an ordinary row."""
    sizes = np.abs(residuals) / max(np.median(np.abs(residuals)) / scipy.stats.norm.ppf(0.75), 1e-9)
    return np.where(sizes > _FAR, sizes**2, 1.0)


@np.errstate(all="ignore")
def are_counts(counts: np.ndarray, left_out: LeftOut, warp: Warp, unit: float, centre: float) -> bool:
    """Whether a negative binomial predicts whole numbers about as well as the surrogate does, or better.

    It does not if they vary less than counts can, as a weight in whole grams may. The surrogate saw the
    `warp` of (count − `centre`) / `unit`.
    """
    _, df, scale = _student(left_out.residuals)
    edges = (warp((counts + np.array([[-0.5], [0.5]]) - centre) / unit) - left_out.mean) / left_out.sd
    edges[0, counts == 0] = -np.inf
    noises = (scipy.stats.t(df, scale=scale), scipy.stats.norm(scale=left_out.residuals.std()))
    rounded = max((np.log(np.diff(noise.cdf(edges), axis=0)[0] + 1e-12) for noise in noises), key=np.sum)
    level = np.log(np.maximum(warp.within_bounds(left_out.mean) * unit + centre, 0) + 0.05)

    level -= (usual := np.log(counts.mean()))

    def log_probabilities(parameters: np.ndarray) -> np.ndarray:
        """The logarithms of the mean and of the concentration are each linear in the level."""
        mean, size = np.exp(parameters.reshape(2, 2) @ [np.ones(len(level)), level])
        return np.maximum(scipy.stats.nbinom.logpmf(counts, size, size / (size + mean)), -30)

    limits = [(usual - 3, usual + 3), (0, 3), (-4, 9), (0, 1)]
    best = scipy.optimize.minimize(
        lambda parameters: -log_probabilities(parameters).sum(), [usual, 1, 1, 0.5], bounds=limits
    )
    lead = rounded - log_probabilities(best.x)
    return bool(lead.mean() < _STANDARD_ERRORS * scipy.stats.sem(lead))


def _student(residuals: np.ndarray) -> tuple[float, float, float]:
    """The log-likelihood, the degrees of freedom and the scale of the best Student-t, by EM."""
    variance = np.full(len(_DFS), np.mean(residuals**2) + 1e-300)
    squares = residuals[:, None] ** 2
    for _ in range(30):
        variance = np.mean((_DFS + 1) * squares / (_DFS + squares / variance), axis=0) + 1e-300
    totals = scipy.stats.t.logpdf(residuals[:, None], _DFS, scale=np.sqrt(variance)).sum(axis=0)
    return max(zip(totals, _DFS, np.sqrt(variance), strict=True))
