"""A linear model and a constant, beside which a network is scored. Their inputs are not warped."""

import numpy as np
from sklearn.linear_model import BayesianRidge, LogisticRegression

from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.distributions.categorical import ClassMixture
from ppl_models.distributions.mixtures import GaussianMixture, Mixture


def linear(target: Numbers | Classes, x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Mixture:
    """An input that is blank or of an unseen category takes its mean in training."""
    new = np.nan_to_num(new - x.mean(axis=0))
    x = x - x.mean(axis=0)
    if isinstance(target, Classes):
        return _classes(LogisticRegression(max_iter=1000).fit(x, y).predict_proba(new))
    fits = [
        BayesianRidge().fit(x, column).predict(new, return_std=True) for column in y.reshape(len(y), -1).T
    ]
    return _numbers(*np.stack(fits, axis=-1).reshape(2, len(new), *y.shape[1:]))


def constant(target: Numbers | Classes, x: np.ndarray, y: np.ndarray, new: np.ndarray) -> Mixture:
    each = np.ones((len(new), *[1] * (y.ndim - 1)))
    if isinstance(target, Classes):
        return _classes(np.outer(each, np.bincount(y) / len(y)))
    return _numbers(each * y.mean(axis=0), each * y.std(axis=0, ddof=1))


def _classes(probabilities: np.ndarray) -> Mixture:
    return ClassMixture(np.zeros((1, 1, 1)), probabilities[None])


def _numbers(mean: np.ndarray, sd: np.ndarray) -> Mixture:
    return GaussianMixture(np.zeros((1,) * (mean.ndim + 1)), mean[None], np.zeros(()), sd[None] ** 2)
