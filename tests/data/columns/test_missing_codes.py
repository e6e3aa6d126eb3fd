import numpy as np
import pandas as pd
import pytest
from support import public_file

from ppl_models import InputError
from ppl_models.data.columns.missing_codes import refuse_codes, undeclared_code

RNG = np.random.default_rng(0)
COLUMNS = {
    "uniform": RNG.uniform(-2, 2, 150),
    "rain": RNG.gamma(0.5, 4, 500).round(1) * (RNG.random(500) < 0.4),
    "ratings": RNG.integers(1, 6, 80),
    "flags": RNG.integers(0, 2, 80),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("code", [-9999, -999, 9999, -99.99, 999.9, 1e20, -200, -32767])
@pytest.mark.parametrize("count", [1, 5])
def test_a_code_that_stands_apart_is_found(column, code, count):
    values = np.r_[COLUMNS[column], [code] * count, np.nan]
    assert undeclared_code(values) == undeclared_code(values.astype("f4")) == pytest.approx(code)
    assert undeclared_code(values, real=[code]) is None


def test_a_wild_value_does_not_hide_a_code():
    assert undeclared_code(np.r_[COLUMNS["uniform"], -9999, -9999, -5555]) == -9999


def test_a_short_code_among_temperatures_is_found():
    assert undeclared_code(np.r_[np.linspace(-15, 35, 100), -99, -99]) == -99


def test_a_negative_code_among_large_positive_values_is_found():
    assert undeclared_code(np.r_[RNG.uniform(2, 1500, 300), -200, -200]) == -200


@pytest.mark.parametrize(
    "values",
    [
        [*range(60), 99, 99],
        [*RNG.poisson(3, 50), 99],
        [*RNG.integers(0, 700, 50), 999],
        [0, 0, 0, 1, 1, 2, 3, 5, 8, 13, 20, 41, 77, 180, 999],
        [-200, 0, 200] * 5,
        [-200, -100, 0] * 5,
        [1e14, 1e16, 1e18, 1e20] * 5,
        [4.99, 9.99, 19.99, 99.99] * 5,
        [90, 95, 99, 99.9] * 5,
        [0.0] * 5,
        [np.nan] * 3,
        [],
    ],
)
def test_honest_values_are_no_code(values):
    assert undeclared_code(np.array(values, float)) is None


def test_new_values_are_judged_against_the_training_range():
    assert undeclared_code(np.array([-9999.0]), known=(-2, 2)) == -9999
    assert undeclared_code(np.array([-9999.0]), known=(-12000, 2)) is None
    assert undeclared_code(np.linspace(-200, 200, 9), known=(-2, 2)) is None


def test_the_refusal_names_the_code_and_both_remedies():
    with pytest.raises(InputError, match=r"'x' holds -9999, .*na_values=-9999.*real_values=-9999"):
        refuse_codes(np.r_[COLUMNS["uniform"], -9999, -9999], "Column 'x'")


def test_clean_public_tables_have_no_code():
    root = public_file("tables/INDEX.csv").parents[1]
    for path in [path for folder in ("tables", "tabular", "uci") for path in root.glob(f"{folder}/*.csv")]:
        for name, column in pd.read_csv(path).select_dtypes("number").items():
            assert undeclared_code(column.to_numpy()) is None, (path, name)
