import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from ppl_models.data.series.baseline import Baseline
from ppl_models.data.series.seasons import CALENDAR
from ppl_models.data.series.wander import Wander

DAYS = np.arange(1500.0)


def weather(seed, count=1500, memory=0.7):
    return lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=count))


def wave(x, period, phase=0.0):
    return np.sin(2 * np.pi * x / period + phase)


@given(st.integers(0, 1000))
def test_the_banded_solution_is_the_dense_one(seed):
    rng = np.random.default_rng(seed)
    x, columns = np.sort(rng.uniform(0, 10, 12)).round(1), rng.normal(size=(12, 2))
    wander = Wander(
        noise=rng.uniform(0.1, 1), variances=rng.uniform(0.1, 3, 2), lengths=rng.uniform(0.1, 30, 2)
    )
    distance = np.abs(x[:, None] - x)
    covariance = sum(wander.variances) - wander.variogram(distance) / 2 + wander.noise * np.eye(12)
    solved, log_determinant = wander.solve(x, columns)
    np.testing.assert_allclose(solved, np.linalg.solve(covariance, columns), atol=1e-4)
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1], abs=1e-4)


def test_daily_weekly_and_yearly_cycles_are_found_and_carried_on():
    x = np.arange(3 * 365 * 6) / 6

    def cycles(x):
        return 5 * wave(x, 365.25) + 1.5 * (x % 7 >= 5) + 2 * wave(x, 1, 1) + wave(x, 0.5) + 0.002 * x

    baseline = Baseline.learn([(x, y := cycles(x) + weather(0, len(x)))], CALENDAR, None)
    assert sorted(baseline.periods) == list(CALENDAR)
    later = x[-1] + x[1:2000]
    assert np.std(baseline.given((x, y), later).baseline - cycles(later)) < 0.35


def test_a_period_of_no_calendar_is_measured_from_uneven_points():
    x = np.sort(np.random.default_rng(0).uniform(0, 400, 900))
    baseline = Baseline.learn([(x, wave(x, 23.7) + 0.5 * weather(0, 900))], (), None)
    assert baseline.periods == pytest.approx((23.7,), abs=0.05)


@pytest.mark.parametrize("kind", ["noise", "walk", "smooth"])
def test_no_cycle_is_found_where_there_is_none(kind):
    def series(seed):
        noise = weather(seed, memory=0)
        smooth = np.convolve(weather(seed, 1560, 0), np.hanning(61), "valid")
        return {"noise": noise, "walk": noise.cumsum(), "smooth": smooth + 0.1 * noise}[kind]

    assert not any(Baseline.learn([(DAYS, series(seed))], CALENDAR, None).periods for seed in range(4))


def test_each_series_has_its_own_phase_and_a_short_one_is_unsure_of_it():
    series = [(DAYS, 4 * wave(DAYS, 365.25, phase) + weather(phase)) for phase in range(8)]
    baseline, new = Baseline.learn(series, CALENDAR, None), 4 * wave(DAYS, 365.25, 2.5) + weather(9)
    long, short = (baseline.given((DAYS[:count], new[:count]), DAYS[1000:]) for count in (1000, 20))
    assert np.std(long.seasons - 4 * wave(DAYS[1000:], 365.25, 2.5)) < 0.4
    assert short.variance.mean() > 20 * long.variance.mean()


def test_a_random_walk_is_known_for_one():
    steps = [Baseline.learn([(DAYS, weather(seed, memory=0).cumsum())], (), ()).wander for seed in range(6)]
    assert np.mean([wander.variogram(300.0) for wander in steps]) == pytest.approx(300, rel=0.35)
    assert Baseline.learn([(DAYS, weather(0, memory=0))], (), ()).wander.variogram(300.0) < 0.3


def test_a_series_unlike_the_one_in_training_gets_its_own_phase_and_trend():
    baseline = Baseline.learn([(DAYS, 5 * wave(DAYS, 7) + 0.02 * DAYS + weather(0))], CALENDAR, None)
    other = -5 * wave(DAYS, 7) - 0.02 * DAYS
    found = baseline.given((DAYS[:300], (other + weather(1))[:300]), DAYS[300:400])
    assert np.std(found.baseline - other[300:400]) < 0.4


@pytest.mark.parametrize("kind", ["months", "pairs", "two stretches"])
def test_uneven_times_give_the_one_period_with_all_its_harmonics(kind):
    months = pd.date_range("2000-01-01", periods=180, freq="MS")
    x, period = {
        "months": ((months - months[0]).days.to_numpy(float), 365.25),
        "pairs": (np.sort(np.r_[DAYS[:400], DAYS[:400] + 0.001, 0.002]), 20),
        "two stretches": (np.r_[DAYS[:400], DAYS[:400] + 4400], 20),
    }[kind]
    cycle = 2 * wave(x, period) + (kind == "months") * (-1.0) ** np.arange(len(x))
    baseline = Baseline.learn([(x, y := cycle + 0.3 * weather(0, len(x), 0))], CALENDAR, None)
    assert baseline.periods == pytest.approx((period,), rel=1e-3)
    assert np.std(baseline.given((x, y), x).seasons - cycle) < 0.15
