"""netCDF is read as the CF conventions have it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from field_support import curvilinear, prepared

from ppl_models import InputError, example
from ppl_models.data.io.dataframes import as_frame
from ppl_models.data.io.netcdf import is_field
from ppl_models.data.settings import DataSettings

WEATHER = example("weather", seed=2).isel(time=slice(40))
EXPECTED = prepared(WEATHER, "temperature", ["rain"])[1]


def assert_same(data, atol=1e-5):
    for found, expected in zip(prepared(data, "temperature", ["rain"])[1], EXPECTED, strict=True):
        np.testing.assert_allclose(found, expected, atol=atol)


def test_the_default_fill_of_packed_integers_is_missing(tmp_path):
    packed = (WEATHER.temperature / 0.01 - 1000).round().fillna(-32767).astype("i2")
    data = WEATHER.assign(temperature=packed.assign_attrs(scale_factor=0.01, add_offset=10.0))
    data.to_netcdf(path := tmp_path / "packed.nc")
    for source in (path, data, xr.load_dataset(path)):
        assert_same(source)
        assert (
            as_frame(source, DataSettings(), ["temperature"]).temperature.count()
            == WEATHER.temperature.count()
        )


def test_a_feature_type_outside_cf_and_a_duration_change_nothing():
    age = WEATHER.elevation.assign_attrs(units="days since sowing")
    data = WEATHER.assign(age=age, year=(age // 100).assign_attrs(units="years since 2000"))
    assert is_field(data.assign_attrs(featureType="GRID"))
    assert_same(data)


def test_a_code_in_a_side_input_is_refused_where_the_target_has_no_values():
    at_sea = WEATHER.elevation.where(WEATHER.temperature.notnull().any("time"), -9999)
    with pytest.raises(InputError, match="na_values=-9999"):
        prepared(WEATHER.assign(elevation=at_sea), "temperature", ["elevation"])


def test_a_zarr_store_is_read(tmp_path):
    WEATHER.to_zarr(tmp_path / "weather.zarr", consolidated=False)
    assert_same(tmp_path / "weather.zarr")


def test_undecoded_times_count_from_their_own_epochs():
    days = np.arange(40.0)
    temperature = WEATHER.temperature.assign_coords(time=("time", days, {"units": "days since 2020-01-01"}))
    rain = WEATHER.rain.assign_coords(time=("time", 24 * (days + 31), {"units": "hours since 2019-12-01"}))
    assert_same([temperature, rain])
    assert prepared(WEATHER.convert_calendar("noleap"), "rain")[0].encoding.calendar == "noleap"


@pytest.mark.parametrize("steps", [40, 4])
def test_a_forecast_is_of_its_valid_time(steps):
    starts, leads = WEATHER.time.to_numpy()[::steps], pd.to_timedelta(np.arange(steps), "D")
    values = WEATHER.rain.to_numpy().reshape(len(starts), steps, *WEATHER.elevation.shape)
    grid = {name: WEATHER[name] for name in ("latitude", "longitude")}
    rain = xr.DataArray(values, {"time": starts, "step": leads} | grid, name="rain")
    assert_same([WEATHER.temperature, rain.assign_coords(valid_time=rain.time + rain.step).squeeze()])


@pytest.mark.parametrize(
    "change",
    [lambda data: data.assign_coords(lat=data.lat + 1), lambda data: data.isel(y=slice(None, None, -1))],
    ids=["shifted", "flipped"],
)
def test_curvilinear_grids_must_be_of_the_same_places(change):
    data = curvilinear(WEATHER)
    assert_same([data.temperature, data.rain])
    with pytest.raises(InputError, match="a cell at latitude and longitude"):
        prepared([data.temperature, change(data.rain)], "temperature", ["rain"])
    with pytest.raises(InputError, match="a cell at latitude and longitude"):
        prepared([data.temperature.reset_coords(), change(data.rain).reset_coords()], "temperature", ["rain"])


def test_grid_mappings_must_agree():
    def projected(field, meridian):
        mapping = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": meridian}
        return field.rename(latitude="y", longitude="x").assign_coords(crs=((), 0, mapping))

    assert_same([projected(WEATHER.temperature, 3), projected(WEATHER.rain, 3.0)])
    assert_same([projected(WEATHER.temperature, -162), projected(WEATHER.rain, 198)])
    for other in ({"grid_mapping_name": "latitude_longitude"}, {"crs_wkt": 'PROJCS["UTM 33N"]'}):
        rain = projected(WEATHER.rain, 3).assign_coords(crs=((), 0, other))
        with pytest.raises(InputError, match="grid mappings differ"):
            prepared([projected(WEATHER.temperature, 3), rain], "temperature", ["rain"])
    with pytest.raises(InputError, match="longitude_of_central_meridian"):
        prepared([projected(WEATHER.temperature, 3), projected(WEATHER.rain, 9)], "temperature", ["rain"])


@pytest.mark.parametrize(
    "link",
    [
        {"size": ("station", [2, 0, 3], {"sample_dimension": "obs"})},
        {"owner": ("obs", [0, 0, 2, 2, 2], {"instance_dimension": "station"})},
    ],
    ids=["contiguous", "indexed"],
)
def test_a_ragged_array_gives_each_observation_its_own_station(link, tmp_path):
    stations = {"name": ("station", np.array([b"a", b"b", b"c"])), "lat": ("station", [40.0, 41, 42])}
    xr.Dataset(stations | link | {"y": ("obs", np.arange(5.0))}).to_netcdf(path := tmp_path / "stations.nc")
    assert as_frame(path, DataSettings(), ["y", "name"]).to_dict("list") == {
        "name": list("aaccc"),
        "lat": [40, 40, 42, 42, 42],
        "y": [0, 1, 2, 3, 4],
    }
