import jax
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from support import FIXED, slow

import ppl_models as ppl
from ppl_models.models.priors import covariance_root, unit_prior


@pytest.mark.parametrize("name", ["gaussian", "laplace", "student-t", "logistic", "mixture"])
def test_every_family_has_unit_variance(name, float64):
    log_density = jax.jit(unit_prior(name, 5.0).log_prob)
    assert 2 * quad(lambda w: w**2 * np.exp(log_density(w)), 0, np.inf)[0] == pytest.approx(1, rel=1e-5)


def test_the_empirical_covariance_is_proportional_to_the_inputs():
    x = np.random.default_rng(0).normal(size=(50, 3)) @ np.triu(np.ones((3, 3)))
    root, covariance = np.array(covariance_root(x)), np.cov(x.T, bias=True)
    np.testing.assert_allclose(root @ root / (root @ root)[0, 0], covariance / covariance[0, 0], atol=2e-3)
    assert (x @ root).var(axis=0).sum() == pytest.approx(x.var(axis=0).sum(), rel=1e-3)


@pytest.mark.parametrize("inference", [slow("auto"), "laplace", "nngp"])
def test_it_ignores_a_shift_in_a_direction_that_training_never_saw(inference):
    a = np.linspace(-1, 1, 20)
    table, moved = pd.DataFrame({"a": a, "b": a, "y": 2 * a}), pd.DataFrame({"a": [0, 1], "b": [0, -1]})

    def growth(prior):
        run = ppl.fit(table, "y", model={"width": 10, "prior": prior, **FIXED}, inference=inference)
        sd = run.predict(moved)["sd_function"]
        return sd[1] / sd[0]

    assert growth("empirical-covariance") < 1.2
    assert growth("gaussian") > 5
