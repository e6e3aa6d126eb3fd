import jax
import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import expit

from ppl_models.diagnostics.scores import RowScores, coverage, ranked_probability_score
from ppl_models.distributions.bernoulli_gamma import BernoulliGamma
from ppl_models.distributions.registry import LIKELIHOODS

RAIN = LIKELIHOODS["bernoulli-gamma"]


def mixture_of(parameters):
    named = dict(zip(RAIN.parameter_names, np.moveaxis(parameters, -1, 0), strict=True))
    return RAIN.mixture(np.full(len(parameters), -np.log(len(parameters))), named)


def random_parameters(components, rows):
    logit, amount, shape = np.random.default_rng(components).normal(size=(3, components, rows))
    return np.stack([2 * logit, np.exp(amount), np.exp(shape / 2 + 0.5)], axis=-1)


def test_the_density_is_a_chance_of_zero_and_otherwise_a_gamma():
    y, parameters = np.array([0, 0, 0.2, 14]), random_parameters(1, 4)
    logit, amount, shape = parameters[0].T
    expected = np.log(
        np.where(y > 0, expit(logit) * stats.gamma.pdf(y, shape, scale=amount / shape), expit(-logit))
    )
    np.testing.assert_allclose(mixture_of(parameters).log_density(y), expected)
    np.testing.assert_allclose(BernoulliGamma(logit, amount, shape).log_prob(y), expected, rtol=1e-4)


def test_the_mixture_has_mass_one():
    mixture = mixture_of(random_parameters(5, 1))
    wet = integrate.quad(lambda y: np.exp(mixture.log_density(np.array([y])))[0], 0, np.inf)[0]
    assert wet + mixture.p_dry[0] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("components", [1, 7])
def test_summaries_agree_with_draws(components):
    parameters, rng, count = random_parameters(components, 12), np.random.default_rng(5), 40_000
    mixture = mixture_of(parameters)
    draws = mixture.sample(rng, rng.integers(components, size=(count, 1)))
    assert draws.min() == 0
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mixture.mean), 4 * mixture.sd / count**0.5)
    np.testing.assert_allclose(draws.std(axis=0), mixture.sd, rtol=0.1)
    np.testing.assert_allclose(np.mean(draws == 0, axis=0), mixture.p_dry, atol=0.01)
    for level in (0.05, 0.5, 0.95):
        below = np.mean(draws <= mixture.quantile(level), axis=0)
        np.testing.assert_allclose(below, np.maximum(level, mixture.p_dry), atol=0.01)
    pit = RowScores.joined([RowScores.of(mixture, draw) for draw in draws[:500]]).pit
    assert coverage(pit, 0.9) == pytest.approx(0.9, abs=0.016)


def test_the_numpyro_distribution_draws_the_same_law():
    draws = BernoulliGamma(np.float32(1), np.float32(3), np.float32(2)).sample(jax.random.key(0), (20_000,))
    assert np.mean(draws == 0) == pytest.approx(expit(-1), abs=0.013)
    assert draws[draws > 0].mean() == pytest.approx(3, abs=0.07)


def test_crps_from_draws_is_unbiased():
    estimates = ranked_probability_score(np.random.default_rng(0).normal(size=(4, 100_000)), np.array(1.0))
    exact = 2 * stats.norm.cdf(1) - 1 + 2 * stats.norm.pdf(1) - np.pi**-0.5
    assert estimates.mean() == pytest.approx(exact, abs=4 * stats.sem(estimates))
