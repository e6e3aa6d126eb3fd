import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, sine_table

import ppl_models as ppl
from ppl_models import InputError
from ppl_models.data.columns.dates import as_days, holds_dates, time_scale

SPELLINGS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y"),
    *("%m/%d/%Y %I:%M %p", "%d %b %Y", "%d-%b-%Y", "%B %d, %Y", "%a, %d %B %Y"),
]


@given(
    st.lists(st.dates(datetime.date(1900, 1, 1), datetime.date(2100, 1, 1)), max_size=6),
    st.sampled_from(SPELLINGS),
)
def test_every_common_spelling_gives_the_same_days(dates, spelling):
    dates = [*dates, datetime.date(2024, 1, 31)]
    column = pd.Series([*(date.strftime(spelling) for date in dates), "NA"], name="day")
    assert holds_dates(column, None)
    expected = [(date - datetime.date(1970, 1, 1)).days for date in dates]
    np.testing.assert_array_equal(as_days(column, None), [*expected, np.nan])


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/01/2024", "01/02/2024"], "day or the month first: data row 2"),
        (["13/01/2024", "01/13/2024"], "day or the month first"),
        (["31/01/24", "01/02/24"], "data.date_format"),
        (["2024-01-31", "soon"], "data row 2 has 'soon'"),
        (["2024-01-31", "2024-13-01"], "data row 2"),
    ],
)
def test_dates_in_doubt_are_refused(cells, cause):
    column = pd.Series(cells, name="day")
    assert holds_dates(column, None)
    with pytest.raises(InputError, match=cause):
        as_days(column, None)


def test_a_stated_format_settles_the_doubt():
    assert as_days(pd.Series(["01/02/70"]), "%d/%m/%y") == 31


@pytest.mark.parametrize(
    "cells",
    [["Site 1", "marker 12"], ["1.2.3", "1.2.4"], ["2020", "2021"], ["May"], [20010115, 20010199, 20020101]],
)
def test_labels_and_numbers_are_not_dates(cells):
    assert not holds_dates(pd.Series(cells), None)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_runs_on_dates_can_be_compared_across_encodings():
    rows = sine_table(20).assign(x=pd.date_range("2024-01-01", periods=20))
    first, second = (
        ppl.fit(data, "y", inputs=["x"], model=QUICK, inference="nngp")
        for data in (rows, rows.assign(spare=1))
    )
    assert ppl.compare(first, second).runs[0].verdict == "faithful"


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["Jan-19", "Dec-98"], ["2019-01-01", "1998-12-01"]),
        (
            ["Jan19", "Dec/98", "Feb2019", "13/Jan/2024", "Q2-19"],
            ["2019-01-01", "1998-12-01", "2019-02-01", "2024-01-13", "2019-04-01"],
        ),
        ([2024011512, 2024011600, 2024011606], ["2024-01-15 12:00", "2024-01-16 00:00", "2024-01-16 06:00"]),
        (["15-Jan-19", "1-Feb-19"], ["2019-01-15", "2019-02-01"]),
        (["2019Q1", "2019-q3", "Q4 2020"], ["2019-01-01", "2019-07-01", "2020-10-01"]),
        (["2019-W01", "2019M02", "03/2019"], ["2018-12-31", "2019-02-01", "2019-03-01"]),
        (["20010115", "20010201", "20020101"], ["2001-01-15", "2001-02-01", "2002-01-01"]),
        ([20010115.0, 20010201.0, 20020101.0], ["2001-01-15", "2001-02-01", "2002-01-01"]),
        ([201910, 201911, 201912, 202001], ["2019-10-01", "2019-11-01", "2019-12-01", "2020-01-01"]),
        (["18.00.00", "06.00.00"], ["1970-01-01 18:00", "1970-01-01 06:00"]),
        (["6:00 PM", "12:00 AM"], ["1970-01-01 18:00", "1970-01-01 00:00"]),
    ],
)
def test_periods_packed_dates_and_times_of_day(cells, days):
    column = pd.Series(cells, name="day")
    assert holds_dates(column, None)
    expected = (pd.to_datetime(days) - pd.Timestamp(0)) / pd.Timedelta(days=1)
    np.testing.assert_allclose(as_days(column, None), expected)


def test_days_of_the_month_are_not_taken_for_years():
    with pytest.raises(InputError, match="year in doubt"):
        as_days(pd.Series(pd.date_range("2024-01-20", periods=30).strftime("%b-%d"), name="day"), None)


def test_times_with_and_without_a_zone_do_not_mix():
    naive = pd.Series(pd.date_range("2024-01-01", periods=3), name="day")
    zoned = naive.dt.tz_localize("Asia/Tokyo")
    np.testing.assert_array_equal(
        as_days(zoned.astype(str), None, time_scale(zoned)), as_days(naive, None) - 9 / 24
    )
    for new, trained in ((naive, zoned), (naive.astype(str), zoned.astype(str)), (zoned, naive)):
        with pytest.raises(InputError, match="time zone"):
            as_days(new, None, time_scale(trained))
    with pytest.raises(InputError, match="without one"):
        as_days(pd.Series([str(zoned[0]), str(naive[0])], name="day"), None)
