import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from ppl_models.data.grids.dimensions import labels
from ppl_models.data.grids.times import Interval, Timeline, phases, spanned_cycles
from ppl_models.errors import InputError


def times(freq, periods, calendar="standard", start="2023-11-01"):
    dates = xr.date_range(start, periods=periods, freq=freq, calendar=calendar)
    return labels(dates.to_numpy())


def keys(texts):
    return [(("time", text),) for text in texts]


@given(
    st.sampled_from(["h", "6h", "D", "7D", "28D", "30D", "MS", "ME", "QS", "YS"]),
    st.sampled_from(["standard", "noleap", "360_day"]),
    st.integers(1, 14),
)
def test_frames_are_found_and_dated_across_gaps_leap_days_and_months(freq, calendar, lag):
    every = times(freq, 130, calendar)
    timeline = Timeline(every, calendar, Interval.between(every[:40] + every[55:], calendar))
    assert [timeline.earlier(time, lag) for time in every] == [None] * lag + every[:-lag]
    assert labels(timeline.later(lag))[:-lag] == every[lag:]


@pytest.mark.parametrize("values", [np.arange(60) * 0.1, np.float32(2000 + np.arange(60) / 12)])
def test_frames_may_be_numbered(values):
    timeline = Timeline(every := labels(values), None, Interval.between(every, None))
    assert [timeline.earlier(time, 2) for time in every[2:]] == every[:-2]


def test_the_middles_of_months_are_monthly_and_days_are_no_context_for_them():
    starts = np.arange("2001-01", "2004-02", dtype="datetime64[M]").astype("datetime64[s]")
    interval = Interval.between(every := labels(starts[:-1] + np.diff(starts) / 2), "standard")
    assert [Timeline(every, "standard", interval).earlier(time, 1) for time in every[1:]] == every[:-1]
    with pytest.raises(InputError, match="several times in one month"):
        Timeline(times("D", 4), "standard", interval)


def test_any_year_is_a_date_and_a_missing_one_is_passed_over():
    assert Interval.between(["12000-01-01T00:00:00", "12000-01-02T00:00:00", "NaT"], "noleap").size == 86_400


@pytest.mark.parametrize(
    ("freq", "periods", "cycles"),
    [
        ("D", 120, ()),
        ("D", 366, ("day of the year",)),
        ("MS", 24, ("day of the year",)),
        ("YS", 30, ()),
        ("h", 100, ("hour",)),
        ("12h", 800, ("day of the year", "hour")),
    ],
)
def test_a_cycle_is_an_input_if_the_frames_span_it(freq, periods, cycles):
    assert spanned_cycles(keys(times(freq, periods)), "standard") == cycles


def test_the_phases_come_round_and_are_unknown_without_a_date():
    found = phases(
        [*keys(["2023-07-02T12:00:00", "2024-01-01T06:00:00"]), ()], "standard", ("day of the year", "hour")
    )
    np.testing.assert_allclose(found, [[0, 0, -1, -1], [0, 1, 1, 0], [np.nan] * 4], atol=0.01)
