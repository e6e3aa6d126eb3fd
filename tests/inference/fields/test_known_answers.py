"""Bodies with closed forms, in which every cell is one standard normal plus noise."""

import jax.numpy as jnp
import numpy as np
import pytest
from field_support import plan_of, random_canvas
from scipy.stats import multivariate_normal

from ppl_models.inference.fields.estimators import estimate
from ppl_models.inference.fields.prediction import chained_log_density, draw
from ppl_models.inference.fields.tiling import TrainedField
from ppl_models.nn.grids.heads import GaussianHead
from ppl_models.nn.grids.process import Encoded, FieldBody, FieldProcess

pytestmark = pytest.mark.compile_bound

NOISE = 0.7


def level(frames, where):
    precision = 1 + where.sum(axis=(1, 2)) / NOISE**2
    return frames.values(where).sum(axis=(1, 2)) / NOISE**2 / precision, precision**-0.5


def raw(mean, sd, frames):
    parts = (
        own[..., None, None, :] + 0 * frames.x[..., :1] for own in (mean, jnp.log(jnp.expm1(sd)) + 0 * mean)
    )
    return jnp.stack(list(parts), axis=-1)


class Latent(FieldBody):
    def encode(self, frames, head):
        return Encoded(None, *level(frames, frames.seen))

    def decode(self, encoded, latent, frames, head):
        return raw(latent, NOISE, frames)


class Conditional(FieldBody):
    def encode(self, frames, head):
        return Encoded(level(frames, frames.seen))

    def decode(self, encoded, latent, frames, head):
        return raw(encoded.memory[0], jnp.hypot(encoded.memory[1], NOISE), frames)


def trained(name, body):
    return TrainedField(plan_of(name), FieldProcess(body, GaussianHead(0.0, False), False))


def exact(canvas):
    means, sds = level(canvas.frames, canvas.frames.seen)
    wanted = [y[own] for y, own in zip(canvas.frames.y, canvas.frames.wanted, strict=True)]
    return [
        multivariate_normal.logpdf(y - mean, cov=NOISE**2 * np.eye(len(y)) + sd**2)
        for y, mean, sd in zip(wanted, np.asarray(means), np.asarray(sds), strict=True)
    ]


@pytest.mark.parametrize(("estimator", "particles"), [("ml", 4096), ("importance", 4), ("annealed", 16)])
def test_each_estimator_finds_the_joint_likelihood(estimator, particles):
    canvas = random_canvas((4, 4), frames=4)
    result = estimate(trained("convlnp", Latent()), canvas, estimator, particles, 20)
    np.testing.assert_array_less(
        np.abs(result.log_likelihood - exact(canvas)), 4 * result.standard_error + 1e-3
    )


def test_small_blocks_give_the_joint_likelihood():
    canvas = random_canvas((2, 2), frames=4)
    np.testing.assert_allclose(
        chained_log_density(trained("convcnp", Conditional()), canvas, 400), exact(canvas), rtol=1e-4
    )


@pytest.mark.parametrize(("name", "body"), [("convcnp", Conditional()), ("convlnp", Latent())])
def test_draws_have_the_joint_covariance(name, body):
    draws = draw(trained(name, body), random_canvas((4, 4), frames=1024, share=0), 48, smooth=False).reshape(
        1024, -1
    )
    assert draws.mean(axis=1).var() == pytest.approx(1 + NOISE**2 / 16, rel=0.15)
    assert draws.var(axis=1, ddof=1).mean() == pytest.approx(NOISE**2, rel=0.1)
