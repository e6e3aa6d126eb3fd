import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.stats import norm

from ppl_models.diagnostics.distances import (
    CHAIN_COARSENESS,
    IDENTICAL,
    PROBABILITY_RESOLUTION,
    Distances,
    Moments,
    RegionReference,
    distances,
    hellinger,
    interval_ratio,
    noise_floor,
    worst_verdict,
)

UNIT = Moments(np.zeros(50), np.ones(50))


def test_known_distances():
    assert distances(UNIT, Moments(UNIT.mean + 0.3, UNIT.sd / 4)) == pytest.approx((4, 0.25, 0.3))
    assert distances(UNIT, Moments(UNIT.mean, 0 * UNIT.sd)).overconfidence == np.inf


@given(st.integers(0, 2**32 - 1), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_distances_have_no_units(seed, scale, shift):
    rng = np.random.default_rng(seed)
    pair = [Moments(rng.normal(size=20), rng.lognormal(size=20)) for _ in range(2)]
    converted = [Moments(scale * (mean + shift), scale * sd) for mean, sd in pair]
    assert distances(*converted) == pytest.approx(distances(*pair), rel=1e-6)
    assert hellinger(*converted) == pytest.approx(hellinger(*pair[::-1]), rel=1e-6)


def test_the_noise_floor_is_the_monte_carlo_error_of_two_halves():
    floor = noise_floor(np.random.default_rng(0).normal(size=(4, 500, 2000)), mixed=True)
    assert floor.mean_error == pytest.approx(1.96 * np.sqrt(2 / 1000), rel=0.08)
    assert floor.overconfidence - 1 == pytest.approx(1.645 * np.sqrt(1 / 1000), rel=0.15)


@pytest.mark.parametrize(
    ("measured", "converged", "levelled", "sound", "verdict"),
    [
        ((1.3, 2, 2), True, True, True, "overconfident"),
        ((1.2, 2, 0.6), True, True, True, "biased"),
        ((1.2, 1.3, 0.4), True, True, True, "underconfident"),
        ((1.2, 1.2, 0.4), True, True, True, "faithful"),
        ((1.2, 1.2, 0.4), True, True, False, "unknown"),
        ((9, 1, 0), False, True, True, "overconfident"),
        ((9, 1, 0), False, False, True, "unknown"),
        ((1, 9, 9), False, True, True, "unknown"),
        ((1, 1, 0), False, True, True, "unknown"),
    ],
)
def test_verdicts(measured, converged, levelled, sound, verdict):
    reference = RegionReference(UNIT, IDENTICAL, converged, levelled)
    assert reference.verdict(Distances(*measured), run_is_sound=sound) == verdict


def test_limits_rise_to_the_noise_floor():
    reference = RegionReference(UNIT, Distances(1.5, 1.5, 0.8), converged=True, levelled=True)
    assert reference.verdict(Distances(1.4, 1.4, 0.7), run_is_sound=True) == "faithful"


def test_a_run_gets_the_worst_verdict_of_its_regions():
    assert worst_verdict(["faithful", "unknown"]) == "unknown"
    assert worst_verdict(["underconfident", "biased", "unknown"]) == "biased"


@pytest.mark.parametrize("chance", [0.002, 0.005, 0.01, 0.02])
def test_chains_are_seldom_convicted_for_how_often_they_drew_a_rare_class(chance):
    convicted = []
    for first, second in np.random.default_rng(0).random((300, 2, 4, 225, 1)) < chance:
        floor = noise_floor(first, mixed=True, resolution=PROBABILITY_RESOLUTION)
        reference = RegionReference(Moments.pooled(first), floor, True, True)
        apart = distances(
            reference.moments, Moments.pooled(second), CHAIN_COARSENESS * PROBABILITY_RESOLUTION
        )
        convicted.append(reference.verdict(apart, run_is_sound=True) != "faithful")
    assert np.mean(convicted) < 0.08


def test_the_distance_is_hellingers():
    overlap = quad(lambda v: np.sqrt(norm.pdf(v) * norm.pdf(v, 0.7, 0.4)), -10, 10)[0]
    assert hellinger(UNIT, Moments(UNIT.mean + 0.7, UNIT.sd * 0.4)) == pytest.approx(np.sqrt(1 - overlap))
    assert (hellinger(UNIT, UNIT), hellinger(UNIT, Moments(UNIT.mean, 0 * UNIT.sd))) == (0, 1)


def test_the_interval_ratio_is_the_larger_change_and_skips_points_without_an_interval():
    exact = np.r_[np.ones(40), 0]
    assert interval_ratio(exact, np.r_[[0.5] * 20, [1.5] * 21]) == 0.5
    assert interval_ratio(exact, np.r_[[0.9] * 20, [1.5] * 21]) == 1.5
