"""Tables from xarray and pandas, whose indexes, calendars and attributes carry meaning."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import mixed_table

from ppl_models import DataWarning, InputError
from ppl_models.data.io.dataframes import as_frame
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import learn_encoding

TABLE = mixed_table(20)


def test_bounds_and_other_dimensions_of_a_netcdf_file_do_not_repeat_its_rows(tmp_path):
    dataset = xr.Dataset(
        {"x": ("day", [1.0, 2, 3]), "y": ("day", [4.0, 5, 9.969209968386869e36])}, {"day": [0, 1, 2]}
    )
    dataset["day_bounds"], dataset["profile"] = (
        (("day", "end"), np.ones((3, 2))),
        (("day", "z"), np.ones((3, 4))),
    )
    dataset.day.attrs["bounds"] = "day_bounds"
    dataset.to_netcdf(tmp_path / "rows.nc", encoding={"y": {"_FillValue": None}})
    with pytest.warns(DataWarning, match="Left out 'profile'"):
        frame = as_frame(tmp_path / "rows.nc", DataSettings(), ["y"])
    np.testing.assert_array_equal(frame[["day", "x", "y"]], [[0, 1, 4], [1, 2, 5], [2, 3, np.nan]])


def test_a_dataset_that_was_not_decoded_gives_the_values_of_one_that_was():
    raw = xr.Dataset({"y": ("day", np.int16([2, -1, 6]), {"_FillValue": -1, "scale_factor": 0.5})})
    np.testing.assert_array_equal(as_frame(raw, DataSettings(), ["y"]).y, [1, np.nan, 3])


def test_durations_are_numbers():
    frame = pd.DataFrame({"wait": pd.to_timedelta(np.arange(6) * 12, "h"), "y": np.arange(6.0)})
    encoding = learn_encoding(frame, ["y"], None, DataSettings(standardize=False))
    np.testing.assert_array_equal(encoding.encode_inputs(frame)[:, 0], np.arange(6) / 2)


def test_an_index_is_an_input_only_if_it_is_named():
    indexed = TABLE.set_index("site")
    np.testing.assert_array_equal(as_frame(indexed, DataSettings(), ["site"]).site, TABLE.site)
    with pytest.warns(DataWarning, match="Left out the index 'site'"):
        learn_encoding(as_frame(indexed, DataSettings()), ["response"], None, DataSettings())


def test_a_calendar_of_360_days_is_counted_in_its_days_and_kept_apart_from_others():
    def rows(calendar):
        days = xr.date_range("1970-02-28", periods=5, calendar=calendar, use_cftime=True)
        return as_frame(xr.Dataset({"y": ("time", np.arange(5.0))}, {"time": days}), DataSettings(), ["y"])

    modelled, usual = (
        learn_encoding(rows(name), ["y"], None, DataSettings(standardize=False))
        for name in ("360_day", "noleap")
    )
    assert modelled.encode_inputs(rows("360_day"))[:, 0].tolist() == [57, 58, 59, 60, 61]
    assert usual.dates == {"time": "dates of the noleap calendar"}
    for encoding, other in ((modelled, "all_leap"), (usual, "360_day")):
        with pytest.raises(InputError, match=f"{other} calendar"):
            encoding.encode_inputs(rows(other))
