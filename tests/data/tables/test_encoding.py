import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import mixed_table

from ppl_models import DataWarning, InputError
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.encoding import learn_encoding
from ppl_models.data.tables.fingerprint import fingerprint
from ppl_models.data.tables.splits import hold_out

TABLE = mixed_table(30)


def learn(table, **settings):
    return learn_encoding(table, ["response"], None, DataSettings(**settings))


def test_features():
    assert sorted(learn(TABLE).features) == ["age", "age (missing)", "dose", "site = north", "site = south"]


@given(st.sampled_from(["dose", "age", "response"]), st.floats(1e-9, 1e9), st.floats(-1e3, 1e3))
def test_units_do_not_reach_the_model(name, scale, shift):
    converted = TABLE.assign(**{name: scale * (TABLE[name] + shift)})
    for before, after in zip(*(learn(rows).encode_rows(rows) for rows in (TABLE, converted)), strict=True):
        np.testing.assert_allclose(before, after, atol=2e-8)


def test_new_rows_are_scaled_by_the_training_rows():
    x = learn(TABLE).encode_inputs(TABLE.assign(dose=TABLE.dose + TABLE.dose.std(ddof=0)))
    assert x[:, 0].mean() == pytest.approx(1)


def test_an_unseen_category_or_gap_is_unknown():
    with pytest.warns(DataWarning, match="unseen in training: 'east'"):
        assert np.isnan(learn(TABLE).encode_inputs(TABLE.assign(site="east"))[:, -2:]).all()
    assert np.isnan(learn(TABLE).encode_inputs(TABLE.assign(dose=np.nan))[:, 0]).all()


@pytest.mark.parametrize(
    "values",
    [
        (0.3, 0.1 + 0.2),
        (0.3, float(np.float32(0.3))),
        (0.0, 0.1 + 0.2 - 0.3),
        (1e20, 1e20 + 16384),
        *(np.diff(np.arange(0, 150, 5, dtype=dtype) * dtype(0.02)) for dtype in (np.float32, np.float64)),
        np.diff(1000 + 0.1 * np.arange(30)),
    ],
)
def test_a_column_that_is_constant_up_to_rounding_is_constant(values):
    column = np.resize(values, len(TABLE))
    with pytest.warns(DataWarning, match="Left out 'flat'"):
        assert learn(TABLE.assign(flat=column)).features == learn(TABLE).features
    with pytest.raises(InputError, match="constant"):
        learn(TABLE.assign(response=column))


@pytest.mark.parametrize(
    "values",
    [
        1.7e9 + np.arange(30),
        1.6e-19 * np.arange(30),
        np.resize([1e9, 1e9 + 1], 30),
        np.resize([99.999, 100.001], 30),
        *(np.resize(np.random.default_rng(0).normal(50, 1e-3, count), 30) for count in (5, 30)),
    ],
)
def test_small_differences_that_are_real_stay(values):
    assert "fine" in learn(TABLE.assign(fine=values)).features


def test_a_code_for_missing_is_refused_in_new_rows_unless_it_is_real():
    coded = TABLE[:1].assign(dose=-9999)
    with pytest.raises(InputError, match=r"data\.na_values=-9999"):
        learn(TABLE).encode_inputs(coded)
    assert learn(TABLE, real_values=[-9999]).encode_inputs(coded)[0, 0] < -1000


def test_a_unit_is_remembered_and_labels_that_look_like_units_stay_labels():
    def with_unit(unit):
        return TABLE.assign(dose=TABLE.dose.astype(str) + unit, response=TABLE.response.astype(str) + "°C")

    encoding = learn(with_unit("mm"))
    np.testing.assert_array_equal(
        encoding.encode_rows(with_unit(" mm"))[1], learn(TABLE).encode_rows(TABLE)[1]
    )
    with pytest.raises(InputError, match="'cm', and in training it was in 'mm'"):
        encoding.encode_inputs(with_unit("cm"))
    for labels in (
        ["1st", "2nd", "3rd"],
        ["1A", "1B", "2A"],
        ["1a", "2a", "3a"],
        ["5a", "5d", "6a"],
        ["4wd", "fwd", "rwd"],
    ):
        assert f"site = {labels[0]}" in learn(TABLE.assign(site=labels * 10)).features


@pytest.mark.parametrize("cells", [["181mm", "3750g"], ["500k", "2M"], ["1:10", "1:20"], ["50:50", "70:30"]])
def test_mixed_units_and_ratios_are_refused(cells):
    with pytest.raises(InputError, match=r"data\.categorical"):
        learn(TABLE.assign(site=cells * 15))


def test_numeric_codes_can_be_categories():
    table = TABLE.assign(site=np.where(TABLE.site == "north", 1, 2))
    encoding = learn(table, categorical=("site",))
    from_text = encoding.encode_inputs(table.assign(site=table.site.astype(float).astype(str)))
    assert {"site = 1", "site = 2"} < set(encoding.features)
    np.testing.assert_array_equal(from_text, encoding.encode_inputs(table))


def test_the_fingerprint_follows_the_values_and_not_their_order():
    def digest(table):
        return fingerprint(table, learn(table))

    assert digest(TABLE) == digest(TABLE[::-1]) != digest(TABLE[1:])


@given(st.integers(0, 1000), st.floats(0.05, 0.95))
def test_a_holdout_partitions_the_rows(seed, fraction):
    training, test = hold_out(TABLE, fraction, seed)
    assert len(test) == round(fraction * len(TABLE))
    pd.testing.assert_frame_equal(pd.concat([training, test]).sort_index(), TABLE)


def test_labels_that_look_alike_are_merged_or_named():
    def relabelled(*labels):
        return TABLE.assign(site=[*labels, *TABLE.site[len(labels) :]])

    assert len(learn(relabelled("caf\u00e9", "cafe\u0301")).features) == len(learn(TABLE).features) + 1
    with pytest.warns(DataWarning, match=r"'North\.', 'north'"):
        learn(relabelled("North."))
    with pytest.warns(DataWarning, match="'NORTH' differ"):
        assert sorted(learn(relabelled("NORTH")).features) == sorted(learn(TABLE).features)
    assert "site = NORTH" in learn(relabelled("NORTH"), categorical=["site"]).features


def test_new_rows_may_spell_labels_in_another_case():
    shouted = TABLE.assign(site=TABLE.site.str.upper())
    np.testing.assert_array_equal(*map(learn(TABLE).encode_inputs, (TABLE, shouted)))
    assert fingerprint(TABLE, learn(TABLE)) == fingerprint(shouted, learn(shouted))


def test_the_fingerprint_knows_which_cells_share_a_row():
    mixed = TABLE.assign(dose=TABLE.dose.to_numpy()[::-1])
    assert fingerprint(TABLE, learn(TABLE)) != fingerprint(mixed, learn(mixed))


def test_a_date_is_an_input_that_counts_days():
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days := np.arange(30) ** 2, "D")
    tables = [TABLE.assign(dose=column) for column in (days, dates, dates.strftime("%d/%m/%Y"))]
    first, *others = (learn(table).encode_inputs(table) for table in tables)
    np.testing.assert_allclose(others, [first, first], atol=1e-7)
