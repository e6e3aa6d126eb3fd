"""The mixtures for counts, for exact zeros and for warped targets, against known distributions."""

import jax
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ppl_models.distributions.mixtures import GaussianMixture
from ppl_models.distributions.registry import LIKELIHOODS

RNG = np.random.default_rng(0)
LOG_WEIGHT = np.log([0.2, 0.5, 0.3])
PARAMETERS = {
    "negative-binomial": {"mean": RNG.gamma(1, 30, (3, 4)), "concentration": RNG.gamma(2, 2, (3, 4))},
    "hurdle": {
        "location": RNG.normal(size=(3, 4)),
        "scale": RNG.uniform(0.2, 0.8, (3, 4)),
        "logits": RNG.normal(size=(3, 4)) + np.array([-4, 0, 1, 5]),
        "zero": np.full((3, 4), -7.0),
    },
}


@pytest.mark.compile_bound
@pytest.mark.parametrize("name", PARAMETERS)
def test_a_mixture_has_the_density_of_the_distribution_that_was_fitted(name, float64):
    family, y = (
        LIKELIHOODS[name],
        np.array([0.0, 1, 7, 90]) if name != "hurdle" else np.array([-7, 0.3, -7, 2]),
    )
    expected = jax.jit(lambda: family.distribution(PARAMETERS[name]).log_prob(y))()
    np.testing.assert_allclose(
        family.mixture(LOG_WEIGHT, PARAMETERS[name]).value_log_density(y), expected, 1e-6
    )


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_mixtures_summaries_are_those_of_its_draws(name):
    mixture, rng = LIKELIHOODS[name].mixture(LOG_WEIGHT, PARAMETERS[name]), np.random.default_rng(1)
    draws = mixture.sample(rng, rng.choice(3, (200_000, 1), p=np.exp(LOG_WEIGHT)))
    np.testing.assert_array_less(
        np.abs(draws.mean(axis=0) - mixture.mean), 4 * mixture.sd / np.sqrt(len(draws))
    )
    np.testing.assert_allclose(draws.std(axis=0), mixture.sd, rtol=0.03)
    for probability in (0.05, 0.5, 0.95):
        below, at_most = mixture.cdf_step(bound := mixture.quantile(probability))
        assert np.all((below < probability + 1e-6) & (probability < at_most + 1e-6))
        np.testing.assert_allclose(
            [np.mean(draws < bound, 0), np.mean(draws <= bound, 0)], [below, at_most], atol=0.005
        )


def test_the_exponential_of_a_normal_has_log_normal_moments():
    function, noise = 0.3, 0.8
    found = GaussianMixture(np.zeros((1, 1)), *np.reshape([1, function**2, noise**2], (3, 1, 1))).transformed(
        np.exp
    )
    whole = stats.lognorm(np.hypot(function, noise), scale=np.e)
    of_mean = stats.lognorm(function, scale=np.exp(1 + noise**2 / 2))
    np.testing.assert_allclose(
        np.ravel([found.mean, found.sd, found.sd_function]),
        [whole.mean(), whole.std(), of_mean.std()],
        rtol=1e-3,
    )


def test_a_warped_hurdle_has_the_mean_of_its_amounts_times_their_chance():
    parameters = PARAMETERS["hurdle"]
    found = LIKELIHOODS["hurdle"].mixture(LOG_WEIGHT, parameters).transformed(lambda z: np.exp(z) * (z > -7))
    amounts = np.exp(parameters["location"] + parameters["scale"] ** 2 / 2)
    np.testing.assert_allclose(found.location, expit(parameters["logits"]) * amounts, rtol=1e-6)
