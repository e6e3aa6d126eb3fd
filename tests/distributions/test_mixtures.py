import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import norm, poisson, t

from ppl_models.distributions.mixtures import GaussianMixture, mixture_of


@given(st.integers(0, 2**32 - 1), st.floats(0.001, 0.999), st.floats(1e-3, 10))
def test_the_quantile_inverts_the_cdf(seed, probability, noise):
    rng = np.random.default_rng(seed)
    weight = log_softmax(3 * rng.normal(size=(7, 1)), axis=0)
    mixture = GaussianMixture(
        weight, rng.normal(size=(7, 4)), np.zeros((1, 1)), noise**2 * rng.random((7, 1))
    )
    np.testing.assert_allclose(mixture.cdf(mixture.quantile(probability)), probability, atol=1e-6)


def test_two_far_apart_components():
    mixture = GaussianMixture(
        np.log([[0.25], [0.75]]), np.array([[-10.0], [10.0]]), np.array([[0.36]]), np.array([[0.64]])
    )
    assert mixture.mean == pytest.approx(5)
    assert mixture.sd_function**2 == pytest.approx(75.36)
    assert mixture.sd_noise == pytest.approx(0.8)
    assert mixture.quantile(0.125) == pytest.approx(-10)
    assert mixture.log_density(np.array([10.0])) == pytest.approx(np.log(0.75) + norm.logpdf(0))


@pytest.mark.parametrize(
    ("parameters", "exact"),
    [({"location": 2.0, "scale": 0.5, "df": 5.0}, t(5, 2, 0.5)), ({"location": 7.3}, poisson(7.3))],
    ids=["student-t", "poisson"],
)
def test_equal_components_are_the_distribution_itself(parameters, exact):
    arrays = {name: np.full((3, 1), value) for name, value in parameters.items()}
    mixture, y = mixture_of("any", np.log(np.full(3, 1 / 3)), arrays), np.array([3.0])
    assert mixture.sd == pytest.approx(exact.std())
    assert mixture.cdf(y) == pytest.approx(exact.cdf(y))
    assert mixture.log_density(y) == pytest.approx(
        getattr(exact, "logpmf", getattr(exact, "logpdf", None))(y)
    )
    for probability in (0.001, 0.05, 0.5, 0.95):
        assert mixture.quantile(probability) == pytest.approx(exact.ppf(probability), abs=1e-5)
