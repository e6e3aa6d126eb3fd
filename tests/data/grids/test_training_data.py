import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from field_support import prepared
from support import public_file

from ppl_models import DataWarning, InputError, example
from ppl_models.data.columns.units import same_units
from ppl_models.data.grids import windows
from ppl_models.data.grids.layers import Part
from ppl_models.data.io.dataframes import as_frame
from ppl_models.data.io.netcdf import opened
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.settings import DataSettings

WEATHER = example("weather")
INPUTS = ("elevation", "rain")
EXACT = ModelTraits(trusts_context=True)


def assert_same(data, atol=1e-5):
    expected, found = (prepared(source, "temperature", INPUTS)[1] for source in (WEATHER, data))
    for first, second in zip(expected, found, strict=True):
        np.testing.assert_allclose(first, second, atol=atol)


@pytest.mark.parametrize(
    "stored",
    [
        lambda weather: weather.isel(latitude=slice(None, None, -1)),
        lambda weather: weather.isel(time=np.random.default_rng(0).permutation(120)),
        lambda weather: weather.transpose("longitude", "time", "latitude"),
        lambda weather: weather.rename(latitude="lat", longitude="lon", time="valid_time").assign_coords(
            number=0
        ),
        lambda weather: weather.expand_dims(level=[850]).assign_coords(expver=("time", ["0001"] * 120)),
        lambda weather: weather.convert_calendar("all_leap"),
        lambda weather: weather.assign_coords(time=np.arange(120)),
        lambda weather: weather.assign_coords(
            time=("time", np.arange(120) + 0.5, {"units": "months since 1960-01-01"})
        ),
        lambda weather: weather.assign_coords(longitude=(weather.longitude - 3) % 360),
        lambda weather: weather.assign_coords(longitude=(weather.longitude + 357) % 360 - 180).sortby(
            "longitude"
        ),
        lambda weather: weather.assign_coords(longitude=(weather.longitude * 0.4 + 170).astype("float32")),
        lambda weather: weather.assign(
            temperature=weather.temperature * 1.8 + 32, elevation=weather.elevation / 1000
        ),
    ],
)
def test_how_a_field_is_stored_does_not_matter(stored, tmp_path):
    stored(WEATHER).to_netcdf(tmp_path / "weather.nc")
    assert_same(tmp_path / "weather.nc")


def test_the_grid_is_found_by_its_cf_attributes():
    field = WEATHER.temperature.rename(latitude="g0", longitude="g1").expand_dims(level=[850], axis=3)
    field = field.assign_coords(
        g0=field.g0.assign_attrs(units="degrees_N"), g1=field.g1.assign_attrs(axis="X")
    )
    assert prepared(field, "temperature")[0].encoding.lattice.names == ("g0", "g1")


@pytest.mark.parametrize(
    ("attributes", "packing"),
    [
        ({"valid_range": [-100.0, 400.0]}, {}),
        ({"valid_max": 400.0}, {}),
        (
            {"valid_range": np.int16([-15_000, 10_000])},
            {"dtype": "i2", "scale_factor": 0.02, "add_offset": 200},
        ),
        ({"valid_min": np.int16(-10_000)}, {"dtype": "i2", "scale_factor": -0.02, "add_offset": 200}),
        ({"valid_range": [-100.0, 400.0]}, {"dtype": "i2", "scale_factor": 0.02, "add_offset": 200}),
    ],
)
def test_values_outside_the_valid_range_are_missing(attributes, packing, tmp_path):
    field, path = WEATHER.temperature, tmp_path / "coded.nc"
    encoding = {"temperature": packing | {"_FillValue": -32768}}
    field.fillna(450).assign_attrs(attributes).to_netcdf(path, encoding=encoding)
    with pytest.warns(DataWarning, match="outside its valid range"):
        found, rows = prepared(path, "temperature")[1][0], as_frame(path, DataSettings())
    np.testing.assert_allclose(found, prepared(field, "temperature")[1][0], atol=0.01)
    assert rows.temperature.count() == field.count() < field.size


def test_codes_of_your_own_are_missing_in_a_field():
    with opened([WEATHER.fillna(-999.9).astype("f4")], "data", marks=("-999.9", "lost")) as (source,):
        values = Part(source, "temperature", None, None).read(np.arange(120), (slice(None),) * 2)
    np.testing.assert_allclose(values, WEATHER.temperature, rtol=1e-6)


def test_several_files_are_one_field(tmp_path):
    wider = WEATHER.elevation.reindex(longitude=np.arange(-4, 40) / 4).rename(latitude="lat")
    parts = [WEATHER[["temperature"]].isel(time=days) for days in (slice(70, None), slice(70))]
    parts += [
        WEATHER.rain.rename(time="valid_time"),
        wider.expand_dims(time=pd.date_range("1950", periods=1)),
    ]
    for index, part in enumerate(parts):
        part.to_netcdf(tmp_path / f"{index}.nc")
    assert_same(sorted(tmp_path.iterdir()))


def test_packed_rain_keeps_its_dry_days(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.00137, "add_offset": 40.0003, "_FillValue": -32767}
    WEATHER.to_netcdf(tmp_path / "packed.nc", encoding={"rain": packing}, format="NETCDF3_64BIT")
    (fields, (y, _)), (_, (expected, _)) = (
        prepared(data, "rain") for data in (tmp_path / "packed.nc", WEATHER)
    )
    assert fields.encoding.likelihood == "bernoulli-gamma"
    np.testing.assert_array_equal(y == 0, expected == 0)
    assert np.nanmin(y) == 0


def test_blocks_of_time_are_held_out_and_inform_nothing():
    fields = prepared(WEATHER, "temperature")[0]
    days = pd.to_datetime([dict(key)["time"] for key in fields.validation.keys])
    assert len(days) == 18
    assert np.sum(np.diff(days) > pd.Timedelta(days=1)) == 5
    assert not set(fields.training.keys) & set(fields.validation.keys)
    other = prepared(WEATHER + 100 * WEATHER.time.isin(days), "temperature")[0]
    assert other.encoding.targets[0].centre == fields.encoding.targets[0].centre
    np.testing.assert_array_equal(other.background.climatology, fields.background.climatology)


def test_a_single_frame_holds_out_patches_and_has_no_sea():
    fields = prepared(WEATHER.isel(time=0), "temperature")[0]
    assert not (fields.training.visible & fields.validation.scored).any()
    assert fields.background.domain.all()
    assert not fields.background.climatology.size
    pool = windows.pool(fields, fields.training, (24, 32), np.random.default_rng(0), None, EXACT, False)
    assert np.isnan(pool.y[0][fields.validation.scored]).all()


def test_a_large_field_is_read_in_patches_that_line_up(monkeypatch):
    rows, columns = np.indices((150, 200))
    place = xr.DataArray(1000.0 * rows + columns, dims=("y", "x"))
    data = xr.Dataset({"v": place.expand_dims(frame=40), "place": place})
    fields, sizes, read = prepared(data, "v", ["place"])[0], [], Part.read
    monkeypatch.setattr(windows, "WHOLE_POOL", 2**16)
    monkeypatch.setattr(windows, "_PARTIAL_POOL", 2**19)
    monkeypatch.setattr(Part, "read", lambda *given: (sizes.append((found := read(*given)).size), found)[1])
    pool = windows.pool(fields, fields.training, (16, 16), np.random.default_rng(0), None, EXACT, True)
    task = jax.jit(lambda key: pool.draw(key, 64))(jax.random.key(0))
    frames = task.context
    assert sum(sizes) < data.v.size / 3
    np.testing.assert_allclose(frames.y, frames.side, atol=0.01)
    np.testing.assert_allclose(
        np.where(np.isnan(frames.climatology), frames.y, frames.climatology), frames.y, atol=1e-5
    )
    assert not (frames.live & task.target.live).any()
    assert frames.live.mean(axis=(1, 2, 3)).min() < 0.01 < 0.6 < frames.live.mean(axis=(1, 2, 3)).max()


@pytest.mark.parametrize(
    ("name", "target", "likelihood"),
    [
        ("eobs_iberia_025deg_2000", "rr", "bernoulli-gamma"),
        ("eobs_iberia_050deg_1991_2010", "tx", "gaussian"),
        ("era5_morocco_2024_tp_new_cds", "tp", "bernoulli-gamma"),
        ("era5_morocco_2024_t2m_new_cds", "t2m", "gaussian"),
        ("era5_morocco_orography", "orog", "gaussian"),
        ("era5land_sierra_leone_hourly_new_cds", "tp", "bernoulli-gamma"),
        ("era5land_iberia_monthly_old_cds", "u10", "gaussian"),
    ],
)
def test_public_files_are_read_as_they_are(name, target, likelihood):
    fields, (y, _) = prepared(public_file(f"climate/{name}.nc"), target)
    assert fields.encoding.likelihood == likelihood
    assert fields.encoding.lattice.names == ("latitude", "longitude")
    assert np.nanmean(y**2) == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weather: weather.rename(temperature="temp"), "not among.*'elevation', 'temp', 'rain'"),
        (lambda weather: weather.drop_isel(latitude=5), "uneven"),
        (lambda weather: weather.assign(temperature=weather.temperature * np.nan), "all NaN"),
        (lambda weather: weather.assign(temperature=weather.temperature.fillna(9.97e36)), "data.na_values"),
        (
            lambda weather: weather.assign(temperature=weather.temperature.fillna(-9999)),
            "data.na_values=-9999",
        ),
        (
            lambda weather: weather.assign(rain=weather.rain.where(weather.time < weather.time[-1], -999)),
            "data.na_values=-999",
        ),
        (
            lambda weather: [
                weather.temperature,
                weather.drop_vars("temperature").convert_calendar("all_leap"),
            ],
            "all_leap",
        ),
        (lambda weather: [weather, weather.isel(time=[3])], "twice"),
        (
            lambda weather: [
                weather.drop_vars("rain"),
                weather.rain.assign_coords(latitude=weather.latitude + 0.1),
            ],
            "do not align",
        ),
        (
            lambda weather: [
                weather.drop_vars("rain"),
                weather.rain.assign_coords(latitude=weather.latitude + 50),
            ],
            "do not align",
        ),
        (
            lambda weather: [
                weather.drop_vars("rain"),
                weather.rain.assign_coords(time=weather.time + pd.Timedelta("12h")),
            ],
            "and not time",
        ),
        (
            lambda weather: [weather.isel(time=[0]), weather.temperature[1:].assign_attrs(units="K")],
            "Convert",
        ),
    ],
)
def test_bad_fields_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        prepared(change(WEATHER), "temperature", INPUTS)


def test_negative_rain_is_refused_unless_it_is_rounding():
    assert np.nanmin(prepared(WEATHER - 1e-6, "rain", likelihood="bernoulli-gamma")[1][0]) == 0
    with pytest.raises(InputError, match="negative"):
        prepared(WEATHER - 0.5, "rain", likelihood="bernoulli-gamma")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.98])
def test_a_cut_off_file_is_refused(form, unlimited, kept, tmp_path):
    WEATHER.to_netcdf(path := tmp_path / "cut.nc", format=form, engine="netcdf4", unlimited_dims=unlimited)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="cut off"):
        prepared(path, "temperature")


def test_units_are_compared_by_meaning():
    assert all(
        same_units(*pair)
        for pair in [
            ("m s**-1", "m/s"),
            ("degC", "Celsius"),
            ("metres", "m"),
            ("K", None),
            ("K", "kelvin"),
            ("kg m-2 s-1", "kg/m^2/s"),
            ("mm d-1", "mm/day"),
            ("hPa", "mbar"),
            ("1", "1"),
        ]
    )
    assert not any(
        same_units(*pair)
        for pair in [
            ("K", "degC"),
            ("m", "mm"),
            ("mm/day", "mm/h"),
            ("Pa", "hPa"),
            ("%", "1"),
            ("mW", "MW"),
            ("degC", "degF"),
        ]
    )


@pytest.mark.filterwarnings("error::ppl_models.DataWarning")
def test_a_valid_range_spares_rounded_zeros_and_converted_values(tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.00137, "add_offset": 40.0003, "_FillValue": -32767}
    WEATHER.rain.assign_attrs(valid_min=0.0).to_netcdf(
        path := tmp_path / "rain.nc", encoding={"rain": packing}
    )
    for source in (path, (xr.load_dataarray(path) - 5).assign_attrs(valid_min=0.0)):
        assert as_frame(source, DataSettings()).rain.count() == WEATHER.rain.count()
