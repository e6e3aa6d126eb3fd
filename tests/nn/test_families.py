from itertools import pairwise

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.test_util import check_grads
from scipy import integrate, stats

from ppl_models import Dropout, MeanField
from ppl_models.nn.families import rectified

SEEDS = st.integers(0, 2**31)
KEY = jax.random.key(0)


def layers(rng, sizes, shift=0.0):
    spread = rng.uniform(0.3, 1.5)
    return [
        (rng.normal(shift, spread, (out, into)), rng.normal(shift, spread, out))
        for into, out in pairwise(sizes)
    ]


@jax.jit
def moments(family, x):
    return tuple(moment[:, 0] for moment in family.moments(x, KEY, 20_000))


def forward(drawn, x, activation=lambda units: np.maximum(units, 0)):
    """Each weight and bias has a first axis of draws."""
    units = x.T
    for index, (weight, bias) in enumerate(drawn):
        units = weight @ (activation(units) if index else units) + bias[..., None]
    return units[:, 0]


def assert_moments(found, f):
    errors = np.array([f.std(axis=0), ((f - f.mean(axis=0)) ** 2).std(axis=0)]) * (2 / len(f)) ** 0.5
    np.testing.assert_array_less(np.abs(np.subtract(found, [f.mean(axis=0), f.var(axis=0)])), 4 * errors)


@pytest.mark.parametrize(("mean", "sd"), [(0.3, 1.0), (-2.0, 0.7), (4.0, 1.0), (30.0, 1e-4), (-30.0, 1e-4)])
def test_the_moments_of_a_rectified_gaussian_hold_in_single_precision(mean, sd):
    def expected(function):
        return integrate.quad(lambda z: function(max(mean + sd * z, 0)) * stats.norm.pdf(z), -9, 9)[0]

    first, variance = rectified(*np.float32([mean, sd**2]))
    assert first == pytest.approx(centre := expected(lambda value: value), rel=1e-3)
    assert variance == pytest.approx(
        expected(lambda value: (value - centre) ** 2), rel=1e-3, abs=1e-6 * sd**2
    )


def test_their_derivatives_are_right(float64):
    check_grads(rectified, (np.linspace(-3, 3, 8), np.linspace(0.5, 2, 8)), order=1)


@pytest.mark.parametrize(
    ("sizes", "activation"), [([2, 3, 1], "relu"), ([2, 3, 3, 1], "relu"), ([2, 3, 1], "tanh")]
)
def test_mean_field_moments_are_those_of_drawn_networks(sizes, activation):
    rng, x = np.random.default_rng(0), np.array([[0.0, 0.0], [1.0, -0.5]])
    means, log_sds = layers(rng, sizes), layers(rng, sizes, -1)
    drawn = jax.tree.map(
        lambda mean, log: rng.normal(mean, np.exp(log), (20_000, *mean.shape)), means, log_sds
    )
    f = forward(drawn, x, np.tanh) if activation == "tanh" else forward(drawn, x)
    assert_moments(moments(MeanField(means, log_sds, activation), x), f)


@pytest.mark.parametrize("rates", [(0, 0.3), (0.2, 0.3, 0.4)])
def test_dropout_moments_are_those_of_drawn_networks(rates):
    rng, x = np.random.default_rng(1), np.array([[0.4, 0.2], [1.0, -0.5]])
    weights = layers(rng, [2, *[6] * (len(rates) - 1), 1])
    drawn = [
        (w * (rng.random((20_000, 1, w.shape[1])) >= rate), b)
        for (w, b), rate in zip(weights, rates, strict=True)
    ]
    assert_moments(moments(Dropout(weights, rates), x), forward(drawn, x))


def test_moments_without_a_closed_form_ask_for_a_key():
    with pytest.raises(ValueError, match="key"):
        Dropout(layers(np.random.default_rng(0), [1, 2, 1]), (0.1, 0.1)).moments(np.ones((1, 1)))


def test_the_divergence_is_that_of_each_gaussian():
    family = MeanField([(np.array([[1.0]]), np.array([0.0]))], [(np.log([[0.5]]), np.log([2.0]))])
    assert family.divergence([(3.0, 2.0)]) == pytest.approx(np.log(3 / 0.5) + (0.25 + 1) / 18 - 0.5, rel=1e-5)


@given(SEEDS, st.floats(1, 4), st.booleans())
def test_theorem_1_bounds_a_mean_field_between_two_points(seed, far, through_origin):
    rng = np.random.default_rng(seed)
    family, (p, q) = MeanField(layers(rng, [3, 4, 1]), layers(rng, [3, 4, 1], -1)), rng.normal(0, 2, (2, 3))
    steps = np.r_[1, -far, np.linspace(-1, 1, 21)][:, None]
    variance = moments(family, steps * p if through_origin else steps * p * [1, 0, 0] + q * [0, 1, 1])[1]
    assert variance[2:].max() <= 1.0001 * variance[:2].sum()


@given(SEEDS, st.sampled_from([0.05, 0.5]))
def test_theorem_2_makes_the_variance_of_dropout_convex(seed, rate):
    rng = np.random.default_rng(seed)
    x = np.linspace(*rng.normal(0, 2, (2, 3)), 21)
    variance = np.asarray(moments(Dropout(layers(rng, [3, 8, 1]), (0, rate)), x)[1])
    assert np.diff(variance, 2).min() >= -1e-5 * variance.max()


@given(SEEDS)
def test_theorem_3_bounds_the_origin_when_inputs_are_dropped(seed):
    rng = np.random.default_rng(seed)
    corners = rng.normal(0, 2, (4, 2))
    x = np.vstack([[0, 0], corners - rng.dirichlet(np.ones(4)) @ corners])
    variance = moments(Dropout(layers(rng, [2, 5, 1]), (0.2, 0.2)), x)[1]
    assert variance[0] <= 1.02 * variance[1:].max()


@given(SEEDS)
def test_proposition_8_ties_the_mean_to_the_variance_at_any_depth(seed):
    rng = np.random.default_rng(seed)
    mean, variance = moments(Dropout(layers(rng, [1, 4, 4, 1]), (0.3,) * 3), rng.normal(0, 3, (2, 1)))
    assert np.ptp(mean) <= 2 * np.sqrt(variance.max() * 2 / 0.3) + 1e-5
