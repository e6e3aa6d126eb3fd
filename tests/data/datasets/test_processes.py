import numpy as np
import pytest
from support import slow

from ppl_models import InputError, Process

# Table 5.3 of Foong (2022): joint and marginal, in interpolation and then in extrapolation.
GP_ROWS = {
    "eq": [(5.80, -0.59), (4.29, -1.40)],
    "matern": [(1.22, -0.84), (0.82, -1.41)],
    "noisy-mixture": [(1.00, -0.89), (0.66, -1.72)],
    "weakly-periodic": [(-0.06, -1.17), (-0.33, -1.40)],
}


@pytest.mark.parametrize("name", GP_ROWS)
@pytest.mark.parametrize("extrapolates", [False, slow(True)])
def test_the_exact_gp_gives_the_rows_of_table_5_3(name, extrapolates):
    ranges = ((-4.0, -2.0), (2.0, 4.0)) if extrapolates else ((-2.0, 2.0),)
    process = Process(name, noise_variance=1e-12, context=(0, 10), target_ranges=ranges)
    context, targets = process.tables(1000)
    scores = (
        process.exact(targets, context).groupby("task")[["joint_log_likelihood", "log_likelihood"]].mean()
    )
    np.testing.assert_array_less(
        np.abs(scores.mean() - np.array(GP_ROWS[name][extrapolates])), 3 * scores.sem() + 0.02
    )


@pytest.mark.parametrize(("name", "variance"), [("sawtooth", 0.0799), ("sharp-sawtooth", 1 / 12)])
def test_sawtooths_have_their_known_moments(name, variance):
    values = Process(name).tables(1000)[1].y
    assert (values.mean(), values.var()) == pytest.approx((0.5, variance), abs=0.004)


def test_an_unknown_process_is_refused_with_the_choices():
    with pytest.raises(InputError, match="weakly-periodic"):
        Process("periodic")
