import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import norm, poisson, t

from ppl_models.distributions.mixtures import GaussianMixture, Mixture
from ppl_models.distributions.registry import LIKELIHOODS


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
    ("name", "parameters", "exact"),
    [
        ("student-t", {"location": 2.0, "scale": 0.5, "df": 5.0}, t(5, 2, 0.5)),
        ("poisson", {"rate": 7.3}, poisson(7.3)),
    ],
    ids=["student-t", "poisson"],
)
def test_equal_components_are_the_distribution_itself(name, parameters, exact):
    arrays = {key: np.full((3, 1), value) for key, value in parameters.items()}
    mixture, y = LIKELIHOODS[name].mixture(np.log(np.full(3, 1 / 3)), arrays), np.array([3.0])
    assert mixture.sd == pytest.approx(exact.std())
    assert mixture.cdf(y) == pytest.approx(exact.cdf(y))
    assert mixture.log_density(y) == pytest.approx(
        getattr(exact, "logpmf", getattr(exact, "logpdf", None))(y)
    )
    for probability in (0.001, 0.05, 0.5, 0.95):
        assert mixture.quantile(probability) == pytest.approx(exact.ppf(probability), abs=1e-5)


NUMERIC = [name for name, family in LIKELIHOODS.items() if family.support != "classes"]


def random_mixture(name, shape):
    """Three components of unequal weights, and their parameters."""
    family, rng = LIKELIHOODS[name], np.random.default_rng(0)
    parameters = {key: rng.uniform(0.3, 2, (3, *shape)) + 6 * (key == "df") for key in family.parameter_names}
    parameters |= {"zero": np.full((3, *shape), -12.0)} if "zero" in parameters else {}
    return family.mixture(np.log([0.7, 0.2, 0.1]), parameters), parameters


@pytest.mark.parametrize("shape", [(4,), (4, 2)], ids=["one target", "two targets"])
@pytest.mark.parametrize("name", NUMERIC)
def test_draws_have_the_mixtures_moments_and_quantiles(name, shape):
    mixture, rng, count = random_mixture(name, shape)[0], np.random.default_rng(1), 40_000
    draws = mixture.sample(rng, rng.choice(3, (count, 4), p=[0.7, 0.2, 0.1]))
    assert draws.shape == mixture.sample(rng, np.zeros((count, 1), int)).shape == (count, *shape)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mixture.mean), 4.5 * mixture.sd / count**0.5)
    np.testing.assert_allclose(draws.std(axis=0), mixture.sd, rtol=0.05)
    bound = mixture.quantile(0.8)
    below, at_most = mixture.cdf_step(bound)
    assert np.all((below < 0.8001) & (at_most > 0.7999))
    np.testing.assert_allclose(np.mean(draws <= bound, axis=0), at_most, atol=0.01)
    np.testing.assert_array_equal(mixture.is_density(bound), below == at_most)
    extra = {"bernoulli-gamma": {"p_dry"}, "hurdle": {"p_zero"}, "heteroscedastic-hurdle": {"p_zero"}}
    assert set(mixture.extra_summaries) == extra.get(name, set())


def test_a_gaussian_draw_includes_the_doubt_about_the_function():
    mixture = GaussianMixture(np.zeros((1, 1)), np.array([[1.0, 2.0]]), np.array(9.0), np.array(16.0))
    expected = [1, 2] + 5 * np.random.default_rng(0).standard_normal((3, 2))
    np.testing.assert_array_equal(mixture.sample(np.random.default_rng(0), np.zeros((3, 1), int)), expected)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_mixture_and_the_numpyro_distribution_agree(name):
    mixture, parameters = random_mixture(name, (4,) if name in NUMERIC else (4, 3))
    y = np.array([0, 1, 2, 1])
    expected = LIKELIHOODS[name].distribution(parameters).log_prob(y)
    np.testing.assert_allclose(mixture.component_log_density(y), expected, rtol=1e-4)


@pytest.mark.parametrize("blocks", [[[0], [1], [2], [3]], [[0, 1, 2], [3]]])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_blocks_of_rows_join_into_the_whole(name, blocks):
    whole = random_mixture(name, (4, 2))[0]
    joined = Mixture.concatenate([whole.of_rows(np.array(rows)) for rows in blocks])
    y = np.ones((4, 2) if name in NUMERIC else 4)
    np.testing.assert_allclose(joined.log_density(y), whole.log_density(y))
    np.testing.assert_allclose(joined.sd_function, whole.sd_function)


def test_joined_rows_keep_their_own_weights_and_noise():
    location = np.array([[0.0, 0.0], [1.0, 1.0]])
    parts = [
        GaussianMixture(np.log([[1 - p], [p]]), location, np.zeros(()), np.array(p**2)) for p in (0.2, 0.9)
    ]
    joined = Mixture.concatenate(parts)
    np.testing.assert_allclose([joined.mean, joined.sd_noise], [[0.2, 0.2, 0.9, 0.9]] * 2)
