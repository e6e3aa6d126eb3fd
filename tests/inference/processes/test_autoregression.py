"""A conditional process that is exact for a constant under noise, whose joint is then a known Gaussian."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm
from series_support import random_task, untrained

from ppl_models.inference.processes import prediction
from ppl_models.inference.processes.batching import Trained
from ppl_models.nn.bodies import Body
from ppl_models.nn.neural_process import NeuralProcess

pytestmark = pytest.mark.compile_bound


class ConstantBody(Body):
    """One level for all points and columns. Its prior and the noise are both standard normal."""

    def encode(self, evidence, grid):
        precision = 1 + evidence.weights.sum(axis=(-2, -1))
        mean, sd = evidence.values.sum(axis=(-2, -1)) / precision, jnp.sqrt(1 + 1 / precision)
        return jnp.repeat(jnp.stack([mean, jnp.log(jnp.expm1(sd))], axis=-1), 2, axis=-1), None

    def decode(self, memory, latent, x, extras, grid):
        return memory[..., None, :] + 0 * x


TRAINED = Trained(
    untrained("cnp", targets=2).plan, NeuralProcess(ConstantBody(), None, 2, False, 0.0, None, 0.0)
)
TASK = random_task(1, 3, columns=2)
MEAN, COVARIANCE = np.full(6, TASK.context.y.sum() / 3), np.eye(6) + 1 / 3


def test_the_chain_of_conditionals_is_the_joint_density():
    chained, apart = (prediction.joint_log_density(TRAINED, [TASK], [0], chain)[0] for chain in (True, False))
    assert chained == pytest.approx(
        multivariate_normal(MEAN, COVARIANCE).logpdf(TASK.target.y.ravel()), abs=1e-4
    )
    assert apart == pytest.approx(norm.logpdf(TASK.target.y, MEAN[0], (4 / 3) ** 0.5).sum(), abs=1e-4)


def test_draws_have_the_joint_covariance():
    draws = prediction.draws(TRAINED, [[TASK] * 4000], [0], True)[0].observed.reshape(4000, 6)
    np.testing.assert_allclose(draws.mean(axis=0), MEAN, atol=4 * (4 / 3 / 4000) ** 0.5)
    np.testing.assert_allclose(np.cov(draws.T), COVARIANCE, atol=4 * 4 / 3 * (2 / 4000) ** 0.5)


def test_a_convgnp_draws_from_the_gaussian_that_it_scores():
    trained, task = untrained("convgnp", rank=8), random_task(3, 3)
    task = task._replace(target=task.target._replace(x=np.array([[0.0], [0.05], [0.3]])))
    draws = prediction.draws(trained, [[task] * 4000], [0], True)[0].observed[..., 0]
    fitted = multivariate_normal(draws.mean(axis=0), np.cov(draws.T))
    tasks = [task._replace(target=task.target._replace(y=y[:, None])) for y in draws[:50]]
    scores = prediction.joint_log_density(trained, tasks, [0] * 50, False)
    assert np.abs(scores - fitted.logpdf(draws[:50])).mean() < 0.1
