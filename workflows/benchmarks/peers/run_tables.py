"""Fit one peer to the arrays in a file, and print its predictions as JSON.

They are quantiles at the given `levels` or, for classes, probabilities. This runs in an environment of its
own, with stochtree and CatBoost, and does not import ppl_models.
"""

import json
import sys
import time

import numpy as np
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.special import softmax
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from stochtree import BARTModel

BOOSTING = {"iterations": 2000, "early_stopping_rounds": 100, "verbose": 0, "allow_writing_files": False}


def bart(x: np.ndarray, y: np.ndarray, new: np.ndarray, levels: list[float], seed: int) -> np.ndarray:
    """Twenty new observations for each of 500 draws, so that their quantiles have little noise."""
    model = BARTModel()
    model.sample(x, y, X_test=new, num_mcmc=500, general_params={"random_seed": seed})
    noise = np.random.default_rng(seed).normal(size=(20, *model.y_hat_test.shape))
    return np.quantile(model.y_hat_test + np.sqrt(model.global_var_samples) * noise, levels, axis=(0, 2)).T


def catboost(x: np.ndarray, y: np.ndarray, new: np.ndarray, levels: list[float], seed: int) -> np.ndarray:
    """A fifth of the training rows say when to stop."""
    x, x_held, y, y_held = train_test_split(x, y, test_size=0.2, random_state=seed)
    model = CatBoostRegressor(loss_function="RMSEWithUncertainty", random_seed=seed, **BOOSTING)
    mean, variance = model.fit(x, y, eval_set=(x_held, y_held)).predict(new).T
    return mean[:, None] + np.sqrt(variance)[:, None] * norm.ppf(levels)


def catboost_classifier(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
    x, x_held, y, y_held = train_test_split(x, y, test_size=0.2, random_state=seed, stratify=y)
    model = CatBoostClassifier(random_seed=seed, **BOOSTING)
    return model.fit(x, y, eval_set=(x_held, y_held)).predict_proba(new)


def logistic(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
    model = LogisticRegressionCV(scoring="neg_log_loss", max_iter=5000, random_state=seed)
    return model.fit(x, y).predict_proba(new)


def gp_classifier(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
    """Milios et al. (2018): each class's Dirichlet count is matched to a log-normal, and regressed on."""
    counts = 0.01 + (y[:, None] == np.unique(y))
    variances, rng, logits = np.log1p(1 / counts), np.random.default_rng(seed), []
    kernel = ConstantKernel(10.0) * RBF(np.full(x.shape[1], np.sqrt(x.shape[1])), (0.1, 1000))
    for logs, noise in zip((np.log(counts) - variances / 2).T, variances.T, strict=True):
        model = GaussianProcessRegressor(kernel, alpha=noise).fit(x, logs - logs.mean())
        mean, sd = model.predict(new, return_std=True)
        logits.append(logs.mean() + rng.normal(mean, sd, (1000, len(new))))
    return softmax(np.stack(logits, axis=2), axis=2).mean(axis=0)


def main() -> None:
    arrays, settings = np.load(sys.argv[1]), json.loads(sys.argv[2])
    peers = {peer.__name__: peer for peer in (bart, catboost, catboost_classifier, logistic, gp_classifier)}
    start = time.perf_counter()
    predicted = peers[settings.pop("method")](arrays["x"], arrays["y"], arrays["x_test"], **settings)
    print(json.dumps({"predicted": predicted.tolist(), "seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
