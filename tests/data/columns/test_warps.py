"""A warp is a bijection whose slope is known, and whose predictions keep within its bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from ppl_models.data.columns.warps import UNBOUNDED, Warp, bending_warp, bounding_warp, bounds_of

SHARES = np.random.default_rng(0).beta(0.8, 2, 50)
BOUNDS = [(-UNBOUNDED, UNBOUNDED), (0.0, UNBOUNDED), (0.0, 1.0)]
WARPS = st.builds(
    lambda centre, width, bounds, softness: Warp(centre, 10**width, *bounds, 10**softness).of_target(SHARES),
    st.floats(-1, 2),
    st.floats(-2, 1),
    st.sampled_from(BOUNDS),
    st.floats(-2, 1),
)


@given(WARPS)
def test_a_warp_is_undone_by_its_inverse_even_beyond_its_bounds(warp):
    values = np.sort([*SHARES, -3, -1e-3, 0, 1, 1.5, 40])
    assert (np.diff(warp(values)) > 0).all()
    np.testing.assert_allclose(warp.inverse(warp(values)), values, atol=1e-9)
    np.testing.assert_allclose([warp(SHARES).mean(), warp(SHARES).std()], [0, 1], atol=1e-9)


@given(WARPS)
def test_the_slope_is_the_derivative(warp):
    values = np.array([*SHARES, -3, 40])
    np.testing.assert_allclose(
        (warp(values + 1e-7) - warp(values - 1e-7)) / 2e-7, warp.slope(values), rtol=1e-3
    )


@given(WARPS)
def test_predictions_keep_within_the_bounds_and_tails_grow_only_linearly(warp):
    far = warp.within_bounds(np.array([-1e4, -30, 30, 1e4, 2e4, 3e4]))
    assert warp.low <= far.min() <= far.max() <= warp.high
    assert far[-1] - far[-2] == pytest.approx(far[-2] - far[-3])


@given(WARPS, WARPS)
def test_stacked_warps_act_on_a_column_each(first, second):
    stacked, values = Warp.stacked([first, None, second]), np.tile(SHARES[:, None], 3)
    np.testing.assert_allclose(stacked(values).T, [first(SHARES), SHARES, second(SHARES)], atol=1e-9)
    np.testing.assert_allclose(stacked.within_bounds(stacked(values)), values, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (SHARES - 0.1, BOUNDS[0]),
        (SHARES + 20, BOUNDS[0]),  # Temperatures, say: zero is far off.
        (SHARES * 30, BOUNDS[1]),
        (SHARES / SHARES.max() * 0.99, BOUNDS[2]),
        (SHARES / SHARES.max() * 100, (0.0, 100.0)),
        (norm.ppf(np.arange(0.5, 200) / 200, 70, 10), BOUNDS[0]),  # Weights, say, which thin out near 100.
    ],
)
def test_a_bound_is_taken_only_where_the_values_come_near_it(values, bounds):
    assert bounds_of(values) == bounds


def test_log_normal_values_are_given_a_logarithm_and_normal_ones_left_straight():
    normal = np.random.default_rng(0).normal(size=500)
    for warp in (bending_warp(np.exp(2 * normal)), bounding_warp(np.exp(2 * normal), 0.0, UNBOUNDED)):
        assert np.corrcoef(warp(np.exp(2 * normal)), normal)[0, 1] > 0.99
    assert np.corrcoef(bending_warp(normal)(normal), normal)[0, 1] > 0.999
