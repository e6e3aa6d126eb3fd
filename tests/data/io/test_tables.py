"""A file as people save it gives the same arrays as a clean one, or a message."""

import io
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from support import mixed_table, public_file, table_arrays

from ppl_models import DataWarning, InputError
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.io import dataframes as tables
from ppl_models.data.io import table_files as reading
from ppl_models.data.io.csv_output import write_table
from ppl_models.data.io.dataframes import as_frame, in_blocks, read_table
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import labelled_rows, learn_encoding

TABLE = mixed_table(20)
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")


ACCENTED = TABLE.replace({"north": "Zürich", "south": "Besançon"}).to_csv(index=False)
EUROPEAN = TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")
HEADER, _, BODY = CLEAN.partition("\n")
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "padded cells": CLEAN.replace(",", " , "),
    "blank lines and empty rows": f"\n{CLEAN}\n,,,\n\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "everything quoted": TABLE.to_csv(index=False, quoting=1),
    "NA for missing": TABLE.to_csv(index=False, na_rep="NA"),
    "? for missing": TABLE.to_csv(index=False, na_rep="?"),
    "other letter cases": CLEAN.upper(),
    "a comma after each row alone": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "semicolons and decimal commas": EUROPEAN,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "aligned columns": TABLE.to_string(index=False),
    "NumPy's header": "# " + TABLE.to_csv(index=False, sep=" ", na_rep="nan"),
    "UTF-16": ACCENTED.encode("utf-16"),
    "cp1252": ACCENTED.encode("cp1252"),
    "Excel's hint": f"sep=;\n{EUROPEAN}",
    "a title": f"Trial 3\n{CLEAN}",
    "a title among empty cells": f"Trial 3,,,\n,,,\n{CLEAN}",
    "a title that names the target": f'"Trial" 3, response\nresponse\nThe response, by dose\n\n{EUROPEAN}',
    "comments": f"# Exported: 2024-01-31\n{HEADER}\n# checked\n{BODY}",
    "units": f"{HEADER}\nmg,years,,1/s\n{BODY}",
    "one unit": f"{HEADER}\n(mg),,,\n{BODY}",
    "two rows of units, below a blank line": f"{HEADER}\n\nha,1,,10^3/uL\nAvg,Smp,,Max\n{BODY}",
    "a unit that nobody knows": f"{HEADER}\n,,,NTU\n{BODY}",
    "a title with commas": f"Trial 3, response, by dose, age, and site\n{CLEAN}",
    "a heading as wide as the table": f"Target,response,Made by,Ann\nFor,the,second,trial\n\n{CLEAN}",
    "footnotes": f"{CLEAN}1) Estimated values\n* p<0.05\n2024 survey\nExported,2024-03-01,,\n",
    "a footer": f"{CLEAN}\nSource: the laboratory, 2024\n* not checked,,,\nEND\n",
    "a fence": f"```csv\n{CLEAN}```\n",
    "a count of rows": f"{CLEAN}(20 rows)\n",
    "two tables, one below the other": "\n".join(
        [*CLEAN.splitlines()[:9], "", "Second week", HEADER, *CLEAN.splitlines()[9:]]
    ),
    "units in the cells": TABLE.assign(
        dose=TABLE.dose.astype(str) + "mm", response="$" + TABLE.response.astype(str)
    ).to_csv(index=False),
}


@pytest.mark.parametrize("name", list(SAVED))
def test_a_saved_file_matches_the_frame_with_no_setting(name, tmp_path):
    (path := tmp_path / "rows.csv").write_bytes(
        SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    )
    np.testing.assert_array_equal(table_arrays(path), table_arrays(TABLE))
    assert len(as_frame(path, DataSettings(), ["response"])) == len(TABLE)


@given(
    st.sampled_from([",", ";", "\t", "|"]),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["", "Messung; März, 2024\n\n"]),
    st.lists(st.sampled_from(["site", "dose", "age"]), unique=True),
    st.text("aeéüñçÅø°µ²€–’ ", min_size=1, max_size=6).map(lambda text: f"x{text}x"),
    st.integers(1, 20),
)
def test_any_dialect_gives_the_same_cells(
    tmp_path_factory, separator, decimal, encoding, title, columns, label, rows
):
    table = TABLE.replace({"south": label})[[*columns, "response"]][:rows]
    text = title + table.to_csv(index=False, sep=separator, decimal=decimal)
    (path := tmp_path_factory.mktemp("dialect") / "rows.txt").write_bytes(text.encode(encoding))
    expected = pd.read_csv(io.StringIO(table.to_csv(index=False)), dtype=str, na_filter=False)
    assert as_frame(path, DataSettings(), ["response"]).to_dict("list") == expected.to_dict("list")


def test_settings_say_what_a_file_cannot_show_and_do_not_bind_the_next_file(tmp_path):
    settings = {"separator": ":", "decimal": ",", "encoding": "cp1251", "skip_rows": 1, "na_values": "lost"}
    odd = TABLE.replace({"north": "север"}).to_csv(index=False, sep=":", decimal=",", na_rep="lost")
    (path := tmp_path / "rows.csv").write_bytes(f"Опыт\n{odd}".encode("cp1251"))
    np.testing.assert_array_equal(table_arrays(path, **settings), table_arrays(TABLE))
    assert "север" in set(as_frame(path, DataSettings(**settings), ["site"]).site)
    path.write_text(ACCENTED, encoding="utf-8")
    np.testing.assert_array_equal(table_arrays(path, **settings), table_arrays(TABLE))
    assert "Zürich" in set(as_frame(path, DataSettings(**settings), ["site"]).site)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("a;b\n1.234.567;1\n2.500;2", {}, [1234567, 2500]),
        ("a;b\n1.234,5;1\n7;2", {}, [1234.5, 7]),
        ("a;b\n1.234;0,5\n850;2", {}, [1234, 850]),
        ("a;b\n1,234;0,5\n7;2", {}, [1.234, 7]),
        ('a,b\n"1,234",0.5\n7,2', {}, [1234, 7]),
        ('a,b\n"$1,234.50",1\n-$7,2', {}, [1234.5, -7]),
        ("a;b\n1 234,5;1\n−7;2", {}, [1234.5, -7]),
        ("a;b\n1'234.5;1\n7;2", {}, [1234.5, 7]),
        ("a,b\n1.234,1\n7,2", {}, [1.234, 7]),
        ("a;b\n1,234;1\n7;2", {"decimal": ","}, [1.234, 7]),
        ("a;b\n1,234;1\n7;2", {"thousands": ","}, [1234, 7]),
        ("a\n1,5\n2,25", {}, [1.5, 2.25]),
        ("a;b\n1,234;1\n7;2", {}, "data.decimal"),
        ("a;b\n12.500;1\n85;2", {}, "data.thousands"),
        ("a,b\n25 deg C,1\n30 deg C,2", {}, [25, 30]),
        ("a,b\nUSD 5,1\nUSD 7,2", {}, [5, 7]),
        ("a;b\n1.200;1\n850;2", {}, "data.thousands"),
        ('a,b,c\n"1,2",0.5,0.1\n3,2,1', {}, "data.categorical"),
        ("a,b\n181mm,1\n18cm,2", {}, "one unit"),
        ("a,b\n5k,1\n700,2\n800,3", {}, "one unit"),
    ],
)
def test_marks_in_numbers_are_read_as_the_table_shows_or_refused(text, settings, expected, tmp_path):
    (path := tmp_path / "rows.csv").write_text(text, encoding="utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            as_numbers(as_frame(path, DataSettings(**settings), ["a"]).a)
    else:
        frame, learned = read_table(path, DataSettings(**settings), ["a"])
        assert as_numbers(frame.a).tolist() == as_numbers(as_frame(frame, learned).a).tolist() == expected


def test_in_a_workbook_a_point_marks_thousands_only_in_cells_that_were_typed_as_text(tmp_path):
    table = pd.DataFrame({"a": ["0,5", "2"], "typed": ["1.234", "850"], "stored": [1.234, 0.5]})
    table.to_excel(path := tmp_path / "rows.xlsx", index=False)
    assert as_frame(path, DataSettings(), ["a"]).astype(float).iloc[0].tolist() == [0.5, 1234, 1.234]
    table.assign(stored=[1.234, 5.678]).to_excel(path, index=False)
    with pytest.raises(InputError, match="may mark thousands or decimals"):
        as_frame(path, DataSettings(), ["a"])
    assert as_frame(path, DataSettings(thousands=","), ["a"]).stored.iloc[0] == "1.234"


def test_points_that_marked_thousands_in_training_do_so_in_a_file_that_cannot_show_it(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a;b\n1.200;0,5\n")
    learned = read_table(path, DataSettings(), ["a"])[1]
    path.write_text("b,a\n1.125,2000\n")
    assert as_frame(path, learned, ["a"]).b.iloc[0] == "1.125"
    for text, expected in {
        "a\n1.500\n": "1500",
        "a;b\n1,500;1\n": "1500",
        "a\n1.500\n0.5\n": "1.500",
    }.items():
        path.write_text(text)
        assert as_frame(path, learned, ["a"]).a.iloc[0] == expected


@pytest.mark.parametrize("last", ["S9: repeat,0.5", '"Jan 13, 2024 07:00",0.5', "New York,", "Source B,0.5"])
def test_a_row_of_data_is_no_note(last, tmp_path):
    (path := tmp_path / "rows.csv").write_text(
        f"site,x\nOslo,0.1\nRome,0.2\n{last}\n{last}\nSource: Ann, 2024\n"
    )
    assert len(as_frame(path, DataSettings(), ["x"])) == 4


def test_a_table_from_r_has_no_name_for_its_row_names(tmp_path):
    (path := tmp_path / "rows.txt").write_text('"x" "y"\n"1" 0.5 2\n"2" 0.7 3\n')
    assert as_frame(path, DataSettings(), ["y"]).y.tolist() == ["2", "3"]


def test_merged_cells_of_an_open_document_hold_their_value(tmp_path):
    def row(*cells):
        texts = [
            f'<table:table-cell {span} office:value-type="string"><text:p>{text}</text:p></table:table-cell>'
            if text
            else "<table:covered-table-cell/>"
            for text, span in cells
        ]
        return f"<table:table-row>{''.join(texts)}</table:table-row>"

    wide, block = (
        'table:number-columns-spanned="2"',
        'table:number-columns-spanned="2" table:number-rows-spanned="2"',
    )
    rows = row(("y", ""), ("site", wide), ("", "")) + row(("1", ""), ("Oslo", block), ("", ""))
    rows += row(("2", ""), ("", ""), ("", ""))
    spaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{prefix}:1.0"'
        for prefix in ("office", "table", "text")
    )
    with zipfile.ZipFile(path := tmp_path / "rows.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="S">'
            f"{rows}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert as_frame(path, DataSettings(), ["y"]).to_dict("list") == {
        "y": ["1", "2"],
        "site": ["Oslo", "Oslo"],
    }


def test_a_workbook_gives_its_first_visible_sheet_with_the_target_and_fills_merged_cells(tmp_path):
    table = TABLE.sort_values("site")
    with pd.ExcelWriter(path := tmp_path / "rows.xlsx") as book:
        (other := TABLE[:8]).to_excel(book, sheet_name="old", index=False)
        pd.DataFrame({"column": ["response"], "meaning": ["what was measured"]}).to_excel(
            book, sheet_name="key", index=False
        )
        table.to_excel(book, sheet_name="data", index=False)
        book.sheets["old"].sheet_state, book.book.active = "hidden", 1
        book.sheets["data"].merge_cells(f"C2:C{1 + sum(table.site == 'north')}")
    assert as_frame(path, DataSettings(), ["response"]).site.tolist() == table.site.tolist()
    np.testing.assert_array_equal(table_arrays(path, sheet=2), table_arrays(table))
    np.testing.assert_array_equal(table_arrays(path, sheet="old"), table_arrays(other))
    with pytest.raises(InputError, match="only 'old', 'key', 'data'"):
        table_arrays(path, sheet="new")


def test_tables_as_they_were_published_are_read_whole_or_refused_with_the_cause():
    def encoded(name, target, **settings):
        frame = labelled_rows(
            as_frame(public_file(f"messy/{name}"), DataSettings(**settings), [target]), [target]
        )
        return learn_encoding(frame, [target], None, DataSettings(**settings)).encode_rows(frame)[0]

    with warnings.catch_warnings(action="ignore"):
        assert encoded("Algerian_forest_fires_dataset_UPDATE.csv", "Classes").shape == (244, 12)
        assert len(encoded("AirQualityUCI.csv", "CO(GT)", na_values=-200)) == 9357 - 1683
    with pytest.raises(InputError, match=r"data\.na_values=-200"):
        encoded("AirQualityUCI.csv", "CO(GT)")
    with pytest.raises(InputError, match="has no header"):
        encoded("imports-85.data", "price")


def test_an_index_column_is_left_out(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv")
    with pytest.warns(DataWarning, match="row labels"):
        np.testing.assert_array_equal(table_arrays(tmp_path / "rows.csv"), table_arrays(TABLE))


def test_several_files_and_xarray_match_the_frame(tmp_path):
    TABLE[:7].to_csv(tmp_path / "a.csv", index=False)
    TABLE[7:].iloc[:, ::-1].to_csv(tmp_path / "b.csv", index=False)
    np.testing.assert_array_equal(table_arrays([tmp_path / "a.csv", tmp_path / "b.csv"]), table_arrays(TABLE))
    dataset = xr.Dataset({name: ("row", column.to_numpy()) for name, column in TABLE.items()})
    np.testing.assert_array_equal(table_arrays(dataset), table_arrays(TABLE))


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
    np.testing.assert_array_equal(table_arrays(path), table_arrays(TABLE))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="Cannot unpack"):
        table_arrays(path)


WRITERS = {
    "rows.tsv": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "rows.TSV.gz": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "rows.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "rows.parquet": lambda path: TABLE.set_axis(TABLE.index[::-1] ** 2).to_parquet(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_matches_the_frame_whole_or_in_blocks(name, tmp_path, monkeypatch):
    WRITERS[name](path := tmp_path / name)
    np.testing.assert_array_equal(table_arrays(path), table_arrays(TABLE))
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 20)
    monkeypatch.setattr(reading, "_LAST_LINES", 2)
    blocks = list(in_blocks(path, DataSettings(), []))
    assert len(blocks) > 2
    pd.testing.assert_frame_equal(pd.concat(blocks), as_frame(path, DataSettings()))
    np.testing.assert_array_equal(table_arrays(path), table_arrays(TABLE))


@pytest.mark.parametrize("name", ["rows.xlsx", "rows.parquet", "rows.csv.gz"])
def test_a_file_that_is_not_what_its_name_says_is_refused(name, tmp_path):
    (path := tmp_path / name).write_text(CLEAN)
    with pytest.raises(InputError, match=name):
        table_arrays(path)


@pytest.mark.parametrize("marks", [-999.9, ["-999,90"], "-999.9,lost"])
def test_a_code_for_missing_matches_however_it_is_spelled(marks, tmp_path):
    (coded := TABLE.fillna(-999.9)).to_csv(path := tmp_path / "rows.csv", index=False)
    for source in (path, coded, coded.astype({"age": "Float32"})):
        np.testing.assert_allclose(table_arrays(source, na_values=marks), table_arrays(TABLE), atol=1e-5)


def test_a_fault_is_named_by_its_line_in_the_file(tmp_path):
    lines = CLEAN.splitlines()
    lines[5] = "tbd" + lines[5][lines[5].index(",") :]
    (path := tmp_path / "rows.csv").write_text("\n".join(["title", "", *lines[:3], "", *lines[3:]]))
    with pytest.raises(InputError, match="line 9 has 'tbd'"):
        table_arrays(path, skip_rows=1)


def test_a_missing_header_is_noticed(tmp_path):
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False, header=False)
    with pytest.raises(InputError, match="Add a header row"):
        table_arrays(path)


@pytest.mark.parametrize("limit", ["MOST_ROWS", "MOST_COLUMNS", "MOST_CELLS"])
def test_a_table_past_a_limit_is_refused_before_its_end(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, limit, 3)
    monkeypatch.setattr(reading, "_BLOCK_CELLS", 30)
    monkeypatch.setattr(reading, "_LAST_LINES", 2)
    (path := tmp_path / "rows.csv").write_text(f"{CLEAN}a,short row\n")
    with pytest.raises(InputError, match="limit"):
        table_arrays(path)


def test_numbers_that_are_mostly_one_word_get_a_warning():
    frame = pd.DataFrame({"level": ["ND"] * 6 + ["1", "2", "5"], "y": np.arange(9.0)})
    with pytest.warns(DataWarning, match="numbers but for 'ND'"):
        learn_encoding(frame, ["y"], None, DataSettings())


def test_columns_may_be_divided_by_spaces(tmp_path):
    (path := tmp_path / "rows.txt").write_text("x   y\n1   2\n30  4\n")
    assert as_frame(path, DataSettings(), ["y"]).to_dict("list") == {
        "x": ["1", "30"],
        "y": ["2", "4"],
    }
