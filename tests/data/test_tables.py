"""A file as people save it gives the same arrays as a clean one, or a message."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import mixed_table

from ppl_models import DataWarning, InputError
from ppl_models.data import reading, tables
from ppl_models.data.encoding import labelled_rows, learn_encoding
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables import as_frame, in_blocks
from ppl_models.data.writing import write_table

TABLE = mixed_table(20)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


def arrays(source, **settings):
    frame = as_frame(source, DataSettings(**settings), list(TABLE))
    frame = labelled_rows(frame, ["response"])
    return np.column_stack(
        learn_encoding(frame, ["response"], None, DataSettings(**settings)).encode_rows(frame)
    )


SAVED = {
    "clean": (CLEAN.encode(), {}),
    "byte-order mark and CRLF": (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "padded cells": (CLEAN.replace(",", " , ").encode(), {}),
    "blank lines and empty rows": (f"\n{CLEAN}\n,,,\n\n".encode(), {}),
    "trailing commas": (CLEAN.replace("\n", ",\n").encode(), {}),
    "everything quoted": (TABLE.to_csv(index=False, quoting=1).encode(), {}),
    "NA for missing": (TABLE.to_csv(index=False, na_rep="NA").encode(), {}),
    "semicolons": (
        TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
        {"separator": ";", "decimal": ","},
    ),
    "? for missing": (TABLE.to_csv(index=False, na_rep="?").encode(), {}),
    "other letter cases": (CLEAN.upper().encode(), {}),
    "a comma after each row alone": (CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1).encode(), {}),
    "a word for missing": (TABLE.to_csv(index=False, na_rep="lost").encode(), {"na_values": ["lost"]}),
    "tabs": (TABLE.to_csv(index=False, sep="\t").encode(), {"separator": "tab"}),
    "a title among empty cells": (f"Trial 3,,,\n,,,\n{CLEAN}".encode(), {"skip_rows": 2}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "a title": (f"Trial 3\n{CLEAN}".encode(), {"skip_rows": 1}),
}


@pytest.mark.parametrize("name", list(SAVED))
def test_a_saved_file_matches_the_frame(name, tmp_path):
    content, settings = SAVED[name]
    (path := tmp_path / "rows.csv").write_bytes(content)
    np.testing.assert_array_equal(arrays(path, **settings), arrays(TABLE))
    if settings:
        with pytest.raises(InputError, match=f"data.{next(iter(settings))}"):
            arrays(path)


def test_an_index_column_is_left_out(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv")
    with pytest.warns(DataWarning, match="row labels"):
        np.testing.assert_array_equal(arrays(tmp_path / "rows.csv"), arrays(TABLE))


def test_several_files_and_xarray_match_the_frame(tmp_path):
    TABLE[:7].to_csv(tmp_path / "a.csv", index=False)
    TABLE[7:].iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    np.testing.assert_array_equal(arrays([tmp_path / "a.csv", tmp_path / "b.csv"]), arrays(TABLE))
    dataset = xr.Dataset({name: ("row", column.to_numpy()) for name, column in TABLE.items()})
    np.testing.assert_array_equal(arrays(dataset), arrays(TABLE))


@pytest.mark.parametrize(
    "source", [[[1, 2], [3]], {"a": [1, 2], "b": [3]}, {"a": [1, 2], "b": [1]}, None], ids=str
)
def test_what_is_not_a_table_is_refused(source):
    with pytest.raises(InputError, match="The data should be"):
        as_frame(source, DataSettings())


@given(st.lists(st.text(alphabet='=+-@a1," \n', min_size=1), min_size=1, max_size=5))
def test_written_text_is_never_a_formula(cells):
    write_table([pd.DataFrame({"=name": cells, "number": -1.5})], file := io.StringIO(), DataSettings())
    written = pd.read_csv(io.StringIO(file.getvalue()), dtype=str, na_filter=False)
    assert list(written.columns) == ["'=name", "number"]
    assert (written["number"] == "-1.5").all()
    for before, after in zip(cells, written.iloc[:, 0], strict=True):
        assert after in (before, f"'{before}")
        assert not after.lstrip().startswith(("=", "@", "+a", "-a", "+=", "-="))


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n,\n\n3,4\n,\n", "a\n1\n\n3\n\n", 'a\n1\n""\n3\n', "\na\n1\n\n3\n"]
)
def test_an_empty_row_among_others_keeps_its_place(text, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text)
    assert as_frame(path, DataSettings())["a"].tolist() == ["1", "", "3"]


def test_a_short_row_is_refused(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,b,c\n1,2,\n4,6\n")
    with pytest.raises(InputError, match=r"Line 3 .* has 2 cell"):
        as_frame(path, DataSettings())


def test_a_broken_archive_is_refused(tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv.gz", index=False)
    np.testing.assert_array_equal(arrays(path), arrays(TABLE))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="Cannot unpack"):
        arrays(path)


WRITERS = {
    "rows.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "rows.TSV.gz": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "rows.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "rows.parquet": lambda path: TABLE.set_axis(TABLE.index[::-1] ** 2).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_matches_the_frame_whole_or_in_blocks(name, tmp_path, monkeypatch):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(arrays(path), arrays(TABLE))
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 30)
    blocks = list(in_blocks(path, DataSettings(), []))
    assert len(blocks) > 2
    pd.testing.assert_frame_equal(pd.concat(blocks), as_frame(path, DataSettings()))
    np.testing.assert_array_equal(arrays(path), arrays(TABLE))


@pytest.mark.parametrize("name", ["rows.xlsx", "rows.parquet", "rows.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, tmp_path):
    (path := tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=name):
        arrays(path)


@pytest.mark.parametrize("marks", [-999, [-999.0], "-999,lost"])
def test_a_code_for_missing_matches_however_it_is_spelled(marks, tmp_path):
    (coded := TABLE.fillna(-999)).to_csv(path := tmp_path / "rows.csv", index=False)
    for source in (path, coded):
        np.testing.assert_array_equal(arrays(source, na_values=marks), arrays(TABLE))


def test_a_fault_is_named_by_its_line_in_the_file(tmp_path):
    lines = CLEAN.splitlines()
    lines[5] = "tbd" + lines[5][lines[5].index(",") :]
    (path := tmp_path / "rows.csv").write_text("\n".join(["title", "", *lines[:3], "", *lines[3:]]))
    with pytest.raises(InputError, match="line 9 has 'tbd'"):
        arrays(path, skip_rows=1)


def test_a_missing_header_is_noticed(tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False, header=False)
    with pytest.raises(InputError, match="Add a header row"):
        arrays(path)


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_COLUMNS", "MOST_CELLS"])
def test_a_table_past_a_limit_is_refused_before_its_end(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, limit, 3)
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 30)
    (path := tmp_path / "rows.csv").write_text(f"{CLEAN}a,short row\n")
    with pytest.raises(InputError, match="limit"):
        arrays(path)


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


def test_numbers_that_are_mostly_one_word_get_a_warning():
    frame = pd.DataFrame({"level": ["ND"] * 6 + ["1", "2", "5"], "y": np.arange(9.0)})
    with pytest.warns(DataWarning, match="numbers but for 'ND'"):
        learn_encoding(frame, ["y"], None, DataSettings())


def test_columns_may_be_divided_by_spaces(tmp_path):
    (path := tmp_path / "rows.txt").write_text("x   y\n1   2\n30  4\n")
    with pytest.raises(InputError, match="separator=space"):
        labelled_rows(as_frame(path, DataSettings()), ["y"])
    assert as_frame(path, DataSettings(separator="space")).to_dict("list") == {
        "x": ["1", "30"],
        "y": ["2", "4"],
    }


def test_a_calendar_of_360_days_is_counted_in_days():
    days = xr.date_range("1970-02-29", periods=3, calendar="360_day", use_cftime=True)
    frame = as_frame(xr.Dataset({"y": ("time", [1.0, 2, 3])}, {"time": days}), DataSettings(), ["y"])
    assert frame.time.tolist() == [58, 59, 60]
