import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from ppl_models.data.grids.dimensions import labels
from ppl_models.data.grids.times import Interval, phases, spanned_cycles


def times(freq, periods, calendar="standard", start="2023-11-01"):
    dates = xr.date_range(start, periods=periods, freq=freq, calendar=calendar)
    return labels(dates.to_numpy())


def keys(texts):
    return [(("time", text),) for text in texts]


@given(
    st.sampled_from(["h", "6h", "D", "7D", "MS", "ME", "QS", "YS"]),
    st.sampled_from(["standard", "noleap", "360_day"]),
    st.integers(1, 14),
)
def test_an_earlier_frame_is_found_across_gaps_leap_days_and_months(freq, calendar, lag):
    every = times(freq, 130, calendar)
    interval = Interval.between(every[:40] + every[55:], calendar)
    assert interval.earlier(keys(every[lag:]), lag, every) == keys(every[:-lag])


def test_frames_may_be_numbered():
    assert Interval.between(["0.1", "0.2", "0.3", "0.6"], None).after("0.6", 1) == "0.7"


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
