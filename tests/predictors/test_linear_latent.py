"""A process whose decoder is linear in its latent, so that every answer has a closed form."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from series_support import copies, joint, untrained
from support import assert_mean, slow

from ppl_models.data.task import Points, Seed, Task
from ppl_models.inference.latents import from_backend, split_context
from ppl_models.inference.method import Method
from ppl_models.models.processes.latent_model import LatentModel
from ppl_models.nn.bodies import Body
from ppl_models.nn.scattered_process import ScatteredProcess

pytestmark = pytest.mark.compile_bound

NOISE = 0.5


def features(x):
    return jnp.concatenate([x**0, x, jnp.sin(2 * x)], axis=-1)


class LinearBody(Body):
    """Its encoder is a rough mean-field guess, which any prior of the latent may be."""

    def encode(self, context, grid):
        design = features(context.x) * context.weights
        precision = 1 + jnp.sum(design**2, axis=-2)
        spread = jnp.log(jnp.expm1(precision**-0.5))
        return None, jnp.concatenate([jnp.sum(design * context.values, axis=-2) / precision, spread], axis=-1)

    def decode(self, memory, latent, x, extras, grid):
        mean = jnp.sum(features(x) * latent[..., None, :], axis=-1)
        return jnp.stack([mean, jnp.full_like(mean, np.log(np.expm1(NOISE)))], axis=-1)


TRAINED = replace(untrained("lnp"), network=ScatteredProcess(LinearBody(), None, 1, False, 0.0, None, 0.0))


def points(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 1))
    y = np.asarray(features(x)) @ [[0.3], [-0.4], [0.8]] + NOISE * rng.normal(size=x.shape)
    return Points(x, x[:, :0], y, 0 * y, np.ones(y.shape, bool))


def prior(context):
    design = np.asarray(features(context.x), float)
    precision = 1 + np.sum(design**2, axis=0)
    return design.T @ context.y[:, 0] / precision, np.diag((precision**-0.5 + 1e-3) ** 2)


def log_evidence(task):
    (mean, covariance), design = prior(task.context), np.asarray(features(task.target.x), float)
    spread = design @ covariance @ design.T + NOISE**2 * np.eye(len(design))
    return multivariate_normal(design @ mean, spread).logpdf(task.target.y[:, 0])


@pytest.mark.parametrize(("estimator", "particles"), [("ml", 4096), ("importance", 1024), ("annealed", 32)])
def test_each_estimator_finds_the_evidence_and_knows_its_own_error(estimator, particles):
    task = Task((points(3, 0),), points(8, 1))
    result = joint(TRAINED, copies(task, 64), estimator=estimator, particles=particles, temperatures=50)
    spread = result.log_density.std()
    assert result.log_density.mean() == pytest.approx(log_evidence(task), abs=4 * spread / 8 + spread**2)
    assert 0.7 < result.standard_error.mean() / spread < 1.4
    assert ((result.effective_draws > 1) & (result.effective_draws <= particles)).all()


def test_few_draws_give_a_loose_lower_bound_that_annealing_tightens():
    task = Task((points(0, 0),), points(60, 1))
    plain, annealed = (
        joint(TRAINED, copies(task, 16), estimator=name, particles=8) for name in ("ml", "annealed")
    )
    assert plain.log_density.mean() < log_evidence(task) - 5
    assert annealed.log_density.mean() == pytest.approx(log_evidence(task), abs=0.2)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        slow("nuts", {"warmup": 200, "draws": 500}),
        slow("auto", {}),
        ("svi", {"guide": "full-rank"}),
        slow("importance", {}),
    ],
)
def test_each_backend_finds_the_posterior_with_no_point_used_twice(name, settings):
    task, method = Task((points(12, 0),), points(5, 1), Seed(3)), Method.parse(name, settings)
    encoded, observed = split_context(task.context, 0.5, 3)
    assert sorted(np.r_[encoded.x, observed.x].ravel()) == sorted(task.context.x.ravel())
    (mean, covariance), design = prior(encoded), np.asarray(features(observed.x), float)
    gain = covariance @ design.T @ np.linalg.inv(design @ covariance @ design.T + NOISE**2 * np.eye(6))
    at_targets = np.asarray(features(task.target.x), float)
    exact_mean = at_targets @ (mean + gain @ (observed.y[:, 0] - design @ mean))
    exact_sd = np.sqrt(np.diag(at_targets @ (covariance - gain @ design @ covariance) @ at_targets.T))

    latent = from_backend(TRAINED, task, method, 0.5)
    assert not latent.problems
    if method.backend.exact:
        draws = latent.posterior.draws_at(LatentModel.as_rows(task.target)[0])
        assert_mean(draws, exact_mean)
        assert_mean((draws - exact_mean) ** 2, exact_sd**2)
    mixture = latent.marginals_at(LatentModel.as_rows(task.target)[0])
    np.testing.assert_array_less(np.abs(mixture.mean - exact_mean), 0.15 * exact_sd)
    np.testing.assert_allclose(mixture.sd_function, exact_sd, rtol=0.1)
