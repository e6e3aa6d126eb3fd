"""A process whose decoder is linear in its latent, so that every answer has a closed form."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from series_support import copies, joint, untrained
from support import assert_mean, slow

from ppl_models.data.task import Points, Seed, Task
from ppl_models.inference.latent import Latent
from ppl_models.inference.latents import infer_latents
from ppl_models.inference.method import Method
from ppl_models.nn.bodies import Body
from ppl_models.nn.heads import GaussianHead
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


TRAINED = replace(
    untrained("lnp"), network=ScatteredProcess(LinearBody(), None, 1, False, None, 0.0, head=GaussianHead())
)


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
        ("nuts", {"draws": 500}),
        slow("hmc", {"draws": 500}),
        slow("auto", {}),
        slow("mclmc", {"adjusted": False}),
        ("svi", {"guide": "full-rank", "particles": 16}),
        slow("importance", {}),
    ],
)
def test_each_backend_finds_each_posterior_with_no_point_used_twice(name, settings):
    tasks = [Task((points(count, count),), points(5, 1), Seed(count)) for count in (12, 7, 1)]
    method = Method.parse(name, settings).for_a_latent()
    found = dict(infer_latents(TRAINED, tasks, method, 0.5))
    assert sorted(found) == [0, 1, 2]
    for task, posterior in ((tasks[index], posterior) for index, posterior in found.items()):
        is_encoded = posterior.task.latent.is_encoded[:, 0]
        assert is_encoded.sum() == len(is_encoded) // 2
        (mean, covariance), observed = prior(task.context.at(is_encoded)), task.context.at(~is_encoded)
        design, at_targets = (np.asarray(features(one.x), float) for one in (observed, task.target))
        spread = design @ covariance @ design.T + NOISE**2 * np.eye(len(design))
        gain = covariance @ design.T @ np.linalg.inv(spread)
        exact_mean = at_targets @ (mean + gain @ (observed.y[:, 0] - design @ mean))
        exact_sd = np.sqrt(np.diag(at_targets @ (covariance - gain @ design @ covariance) @ at_targets.T))

        f = posterior.by_chain(posterior.mixture(TRAINED).location)
        assert not posterior.judged(f)[1]
        if method.backend.exact and "adjusted" not in settings:
            assert_mean(f, exact_mean)
            assert_mean((f - exact_mean) ** 2, exact_sd**2)
        np.testing.assert_array_less(np.abs(f.mean(axis=(0, 1)) - exact_mean), 0.15 * exact_sd)
        np.testing.assert_allclose(f.std(axis=(0, 1)), exact_sd, rtol=0.12)


def test_one_compilation_serves_every_task(monkeypatch):
    traced, original = [], Latent.__call__
    monkeypatch.setattr(Latent, "__call__", lambda self: (traced.append(1), original(self))[1])
    counts = []
    for rate, sizes in ((0.04, [9]), (0.06, range(2, 16))):
        tasks = [Task((points(size, size),), points(3, 1), Seed(size)) for size in sizes]
        list(infer_latents(TRAINED, tasks, Method.parse("svi", {"learning_rate": rate}).for_a_latent(), 0.5))
        counts.append(len(traced) - sum(counts))
    assert 0 < counts[1] <= counts[0]
