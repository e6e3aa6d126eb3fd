"""Bodies with closed forms, in which every cell is one standard normal plus noise."""

import jax.numpy as jnp
import numpy as np
import pytest
from field_support import architecture_of, random_frames
from scipy.stats import multivariate_normal
from support import assert_mean, slow

from ppl_models.data.task import unstacked
from ppl_models.inference.latents import infer_latents
from ppl_models.inference.method import Method
from ppl_models.nn.grids.process import GriddedBody, GriddedProcess
from ppl_models.nn.heads import GaussianHead
from ppl_models.nn.neural_process import Encoded
from ppl_models.predictors.amortised.gridded import GriddedPredictor
from ppl_models.predictors.settings import ScoreSettings

pytestmark = pytest.mark.compile_bound

NOISE = 0.7


def level(context):
    precision = 1 + context.live.sum(axis=(1, 2)) / NOISE**2
    return context.cleaned().y.sum(axis=(1, 2)) / NOISE**2 / precision, precision**-0.5


def raw(mean, sd, frames):
    parts = (
        part[..., None, None, :] + 0 * frames.x[..., :1] for part in (mean, jnp.log(jnp.expm1(sd)) + 0 * mean)
    )
    return jnp.stack(list(parts), axis=-1)


class Latent(GriddedBody):
    def encode(self, task, head):
        return Encoded(None, *level(task.context))

    def decode(self, encoded, latent, frames, head):
        return raw(latent, NOISE, frames)


class Conditional(GriddedBody):
    def encode(self, task, head):
        return Encoded(level(task.context))

    def decode(self, encoded, latent, frames, head):
        return raw(encoded.memory[0], jnp.hypot(encoded.memory[1], NOISE), frames)


def trained(name, body, **settings):
    network = GriddedProcess(body, head=GaussianHead())
    return GriddedPredictor(
        architecture=architecture_of(name), network=network, settings=ScoreSettings(**settings)
    )


def exact(frames):
    means, sds = level(frames.context)
    targets = [y[live] for y, live in zip(frames.target.y, frames.target.live, strict=True)]
    return [
        multivariate_normal.logpdf(y - mean, cov=NOISE**2 * np.eye(len(y)) + sd**2)
        for y, mean, sd in zip(targets, np.asarray(means), np.asarray(sds), strict=True)
    ]


@pytest.mark.parametrize(("estimator", "particles"), [("ml", 4096), ("importance", 4), ("annealed", 16)])
def test_each_estimator_finds_the_joint_likelihood(estimator, particles):
    frames = random_frames((4, 4), frames=4)
    predictor = trained("convlnp", Latent(), estimator=estimator, particles=particles, temperatures=20)
    result = predictor.joint(unstacked(frames))
    np.testing.assert_array_less(np.abs(result.log_density - exact(frames)), 4 * result.standard_error + 1e-3)


def test_small_blocks_give_the_joint_likelihood():
    frames = random_frames((2, 2), frames=4)
    result = trained("convcnp", Conditional(), blocks=400).joint(unstacked(frames))
    np.testing.assert_allclose(result.log_density, exact(frames), rtol=1e-4)


@pytest.mark.parametrize(("name", "body"), [("convcnp", Conditional()), ("convlnp", Latent())])
def test_draws_have_the_joint_covariance(name, body):
    tasks = unstacked(random_frames((4, 4), frames=1024, share=0))
    draws = next(trained(name, body, blocks=48).draws(tasks, [0], smooth=False)).reshape(1024, -1)
    assert draws.mean(axis=1).var() == pytest.approx(1 + NOISE**2 / 16, rel=0.15)
    assert draws.var(axis=1, ddof=1).mean() == pytest.approx(NOISE**2, rel=0.1)


@pytest.mark.parametrize("name", ["svi", slow("nuts"), slow("importance")])
def test_a_backend_finds_each_frames_posterior_whatever_the_split(name):
    """This process is consistent, so its posterior is its answer to the whole context."""
    frames, predictor = random_frames((4, 4), frames=3, share=0.5), trained("convlnp", Latent())
    means, sds = level(frames.context)
    method = Method.parse(name, {"draws": 1000} if name == "nuts" else {"particles": 8}).for_a_latent()
    for index, posterior in infer_latents(predictor, unstacked(frames), method, 0.5):
        assert 0 < posterior.task.latent.is_encoded.sum() < posterior.task.context.live.sum()
        f = posterior.by_chain(posterior.mixture(predictor).location)
        assert not posterior.judged(f)[1]
        np.testing.assert_allclose(f.mean(axis=(0, 1)), means[index, 0], atol=0.15 * sds[index, 0])
        np.testing.assert_allclose(f.std(axis=(0, 1)), sds[index, 0], rtol=0.12)
        if name == "nuts":
            assert_mean(f, means[index, 0])
