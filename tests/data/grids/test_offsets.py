import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ppl_models.data.grids.offsets import at_offsets, from_offsets

ROWS, COLUMNS = np.indices((5, 6), "f4")[..., None]
WITHIN_A_CELL = st.floats(-0.5, 0.5, width=32)


@given(WITHIN_A_CELL, WITHIN_A_CELL)
def test_a_plane_is_read_exactly_and_a_value_keeps_its_place(up, right):
    offset = np.broadcast_to(np.float32([up, right]), (5, 6, 2))
    expected = 2 * (ROWS + up) - 3 * (COLUMNS + right)
    np.testing.assert_allclose(
        at_offsets(2 * ROWS - 3 * COLUMNS, offset)[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4
    )
    shares = np.array(from_offsets((ROWS == 2) * (COLUMNS == 3) + 0.0, offset))
    moments = [shares.sum(), np.sum(shares * ROWS), np.sum(shares * COLUMNS)]
    np.testing.assert_allclose(moments, [1, 2 + up, 3 + right], atol=1e-5)


def test_a_gap_beside_a_place_has_no_weight():
    maps = np.where(COLUMNS > 2, np.nan, 7).astype("f4")
    assert np.allclose(at_offsets(maps, np.full((5, 6, 2), 0.4, "f4"))[:, :3], 7)
