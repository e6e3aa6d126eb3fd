"""Rows that sum up the others are left out, and rows that only look so are kept."""

import numpy as np
import pandas as pd
import pytest
from support import mixed_table, table_arrays

from ppl_models import DataWarning
from ppl_models.data.io.dataframes import as_frame, in_blocks
from ppl_models.data.settings import DataSettings

TABLE = mixed_table(20)
SUMS, MEANS = (TABLE.select_dtypes("number").agg(how).round(2).to_dict() for how in ("sum", "mean"))


@pytest.mark.parametrize(
    "rows",
    [
        [SUMS | {"site": "Total"}],
        [MEANS | {"site": "average"}],
        [MEANS | {"dose": "Mean"}, {"dose": "SD", "response": 1}],
        [{}, {"site": "TOTAL:", "response": 5}],
        [SUMS],
        [MEANS | {"site": "Overall average"}],
        [MEANS | {"site": "Mean"}, {"site": "Std. Dev.", "dose": 1}, {"site": "CV", "dose": 2}],
    ],
    ids=str,
)
def test_rows_that_sum_up_the_others_are_left_out_and_named(rows, tmp_path):
    (table := pd.concat([TABLE, pd.DataFrame(rows)], ignore_index=True)).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    for source in (path, table):
        with pytest.warns(DataWarning, match="sum up the others"):
            np.testing.assert_array_equal(table_arrays(source), table_arrays(TABLE))
    with pytest.warns(DataWarning, match="sum up the others"):
        assert sum(map(len, in_blocks(path, DataSettings(), ["response"]))) == len(TABLE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels", [["average"], ["Total", "north", "Total"], ["New York"], ["Max"], ["total"], ["Somme"]]
)
def test_a_last_row_of_data_stays_whatever_its_label(labels, tmp_path):
    TABLE.assign(site=[*TABLE.site[len(labels) :], *labels]).to_csv(path := tmp_path / "a.csv", index=False)
    assert len(as_frame(path, DataSettings(), ["response"])) == len(TABLE)


@pytest.mark.parametrize("label", ["Subtotal", "{} Total"])
def test_subtotals_are_left_out(label):
    groups = [group for _, group in TABLE.groupby("site")]
    sums = [
        group.select_dtypes("number").sum().to_dict() | {"site": label.format(group.site.iloc[0])}
        for group in groups
    ]
    parts = [
        part for group, total in zip(groups, sums, strict=True) for part in (group, pd.DataFrame([total]))
    ]
    with pytest.warns(DataWarning, match=f"Left out {len(groups) + 1} row"):
        found = table_arrays(pd.concat([*parts, pd.DataFrame([SUMS | {"site": "Total"}])]))
    np.testing.assert_array_equal(found, table_arrays(pd.concat(groups)))


def test_the_centre_of_a_design_is_no_sum():
    design = pd.DataFrame([*(1.682 * np.eye(3)), *(-1.682 * np.eye(3)), *[[0.0] * 3]])
    assert len(as_frame(design, DataSettings())) == 7
