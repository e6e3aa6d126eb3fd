import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, sine_table

import ppl_models as ppl
from ppl_models import InputError
from ppl_models.data.dates import as_days, holds_dates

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
    column = pd.Series([*(own.strftime(spelling) for own in dates), "NA"], name="day")
    assert holds_dates(column, None)
    expected = [(own - datetime.date(1970, 1, 1)).days for own in dates]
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


@pytest.mark.parametrize("cells", [["Site 1", "marker 12"], ["1.2.3", "1.2.4"], ["2020", "2021"], ["May"]])
def test_labels_and_numbers_are_not_dates(cells):
    assert not holds_dates(pd.Series(cells), None)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_runs_on_dates_can_be_compared_across_encodings():
    rows = sine_table(20).assign(x=pd.date_range("2024-01-01", periods=20))
    first, second = (
        ppl.fit(own, "y", inputs=["x"], model=QUICK, inference="nngp") for own in (rows, rows.assign(spare=1))
    )
    assert ppl.compare(first, second).runs[0].verdict == "faithful"
