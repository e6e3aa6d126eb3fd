"""Maps from stations alone, on generated weather whose true field is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import slow

import ppl_models as ppl
from ppl_models.cli.main import main
from ppl_models.data.preprocessor import ModelTraits, Roles
from ppl_models.data.settings import DataSettings
from ppl_models.data.stations import map_query, tiles
from ppl_models.data.stations.training_data import scattered_tasks
from ppl_models.data.training_tasks import TaskSettings

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

CRS = {"crs": ((), 0, {"grid_mapping_name": "latitude_longitude", "crs_wkt": "GEOGCS[...]"})}
OLD, HILLS = ppl.example("stations"), ppl.example("hills").assign_coords(CRS)
TRUTH = ppl.example("fronts", seed=1).isel(time=slice(0, 120, 15))
NEW = ppl.example("stations", seed=1).loc[lambda rows: rows.date.isin(TRUTH.time.to_numpy())]
PLACES = ["latitude", "longitude"]


def tasks_of(data, settings=None, **roles):
    roles = Roles("temperature", **{"inputs": "elevation"} | roles)
    with scattered_tasks(
        data, roles, DataSettings(**settings or {}), TaskSettings(), ModelTraits(), 0
    ) as tasks:
        return tasks


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("stations") / "run.nc"
    ppl.fit(
        [OLD, HILLS], "temperature", inputs="elevation", settings={"train.steps": 200, "train.batch_size": 4}
    ).save(path)
    return path


@pytest.fixture(scope="module")
def run(path):
    return ppl.load(path)


@pytest.fixture(scope="module")
def mapped(run):
    return run.predict(context=NEW, draws=2)


def test_the_map_is_near_the_truth_and_its_intervals_hold(run, mapped):
    errors, score = mapped["mean"] - TRUTH.temperature, run.score(TRUTH, context=NEW)
    assert (run.predictor.traits.name, run.check().converged, score.basis) == ("kriging", True, "test")
    assert "9 held-out stations" in run.check().facts["held_out"]
    assert errors.notnull().all()
    assert score.rmse == pytest.approx(float(np.mean(errors**2)) ** 0.5, rel=1e-3)
    assert score.rmse < 0.25 * TRUTH.temperature.std(PLACES).mean()
    assert 0.85 < score.coverage < 0.98
    assert score.joint_log_likelihood > score.log_likelihood + 0.3
    assert mapped["mean"].encoding["grid_mapping"] == "crs"
    xr.testing.assert_equal(mapped.time, TRUTH.time.assign_coords(CRS))


def test_draws_are_maps_that_join_up_however_they_are_tiled(run, mapped, monkeypatch):
    errors = (mapped.draws - mapped["mean"]) / mapped.sd
    assert 0.8 < errors.std() < 1.2
    assert xr.corr(errors, errors.shift(longitude=1)) > 0.4
    whole = run.predict(context=NEW[:50], draws=2, smooth=True)
    monkeypatch.setattr(tiles, "_MOST_TARGETS", 300)
    monkeypatch.setattr(map_query, "_CELLS_AT_ONCE", 600)
    xr.testing.assert_allclose(run.predict(context=NEW[:50], draws=2, smooth=True), whole, atol=0.02)


def test_a_place_gets_what_its_cell_gets_and_its_own_elevation_counts(run, mapped):
    place = pd.DataFrame({"lat": [42.5], "lon": [3.25 - 360]})
    result, cell = run.predict(place, context=NEW), mapped.sel(latitude=42.5, longitude=3.25)
    np.testing.assert_allclose(result[["mean", "sd"]].T, [cell["mean"], cell.sd], atol=2e-3)
    height = HILLS.elevation.sel(latitude=42.5, longitude=3.25).item()
    higher = run.predict(place.assign(Altitude=height + 300), context=NEW)
    assert np.mean(result["mean"] - higher["mean"]) == pytest.approx(1.8, abs=0.4)


def test_the_command_reads_stations_as_a_spreadsheet_saves_them(path, mapped, tmp_path):
    rows = NEW.sample(frac=1, random_state=0).rename(columns={"date": "Time", "latitude": "LAT"})
    rows.to_csv(context := tmp_path / "new.csv", sep=";", decimal=",", date_format="%d %b %Y", index=False)
    for verb, out in (("predict", "map.nc"), ("plot", "map.png")):
        with pytest.raises(SystemExit, match="0"):
            main([verb, str(path), "--context", str(context), "--out", str(tmp_path / out)])
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "map.nc")["mean"], mapped["mean"], atol=2e-3)


def test_the_plot_has_the_stations_and_the_map(run, mapped):
    context, mean, _ = ppl.plot_fields(run, NEW, count=1, draws=0).axes[:3]
    first = NEW[NEW.date == NEW.date.min()]
    np.testing.assert_allclose(context.collections[1].get_offsets(), first[PLACES[::-1]])
    np.testing.assert_allclose(context.collections[1].get_array(), first.temperature, atol=1e-4)
    np.testing.assert_allclose(mean.collections[0].get_array(), mapped["mean"][0], atol=2e-3)


@pytest.mark.slow
def test_sensors_go_where_there_are_no_stations(run):
    sites = ppl.suggest(run, HILLS, context=NEW[NEW.longitude < 4], n=2)
    assert (sites.longitude > 5).all()


@pytest.mark.parametrize(
    ("data", "context", "message"),
    [
        (
            None,
            NEW.assign(temperature=1.8 * NEW.temperature + 32, elevation=3.3 * NEW.elevation),
            "same units",
        ),
        (TRUTH, NEW.assign(date=NEW.date + pd.Timedelta(hours=12)), "match exactly"),
        (NEW.assign(date="2031-01-01"), NEW, "match exactly"),
        (None, [NEW, HILLS.rename(elevation="soil")], "takes only"),
        (HILLS.elevation.assign_attrs(units="ft"), NEW, "units 'ft'"),
        (HILLS, None, "no frames"),
        (None, NEW[:0], "no frames"),
        (None, NEW.assign(date="2020-01-01"), "several readings"),
        (None, NEW[:50].assign(date=NEW.date[0] + pd.to_timedelta(range(50), "s")), "single reading"),
        (None, NEW.rename(columns={"latitude": "longitude", "longitude": "latitude"}), "honest intervals"),
        (HILLS.where(HILLS.longitude > 1, -9999), NEW, "holds -9999"),
    ],
)
def test_what_it_cannot_use_is_refused(run, data, context, message):
    with pytest.raises(ppl.InputError, match=message):
        run.predict(data, context=context)


def test_no_held_out_station_or_day_is_trained_on():
    tasks = tasks_of(OLD.assign(elevation=OLD.station.str[1:].astype(int)), coords=PLACES, series="date")
    training, target, context = tasks.sampler.points, tasks.validation.target, tasks.validation.context
    trained, held, given = ({*one.side[one.present][:, 0]} for one in (training, target, context))
    assert (len(trained), len(held), trained & held, given) == (51, 9, set(), trained)
    assert len(training.x) == 102


@pytest.mark.parametrize(
    ("data", "roles", "message"),
    [
        ([OLD, HILLS], {"inputs": None}, "none is an input"),
        ([OLD.rename(columns={"latitude": "longitude", "longitude": "latitude"}), HILLS], {}, "swapped"),
        ([OLD.assign(time="12:00"), HILLS], {}, "apart from their dates"),
        ([OLD[OLD.station < "S05"], HILLS], {}, "4 station"),
        ([OLD.assign(temperature=OLD.temperature.where(OLD.station < "S04")), HILLS], {}, "3 station"),
        ([OLD.rename(columns={"date": "day"}), HILLS], {}, "several readings"),
        ([OLD.assign(date=OLD.date + pd.to_timedelta(OLD.index, "s")), HILLS], {}, "single reading"),
        ([OLD, HILLS.where(HILLS.longitude > 1, -9999)], {}, "holds -9999"),
        ([OLD.drop(columns="latitude"), HILLS], {}, "two coordinates"),
        ([OLD, TRUTH, TRUTH.coarsen(latitude=2, longitude=2).mean()], {}, "several grids"),
    ],
)
def test_stations_that_cannot_be_trained_on_are_refused(data, roles, message):
    with pytest.raises(ppl.InputError, match=message):
        tasks_of(data, **roles)


def test_a_position_given_to_other_digits_is_the_same_station_whatever_its_columns_are_called():
    rows = OLD.assign(latitude=OLD.latitude + 1e-4 * np.sin(OLD.index)).rename(
        columns={"latitude": "Site lat"}
    )
    tasks = tasks_of([rows[:900], rows[900:], HILLS], coords=["longitude", "Site lat"])
    assert tasks.stations == (51, 9)


def test_a_map_that_is_given_has_the_last_word_or_is_said_to_be_unused(run):
    first, west = NEW[:50], HILLS.where(HILLS.longitude < 4)
    assert (run.predict(west, context=first).sd.notnull() == west.elevation.notnull()).all()
    with pytest.warns(ppl.DataWarning, match="not its 'Band1'"):
        run.predict(HILLS.rename(elevation="Band1"), context=first)
    with pytest.warns(ppl.DataWarning, match="not from 'height'"):
        run.predict(context=first.rename(columns={"elevation": "height"}))


def test_a_score_leaves_out_the_context_in_any_precision(run):
    with pytest.warns(ppl.DataWarning, match="Left out 100 row"):
        run.score(NEW.astype({"temperature": "f4", "latitude": "f4"}), context=NEW.iloc[::2][:100])


def test_a_network_across_the_date_line_is_encoded_as_any_other():
    moved = OLD.assign(longitude=(OLD.longitude + 176 + 180) % 360 - 180)
    first, second = (tasks_of(rows, coords=PLACES).sampler.points for rows in (OLD, moved))
    np.testing.assert_allclose(first.x, second.x, atol=1e-4)


@pytest.mark.slow
def test_a_coarse_field_is_a_drift_with_or_without_stations():
    def coarse(field):
        return field.temperature.coarsen(latitude=4, longitude=4).mean() + 2

    run = ppl.fit([OLD, HILLS, coarse(ppl.example("fronts"))], "temperature", inputs="elevation")
    both, alone = (
        float(np.mean((run.predict(context=context)["mean"] - TRUTH.temperature) ** 2)) ** 0.5
        for context in ([NEW, coarse(TRUTH)], coarse(TRUTH))
    )
    assert both < alone < 1.0
    assert run.score(TRUTH, context=coarse(TRUTH)).rmse == pytest.approx(alone, rel=1e-3)
    assert len(run.predict(NEW[PLACES][:2], context=coarse(TRUTH))) == 2 * len(TRUTH.time)


@pytest.mark.parametrize(
    "likelihood", [slow("hurdle"), slow("bernoulli-gamma"), slow("poisson"), slow("negative-binomial")]
)
def test_rain_and_counts_stay_within_their_support(likelihood):
    old, new = (
        rows.assign(
            rain=np.maximum(14 - rows.temperature, 0).round(int(likelihood in ("hurdle", "bernoulli-gamma")))
        )
        for rows in (OLD, NEW)
    )
    run = ppl.fit([old, HILLS], "rain", inputs="elevation", settings={"model.likelihood": likelihood})
    mapped, truth = run.predict(context=new, draws=2), np.maximum(14 - TRUTH.temperature, 0)
    assert mapped.draws.min() == mapped["lower"].min() == 0
    assert np.abs(mapped["mean"] - truth).mean() < 0.3 * np.abs(truth - truth.mean()).mean()


@pytest.mark.slow
def test_many_stations_are_kriged_from_the_nearest(monkeypatch):
    from ppl_models.data.datasets.examples import stations

    old, new = stations(600), stations(600, seed=1).loc[lambda rows: rows.date.isin(TRUTH.time.to_numpy())]
    run = ppl.fit([old, HILLS], "temperature", inputs="elevation")
    score = run.score(TRUTH, context=new)
    assert score.rmse < 0.25
    assert score.coverage > 0.85
