"""Sensors for a Gaussian process on a line, where the fall in variance is known."""

import numpy as np
import pytest

from ppl_models.decisions.sensors import place


def test_each_site_lowers_the_variance_nearly_as_far_as_any_could_and_by_its_score():
    x = np.linspace(0, 1, 40)
    covariance = np.exp(-np.abs(np.subtract.outer(x, x)) / 0.3)
    covariance[0, 0] += 3  # The least certain site tells little of the others.
    errors = np.random.default_rng(0).multivariate_normal(0 * x, covariance, 1500)
    chosen, falls = place(errors[..., None], 3)
    assert chosen[0] != 0
    for site, fall in zip(chosen, falls, strict=True):
        exact = np.mean(covariance**2, axis=0) / (np.diag(covariance) + 1e-12)
        assert exact[site] > 0.9 * exact.max()
        assert fall == pytest.approx(exact[site], rel=0.15)
        covariance = covariance - np.outer(covariance[site], covariance[site]) / covariance[site, site]
