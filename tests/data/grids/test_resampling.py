import numpy as np
import pytest
import xarray as xr
from field_support import prepared
from hypothesis import given
from hypothesis import strategies as st

import ppl_models as ppl
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Resampled
from ppl_models.data.io.netcdf import Source

LATTICE, BOX = Lattice(names=("lat", "lon"), origin=(10, -2), step=(0.5, 0.5), middle=0), Box.of((6, 9))
WEATHER = ppl.example("weather")


def resampled(lat, lon, values):
    source = Source("a file", xr.Dataset({"v": (("lat", "lon"), values)}, {"lat": lat, "lon": lon}))
    return Resampled.of(Layer.require("v", [source], LATTICE.names, "input", 0), ()).read([()], BOX, LATTICE)[
        0
    ]


@given(st.sampled_from([0.05, 0.125, 1, 1.5, 2]), st.floats(0, 1), st.booleans(), st.booleans())
def test_a_plane_is_exact_from_any_spacing_direction_and_convention(step, shift, falls, to_360):
    lat, lon = np.arange(5 + shift, 18, step)[:: -1 if falls else 1], np.arange(-6 - shift, 8, step)
    found = resampled(lat, lon % 360 if to_360 else lon, np.add.outer(2 * lat, -lon))
    rows, columns = LATTICE.coordinates(BOX)
    np.testing.assert_allclose(found, np.add.outer(2 * rows, -columns), atol=1e-6)


def test_a_finer_grid_is_averaged_and_gaps_have_no_weight():
    lat, lon = np.arange(5, 18, 0.05), np.arange(-6, 8, 0.05)
    values = 3.0 + np.add.outer((-1) ** np.arange(len(lat)), 0 * lon)
    values[:, lon > 0.01] = np.nan
    found = resampled(lat, lon, values)
    np.testing.assert_allclose(found[:, :5], 3, atol=1e-6)
    assert np.isnan(found[:, 5:]).all()


def test_a_code_is_refused_before_it_is_averaged():
    lat, lon = np.arange(5, 18, 0.05), np.arange(-6, 8, 0.05)
    values = np.random.default_rng(0).normal(280, 3, (len(lat), len(lon)))
    values[120, 110] = -9999
    with pytest.raises(ppl.InputError, match="-9999"):
        resampled(lat, lon, values)


def test_a_coarser_copy_of_the_target_is_a_context_set_whose_bias_is_measured():
    level = xr.DataArray(np.random.default_rng(0).normal(size=120), {"time": WEATHER.time})
    fine = (level + WEATHER.elevation / 1000).transpose("time", ...).rename("v")
    coarse = (level + 2 + 0 * WEATHER.elevation.fillna(0))[:, ::4, ::4].rename("v")
    fields, (y, _) = prepared([coarse, fine], "v")
    assert [one.step for one in fields.encoding.others] == [(1, 1)]
    others = fields.others(fields.training.keys, fields.encoding.box) + fields.background.bias
    np.testing.assert_allclose(np.where(np.isnan(y), np.nan, others), y, atol=1e-5)
