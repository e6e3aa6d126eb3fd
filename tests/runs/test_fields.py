from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from field_support import SMALL, curvilinear, hidden
from scipy.spatial.distance import pdist
from scipy.stats import norm

import ppl_models as ppl
from ppl_models.data.grids import field_results
from ppl_models.data.grids.lattice import Lattice

pytestmark = pytest.mark.compile_bound

WEATHER, NEW = ppl.example("weather"), ppl.example("weather", seed=1).isel(time=slice(4))
NEW["time"] = NEW.time + pd.Timedelta(days=400)
GAPPY = NEW.assign(temperature=hidden(NEW.temperature, 0.8))
STATIONS = GAPPY.temperature.to_dataframe().dropna().reset_index()


@pytest.fixture(scope="module")
def run():
    return ppl.fit(
        WEATHER, "temperature", inputs="elevation", settings=SMALL | {"train.steps": 600, "score.blocks": 4}
    )


@pytest.fixture(scope="module")
def filled(run):
    return run.predict(GAPPY, context=GAPPY, draws=1)


def test_gaps_are_filled_on_land_with_honest_intervals(run, filled):
    score, gaps = run.score(NEW, context=GAPPY), NEW.temperature.where(GAPPY.temperature.isnull())
    assert (filled["mean"].notnull() == NEW.elevation.notnull()).all()
    assert np.abs(filled["mean"] - GAPPY.temperature).max() < 1e-4
    assert score.rows == gaps.count()
    assert score.rmse == pytest.approx(float(np.mean((gaps - filled["mean"]) ** 2)) ** 0.5, rel=1e-4)
    assert score.log_likelihood == pytest.approx(
        np.nanmean(norm.logpdf(gaps, filled["mean"], filled.sd)), abs=1e-4
    )
    assert score.rmse < 0.3 * gaps.std()
    assert 0.8 < score.coverage < 0.97
    assert score.joint_log_likelihood > score.log_likelihood
    assert (score.basis, run.check().converged) == ("test", True)
    assert {filled[name].units for name in ("mean", "sd", "lower", "upper")} == {"degC"}
    assert run.using({"score.everywhere": True}).predict(GAPPY, context=GAPPY).sd.notnull().all()


def test_the_output_has_the_layout_of_the_input(run, filled):
    def stored(field):
        field = field.isel(latitude=slice(None, None, -1)).transpose(..., "longitude", "time", "latitude")
        return field.rename(latitude="lat", time="valid_time").assign_coords(
            number=0, longitude=field.longitude.astype("f")
        )

    result = run.predict(stored(GAPPY), context=GAPPY, draws=1)
    for name, coordinate in stored(GAPPY).coords.items():
        xr.testing.assert_identical(result[name], coordinate)
    xr.testing.assert_allclose(result, stored(filled))
    assert result.longitude.dtype == "float32"


def test_a_part_of_the_field_is_predicted_as_in_the_whole(run, filled):
    part = {"time": 2, "latitude": slice(5, 14), "longitude": slice(9, 12)}
    xr.testing.assert_allclose(
        run.predict(GAPPY.isel(part), context=GAPPY).sd, filled.sd.isel(part), atol=1e-4
    )
    halves = [GAPPY.isel(time=slice(2)), GAPPY.isel(time=slice(2, None))]
    xr.testing.assert_allclose(run.predict(halves, context=halves[::-1]).sd, filled.sd, atol=1e-4)


@pytest.fixture(scope="module")
def gauged(run):
    return run.predict(GAPPY, context=STATIONS)


def test_stations_are_readings_with_noise(run, filled, gauged, monkeypatch):
    monkeypatch.setattr(field_results, "_MOST_IN_MEMORY", 10)
    stations = STATIONS.assign(time=STATIONS.time.astype(str)).rename(columns={"longitude": "lon"})
    result, is_seen = (
        run.predict(GAPPY.coords.to_dataset(), context=stations, draws=2),
        GAPPY.temperature.notnull(),
    )
    xr.testing.assert_allclose(result.drop_vars("draws"), gauged, atol=1e-4)
    assert np.abs(gauged["mean"] - filled["mean"]).mean() < 0.3
    assert (
        3 * filled.sd.where(is_seen).mean()
        < gauged.sd.where(is_seen).mean()
        < gauged.sd.where(~is_seen).mean()
    )
    assert (result.draws.std("draw") > 0).where(is_seen).min() == 1


def test_a_station_counts_where_it_stands_within_its_cell(run):
    """On a slope of the climatology, a reading that is taken for its cell's would be off by half a step."""
    day = NEW.temperature[0]
    places = STATIONS[STATIONS.time == STATIONS.time.min()].assign(
        longitude=lambda rows: rows.longitude + 0.12
    )
    readings = day.interp(places[["latitude", "longitude"]].to_xarray()).to_numpy()
    placed = places.assign(temperature=readings).dropna()
    errors = [
        float(np.abs(run.predict(NEW.isel(time=[0]), context=context)["mean"][0] - NEW.temperature[0]).mean())
        for context in (placed, placed.assign(longitude=placed.longitude - 0.12))
    ]
    assert errors[0] < 0.9 * errors[1]


def test_places_are_scored_where_they_are_predicted(run):
    places = STATIONS.assign(latitude=STATIONS.latitude + 0.1)[STATIONS.latitude.between(42, 44)]
    places, context = places[places.longitude.between(4.1, 6)], GAPPY.where(GAPPY.longitude < 4)
    context = context.temperature
    errors = run.predict(places, context=context)["mean"] - places.temperature
    assert run.score(places, context=context).rmse == pytest.approx(np.mean(errors**2) ** 0.5, rel=1e-3)


def test_a_field_and_stations_make_one_context(run):
    west, east = NEW.temperature.where(NEW.longitude < 4), STATIONS[STATIONS.longitude > 4]
    both, alone = (run.predict(NEW, context=context)["mean"] for context in ([west, east], west))
    assert np.abs(both - west).max() < 1e-4
    assert np.abs(both - NEW.temperature).mean() < 0.6 * np.abs(alone - NEW.temperature).mean()
    with pytest.warns(ppl.DataWarning, match="the field has a value"):
        run.predict(NEW, context=[west, STATIONS])


def test_places_are_interpolated_without_a_ripple(run, filled):
    places = pd.DataFrame(
        {"time": NEW.time[1].to_numpy(), "latitude": 42.6, "longitude": np.arange(2, 5, 1 / 16)}
    )
    expected = filled.isel(time=1).interp(latitude=42.6, longitude=places.longitude.to_numpy())
    result = run.predict(places, context=GAPPY)
    for name in ("mean", "sd", "upper"):
        np.testing.assert_allclose(result[name], expected[name], atol=1e-3)


def test_another_region_needs_its_own_side_inputs(run):
    truth, moved = (field.assign_coords(longitude=field.longitude + 100.1) for field in (NEW, GAPPY))
    assert run.score(truth, context=moved).rmse < 0.4 * NEW.temperature.std()
    with pytest.raises(ppl.InputError, match="only on the training grid"):
        run.predict(moved.temperature, context=moved.temperature)


def test_the_file_predicts_again(run, filled, tmp_path):
    run.save(tmp_path / "run.nc")
    loaded = ppl.load(tmp_path / "run.nc")
    assert loaded.check() == run.check()
    xr.testing.assert_identical(loaded.predict(GAPPY, context=GAPPY, draws=1), filled)


def test_what_is_done_for_want_of_data_is_said(run):
    with pytest.warns(ppl.DataWarning, match="3 frame.* no context"):
        run.predict(GAPPY, context=GAPPY.isel(time=0))
    with pytest.warns(ppl.DataWarning, match="random half"):
        assert run.score(WEATHER.isel(time=slice(4))).basis == "training"


@pytest.mark.parametrize(
    ("data", "context", "message"),
    [
        (GAPPY, GAPPY.temperature.assign_attrs(units="K"), "units 'K'"),
        (GAPPY, GAPPY.assign_coords(latitude=GAPPY.latitude + 0.1), "do not align"),
        (GAPPY.isel(latitude=slice(None, None, 2)), None, "trained on one every 0.25"),
        (GAPPY, STATIONS.rename(columns={"latitude": "longitude", "longitude": "latitude"}), "swapped"),
        (GAPPY, WEATHER, "share no frame"),
        (GAPPY, STATIONS.assign(date=STATIONS.time, time="12:00"), "apart from their dates"),
        (GAPPY, STATIONS.rename(columns={"latitude": "y", "longitude": "x"}), "coordinate column"),
        (GAPPY, GAPPY.expand_dims(member=[0, 1]), "varies along member"),
        (GAPPY, [GAPPY, GAPPY.rain.rename("wind")], "takes only"),
        (GAPPY[{"time": [0, 1]}], GAPPY[{"time": [0, 2]}], "model.lags"),
        (GAPPY, GAPPY.rain, "not among"),
        (GAPPY, STATIONS.assign(temperature=STATIONS.temperature + 273), "far outside"),
        (GAPPY, GAPPY.temperature.fillna(-9999), "data.na_values=-9999"),
        (GAPPY, STATIONS.assign(elevation=3e4), "Check its units"),
    ],
)
def test_data_that_do_not_fit_together_are_refused(run, data, context, message):
    with pytest.raises(ppl.InputError, match=message):
        run.predict(data, context=context)


def test_suggestions_are_new_cells_that_lie_apart(run, filled):
    chosen = ppl.suggest(run, day := GAPPY.isel(time=[0]), context=day, n=3, each=True)
    assert chosen.score.iloc[0] == pytest.approx(float(filled.sd[0].max()), rel=1e-4)
    assert chosen.merge(STATIONS).empty
    assert len(chosen.drop_duplicates(["latitude", "longitude"])) == 3
    each = ppl.suggest(run, GAPPY, context=GAPPY, strategy="ucb", minimize=True, exploration=0, each=True)
    gaps = filled["mean"].where(GAPPY.temperature.isnull())
    np.testing.assert_allclose(each.score, gaps.min(["latitude", "longitude"]), rtol=1e-5)


def test_sensors_go_to_the_half_that_has_none(run):
    west = NEW.assign(temperature=NEW.temperature.where(NEW.longitude < 4))
    sites = ppl.suggest(run.using({"score.blocks": 8}), west, context=west, n=3)
    assert (sites.longitude > 4.4).all()
    assert pdist(sites[["latitude", "longitude"]]).min() > 0.7
    assert sites.score.is_monotonic_decreasing


def test_a_map_with_no_time_stands_for_each_time_of_the_context(run, gauged):
    xr.testing.assert_allclose(run.predict(GAPPY.elevation, context=STATIONS), gauged, atol=1e-4)


def test_the_dates_beside_a_static_map_are_the_targets(run, filled):
    with pytest.warns(ppl.DataWarning, match="3 time.s. that the targets lack"):
        found = run.predict(GAPPY.drop_vars(["temperature", "rain"]).isel(time=[3]), context=GAPPY)
    xr.testing.assert_allclose(found["mean"], filled["mean"][3:], atol=1e-4)


def test_a_pool_without_a_place_is_refused(run):
    with pytest.raises(ppl.InputError, match="no candidate"):
        ppl.suggest(run, STATIONS[:0], context=GAPPY)


def test_the_maps_show_what_is_predicted(run, gauged):
    figure = ppl.plot_fields(run, STATIONS, count=1, draws=1)
    np.testing.assert_allclose(
        figure.axes[2].collections[0].get_array().filled(np.nan), gauged["mean"][0], atol=1e-4
    )
    first = STATIONS[STATIONS.time == STATIONS.time.min()]
    np.testing.assert_array_equal(
        figure.axes[0].collections[1].get_offsets(), first[["longitude", "latitude"]]
    )
    assert figure.axes[0].get_xlim() == (-0.125, 7.875)
    assert figure.axes[0].get_aspect() == pytest.approx(1 / np.cos(np.radians(NEW.latitude.mean())))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "convgnp"}, "does not work on a grid"),
        ({"inference": "nuts"}, "no latent"),
        ({"settings": {"model.spacing": 2}}, "no effect on this convcnp on a grid"),
        ({"settings": {"model.global_latent": True}}, "no effect"),
        ({"settings": {"train.context_share": [0.5, 0.1]}}, "lower and a higher"),
        ({"settings": {"train.windwo": 5}}, r"train\.window"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(arguments, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(WEATHER, "temperature", **arguments)


def test_stations_as_services_write_them_give_the_same_field(run, gauged):
    stations = STATIONS.assign(
        DATE=STATIONS.time.dt.strftime("%Y%m%d").astype(int), longitude=STATIONS.longitude + 360
    )
    result = run.predict(GAPPY.coords.to_dataset(), context=stations.drop(columns="time"))
    xr.testing.assert_allclose(result, gauged, atol=1e-4)


def test_stations_of_several_days_without_dates_are_refused(run):
    rows = NEW.temperature.to_dataframe().dropna().reset_index().rename(columns={"time": "when"})
    with pytest.raises(ppl.InputError, match="no dates to tell them apart"):
        run.predict(GAPPY, context=rows)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"latitude": np.nan}, "lack a coordinate"),
        ({"time": STATIONS.time + pd.Timedelta(hours=7)}, "other hours"),
        ({"temperature": STATIONS.temperature + 8}, "differ widely"),
        ({"latitude": -60}, "far off the grid"),
    ],
)
def test_stations_that_cannot_be_used_as_they_are_get_a_warning(run, change, message):
    with pytest.warns(ppl.DataWarning, match=message):
        run.predict(GAPPY, context=pd.concat([STATIONS, STATIONS.assign(**change)[:9]]))


def test_a_place_off_the_training_grid_is_said_to_cost_the_others_their_climatology(run):
    places = pd.DataFrame({"time": NEW.time[0].to_numpy(), "latitude": [42.6, 38], "longitude": 3})
    with pytest.warns(ppl.DataWarning, match="off the training grid|lack the input"):
        assert run.predict(places, context=GAPPY).sd.isna().tolist() == [False, True]


def test_thompson_sampling_without_a_latent_is_not_greedy(run):
    places = pd.DataFrame({"time": NEW.time[0].to_numpy(), "latitude": [42.6, 43.1], "longitude": 3})
    context = GAPPY.where(GAPPY.longitude > 4)
    chosen = [ppl.suggest(run, places, context=context, strategy="thompson", seed=seed) for seed in range(3)]
    assert all(abs(suggestion.score - suggestion["mean"]).item() > 1e-3 for suggestion in chosen)


@pytest.mark.parametrize(("value", "message"), [(-9999, "holds -9999"), (-1, "goes down to -1")])
def test_stray_values_in_rain_are_refused(value, message):
    rain = WEATHER.rain.copy()
    rain[0, 12, 12:14] = value
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(rain, "rain")


def test_stations_and_places_count_with_their_own_elevation(run, gauged):
    """The example cools by 6 degrees in 1,000 m."""
    stations = GAPPY[["temperature", "elevation"]].to_dataframe().dropna().reset_index()
    higher = np.random.default_rng(0).uniform(-300, 600, len(stations))
    stations = stations.assign(
        elevation=stations.elevation + higher, temperature=stations.temperature - 0.006 * higher
    )
    result = run.predict(GAPPY, context=stations)
    assert np.abs(result["mean"] - gauged["mean"]).max() < 0.3
    place = {"time": NEW.time[1].to_numpy(), "latitude": 42.6, "longitude": 3.1}
    low, high = run.predict(pd.DataFrame(place | {"Altitude": [1000, 2000]}), context=GAPPY).to_dict(
        "records"
    )
    assert low["mean"] - high["mean"] == pytest.approx(6, abs=0.4)
    assert high["lower"] < high["mean"] < high["upper"] < low["lower"]


def test_a_station_file_in_netcdf_is_a_context(run, gauged, tmp_path):
    STATIONS.rename_axis("obs").to_xarray().drop_vars("obs").to_netcdf(tmp_path / "stations.nc")
    xr.testing.assert_allclose(run.predict(GAPPY, context=tmp_path / "stations.nc").sd, gauged.sd, atol=1e-4)
    stations = xr.load_dataset(tmp_path / "stations.nc")
    with pytest.raises(ppl.InputError, match="in the units 'degF'"):
        run.predict(
            GAPPY, context=stations.assign(temperature=stations.temperature.assign_attrs(units="degF"))
        )


def test_longitudes_may_count_from_any_meridian_and_a_crs_is_kept(run, filled):
    crs = {"spatial_ref": ((), 0, {"grid_mapping_name": "latitude_longitude", "crs_wkt": "GEOGCS[...]"})}
    turned = GAPPY.assign_coords(longitude=GAPPY.longitude + 360, **crs)
    result = run.predict(
        turned, context=GAPPY.assign(temperature=GAPPY.temperature.assign_attrs(units="Celsius"))
    )
    np.testing.assert_allclose(result["mean"], filled["mean"], atol=1e-5)
    assert result["mean"].encoding["grid_mapping"] == "spatial_ref"
    assert result.spatial_ref.crs_wkt == "GEOGCS[...]"


def on_another_grid(run, lattice, background):
    encoding = run.preprocessor.encoding.model_copy(update={"lattice": lattice})
    return replace(run, preprocessor=replace(run.preprocessor, encoding=encoding, background=background))


def test_a_global_grid_has_no_seam(run):
    """The island's 32 columns are stretched round the globe, with Greenwich through its middle."""
    lattice = run.preprocessor.encoding.lattice.model_copy(update={"step": (0.25, 11.25), "middle": 174.375})
    rolled = run.preprocessor.background._make(
        np.roll(layer, 16, axis=1) for layer in run.preprocessor.background
    )
    world = on_another_grid(run, lattice, rolled)
    east = GAPPY.roll(longitude=16).assign_coords(longitude=11.25 * np.arange(32))
    west = east.assign_coords(longitude=(east.longitude + 180) % 360 - 180).sortby("longitude")
    first, second = (world.predict(field, context=field) for field in (east, west))
    np.testing.assert_allclose(first["mean"].roll(longitude=16), second["mean"], atol=1e-5)
    inland = {"latitude": slice(6, 18), "longitude": slice(12, 20)}
    np.testing.assert_allclose(
        second.sd[inland], run.predict(GAPPY, context=GAPPY).sd[inland], rtol=0.1, atol=0.01
    )
    region = west.sel(longitude=slice(-50, 50))
    xr.testing.assert_allclose(
        world.predict(region, context=east).sd, second.sd.sel(longitude=region.longitude), atol=1e-4
    )
    assert (
        world.score(NEW.roll(longitude=16).assign_coords(longitude=east.longitude), context=west).rows
        == run.score(NEW, context=GAPPY).rows
    )


def test_another_curvilinear_grid_is_another_region(run):
    data = curvilinear(GAPPY)
    lattice = Lattice(names=("y", "x"), origin=(0, 0), step=(1, 1))
    positions = np.stack([data.lat, data.lon], axis=-1)
    other = on_another_grid(run, lattice, run.preprocessor.background._replace(positions=positions))
    assert other.predict(data.temperature, context=data.temperature).sd.notnull().any()
    moved = data.temperature.assign_coords(lat=data.lat + 5)
    with pytest.raises(ppl.InputError, match="only on the training grid"):
        other.predict(moved, context=moved)
    with pytest.raises(ppl.InputError, match="do not align"):
        other.predict(data, context=moved)
