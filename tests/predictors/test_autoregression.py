"""A conditional process that is exact for a constant under noise, whose joint is then a known Gaussian."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from series_support import joint, random_task, untrained

from ppl_models.nn.bodies import Body
from ppl_models.nn.heads import GaussianHead
from ppl_models.nn.scattered_process import ScatteredProcess

pytestmark = pytest.mark.compile_bound


class ConstantBody(Body):
    """One level for all points and columns. Its prior and the noise are both standard normal."""

    def encode(self, context, grid):
        precision = 1 + context.weights.sum(axis=(-2, -1))
        mean, sd = context.values.sum(axis=(-2, -1)) / precision, jnp.sqrt(1 + 1 / precision)
        return jnp.repeat(jnp.stack([mean, jnp.log(jnp.expm1(sd))], axis=-1), 2, axis=-1), None

    def decode(self, memory, latent, x, extras, grid):
        return memory[..., None, :] + 0 * x


TRAINED = replace(
    untrained("cnp", targets=2),
    network=ScatteredProcess(ConstantBody(), None, 2, False, None, 0.0, head=GaussianHead()),
)
TASK = random_task(1, 3, columns=2)
MEAN, COVARIANCE = np.full(6, TASK.context.y.sum() / 3), np.eye(6) + 1 / 3


def test_the_chain_of_conditionals_is_the_joint_density():
    chained, apart = (joint(TRAINED, [TASK], autoregressive=chain).log_density[0] for chain in (True, False))
    assert chained == pytest.approx(
        multivariate_normal(MEAN, COVARIANCE).logpdf(TASK.target.y.ravel()), abs=1e-4
    )
    assert apart == pytest.approx(norm.logpdf(TASK.target.y, MEAN[0], (4 / 3) ** 0.5).sum(), abs=1e-4)


def test_draws_have_the_joint_covariance():
    draws = np.array(list(TRAINED.draws([TASK], range(4000), smooth=False)))
    np.testing.assert_allclose(draws.mean(axis=0), MEAN, atol=4 * (4 / 3 / 4000) ** 0.5)
    np.testing.assert_allclose(np.cov(draws.T), COVARIANCE, atol=4 * 4 / 3 * (2 / 4000) ** 0.5)


def test_a_convgnp_draws_from_the_gaussian_that_it_scores():
    trained, task = untrained("convgnp", rank=8), random_task(3, 3)
    task = replace(task, target=task.target._replace(x=np.array([[0.0], [0.05], [0.3]])))
    draws = np.array(list(trained.draws([task], range(4000), smooth=False)))
    fitted = multivariate_normal(draws.mean(axis=0), np.cov(draws.T))
    tasks = [replace(task, target=task.target._replace(y=y[:, None])) for y in draws[:50]]
    scores = trained.joint(tasks).log_density
    assert np.abs(scores - fitted.logpdf(draws[:50])).mean() < 0.1
