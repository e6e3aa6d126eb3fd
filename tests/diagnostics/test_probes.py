import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import encoded, mixed_table

from ppl_models.data.preprocessor import Roles
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import Problem, read_rows


def test_regions_of_a_line_with_a_gap():
    x = np.r_[np.linspace(-2, -1, 40), np.linspace(1, 2, 40)][:, None]
    probes = encoded(x, x[:, 0]).probes
    at, between, outside = (probes.x[probes.region == name, 0] for name in ("at_data", "between", "outside"))
    assert np.isin(at, x).all()
    assert len(between) >= 10
    assert (np.abs(between) < 1).all()
    assert (np.abs(outside) > 2).all()
    assert outside.min() < 0 < outside.max()


@given(st.integers(0, 1000))
def test_probes_are_valid_rows_and_ignore_the_target(seed):
    table = mixed_table(20, seed)
    first, second = (
        Problem.of(
            read_rows(rows, Roles("response"), resolve()), resolve(settings={"model.noise": 1}, seed=seed)
        )
        for rows in (table, table.assign(response=table.response**2))
    )
    x, encoding = first.data.probes.x, first.encoding
    np.testing.assert_array_equal(x, second.data.probes.x)
    np.testing.assert_allclose(encoding.encode_inputs(encoding.decode_inputs(x)), x, atol=1e-7)
