"""The variational families on linear models, where each one's optimum is known."""

import numpy as np
import pytest
from support import Linear, slow

pytestmark = pytest.mark.compile_bound

CORRELATED, LONG = Linear(correlation=0.95), Linear(rows=1003)


def mean_field(problem):
    return np.diag(1 / np.diag(problem.precision))


@pytest.mark.parametrize(
    ("inference", "settings"),
    [("svi", {"guide": "full-rank"}), slow("svi", {"guide": "low-rank", "rank": 2}), ("global-inducing", {})],
    ids=str,
)
def test_a_family_that_holds_the_posterior_finds_it(inference, settings):
    run = CORRELATED.fit(inference, **settings)
    CORRELATED.assert_gaussian(run, CORRELATED.covariance, 0.15)
    assert run.check().facts["elbo"] == pytest.approx(CORRELATED.log_evidence, abs=0.15)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 100},
        slow({"batch_size": 5000}),
        slow({"batch_size": 100, "local_reparameterisation": True}),
    ],
    ids=str,
)
def test_minibatches_give_the_posterior_of_all_the_rows(settings):
    draws = LONG.coefficients(LONG.fit("svi", **settings))[0]
    np.testing.assert_allclose(draws.std(axis=0), np.sqrt(np.diag(mean_field(LONG))), rtol=0.1)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - LONG.mean) / LONG.sd, 0.5)


@pytest.mark.parametrize("local", [False, slow(True)])
def test_a_temperature_scales_the_variance(local):
    run = CORRELATED.fit("svi", {"temperature": 0.25}, local_reparameterisation=local)
    CORRELATED.assert_gaussian(run, mean_field(CORRELATED) / 4, 0.2)
