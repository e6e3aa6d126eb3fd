"""The scores and the baseline by which the benchmark of small tables judges every method."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "workflows/benchmarks")
    return importlib.import_module


@pytest.mark.parametrize("y", [-1.0, 0.0, 0.7, 3.0])
def test_the_crps_from_quantiles_is_that_of_a_normal_in_closed_form(module, y):
    scores = module("quantile_scores")
    exact = y * (2 * norm.cdf(y) - 1) + 2 * norm.pdf(y) - np.pi**-0.5
    assert scores.crps(norm.ppf(scores.LEVELS)[None], np.array([y])) == pytest.approx(exact, rel=0.005)


def test_coverage_is_of_the_central_90_percent(module):
    scores, y = module("quantile_scores"), np.array([-1.7, -1.6, 0, 1.6, 1.7])
    assert scores.coverage(np.tile(norm.ppf(scores.LEVELS), (5, 1)), y) == 0.6


@pytest.mark.slow
def test_the_baseline_comes_near_the_true_distribution_of_a_skewed_target(module):
    scores, rng = module("quantile_scores"), np.random.default_rng(0)
    x = rng.uniform(-3, 3, (1200, 1))
    y = np.exp(np.sin(x[:, 0]) + rng.normal(0, 0.8, len(x)))
    found = module("warped_gp").quantiles(x[:200], y[:200], x[200:])
    true = np.exp(np.sin(x[200:]) + 0.8 * norm.ppf(scores.LEVELS))
    assert scores.crps(found, y[200:]) < 1.03 * scores.crps(true, y[200:])
    assert found.min() > 0  # An unwarped process would go below zero.
