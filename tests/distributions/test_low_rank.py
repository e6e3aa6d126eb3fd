import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ppl_models.distributions.low_rank import LowRankNormal


@pytest.mark.parametrize("size", [0.1, 30])
def test_the_density_is_exact_even_where_the_shared_part_dwarfs_the_noise(size):
    rng, variance = np.random.default_rng(0), np.full(50, 1e-4, "f4")
    factor = (size * rng.normal(size=(50, 3)) @ rng.normal(size=(3, 64)) / 8).astype("f4")
    values = (rng.normal(size=(2, 64)) @ factor.T + 0.01 * rng.normal(size=(2, 50))).astype("f4")
    exact = multivariate_normal(cov=factor.astype(float) @ factor.T + np.diag(variance)).logpdf(values)

    def density(factor, values):
        return LowRankNormal(np.zeros(50, "f4"), factor, variance).log_prob(values)

    np.testing.assert_allclose(density(factor, values), exact, atol=0.05)
    assert np.isfinite(jax.grad(density)(factor, 0 * values[0])).all()
