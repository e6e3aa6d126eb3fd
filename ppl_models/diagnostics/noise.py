"""What the rows say about their noise before any network is fitted."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from scipy.stats import rankdata

_MOST_ROWS = 600  # Each length costs an eigendecomposition, which grows as the cube of the rows.
_LENGTHS = (0.1, 0.25, 0.6, 1.5, 4.0)  # as shares of the root mean square distance between rows
_RIDGES = 10.0 ** np.arange(-6, 2.5, 0.5)  # noise variances, as multiples of the function's: from none to all
_DECISIVE = 5.0  # nats: a Bayes factor of 150, which Kass and Raftery (1995) call very strong


def noise_varies(x: np.ndarray, y: np.ndarray) -> bool:
    return any(evidence_of_varying_noise(x, target) > _DECISIVE for target in y.reshape(len(y), -1).T)


def evidence_of_varying_noise(x: np.ndarray, y: np.ndarray) -> float:
    """The log Bayes factor for the sizes of the residuals being a smooth function of `x`, and not noise.

    The residuals are a Gaussian process's leave-one-out ones, and only the ranks of their sizes count, so
    outliers and heavy tails do not.
    """
    rows = np.random.default_rng(0).permutation(len(y))[:_MOST_ROWS]
    x, y = x[rows] / np.maximum(x[rows].std(axis=0), 1e-12), y[rows] - y[rows].mean()
    if not y.any():
        return 0.0
    distances = cdist(x, x, "sqeuclidean") / (2 * x.shape[1])
    spectra = [np.linalg.eigh(np.exp(-distances / (2 * length**2))) for length in _LENGTHS]

    def best_fit(values: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The evidence over that of pure noise, and the covariance's eigenvalues and eigenvectors."""
        fits = []
        for eigenvalues, vectors in spectra:
            squares = (values @ vectors) ** 2
            for ridge in _RIDGES:
                total = np.maximum(eigenvalues, 0) + ridge
                misfit = len(y) * np.log(np.sum(squares / total) / squares.sum())
                fits.append((-(misfit + np.log(total).sum()) / 2, total, vectors))
        return max(fits, key=lambda fit: fit[0])

    _, total, vectors = best_fit(y)
    residuals = vectors @ (y @ vectors / total) / np.sqrt(vectors**2 @ (1 / total))
    return float(best_fit(ndtri((rankdata(np.abs(residuals)) - 0.5) / len(y)))[0])


def rounding_error(y: np.ndarray) -> float:
    """The sd of rounding to the smallest gap between values, over their own sd; the least among targets."""
    targets = y.reshape(len(y), -1).T
    return float(min(np.diff(np.unique(target)).min() / target.std() for target in targets) / np.sqrt(12))
