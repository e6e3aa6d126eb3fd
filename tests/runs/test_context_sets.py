"""Earlier frames and coarser grids as context, on a field whose best forecast is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from field_support import SMALL, prepared
from scipy.ndimage import gaussian_filter
from support import slow

import ppl_models as ppl
from ppl_models.cli.main import main
from ppl_models.data.grids.preprocessor import GridPreprocessor
from ppl_models.data.preprocessor import ModelTraits, Request
from ppl_models.data.query import PredictFn, Prediction
from ppl_models.data.settings import DataSettings

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

MEMORY, NEWS = -0.8, 0.6  # A day is the opposite of the last, so that persistence is worse than a constant.


def alternating(days, start, seed):
    white = np.random.default_rng(seed).normal(size=(days, 12, 16))
    values = (smooth := gaussian_filter(white, (0, 1.5, 1.5), mode="wrap")) / smooth.std()
    for day in range(1, days):
        values[day] = MEMORY * values[day - 1] + NEWS * values[day]
    coords = {"time": pd.date_range(start, periods=days), "lat": np.arange(12) / 4, "lon": np.arange(16) / 4}
    return xr.DataArray(values, coords, name="v", attrs={"units": "K"})


def coarse(field):
    return field.coarsen(lat=2, lon=2).mean()


OLD, NEW = alternating(200, "2020-01-01", 0), alternating(33, "2024-02-10", 1)


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    path = tmp_path_factory.mktemp("forecast") / "run.nc"
    settings = SMALL | {
        "train.steps": 500,
        "train.window": 12,
        "model.lead": 1,
        "score.autoregressive": False,
    }
    ppl.fit(OLD, "v", settings=settings).save(path)
    return path


def test_a_forecast_comes_near_the_best_and_covers(forecast):
    score = ppl.load(forecast).score(NEW[1:], context=NEW)
    best = float(np.sqrt(np.mean((NEW[1:].values - MEMORY * NEW[:-1].values) ** 2)))
    assert 0.98 * best < score.rmse < 1.15 * best
    assert 0.84 < score.coverage < 0.96


def test_a_forecast_sees_nothing_of_its_own_day_or_of_later_ones(forecast):
    run, changed = ppl.load(forecast), NEW.where(NEW.time < NEW.time[16], -NEW)
    first, second = (run.predict(NEW[1:], context=context)["mean"] for context in (NEW, changed))
    xr.testing.assert_equal(first[:16], second[:16])
    assert np.abs(first[16] - second[16]).mean() > 0.5


def test_with_no_targets_each_day_of_the_context_gives_the_next(forecast, tmp_path):
    NEW[:-1].to_netcdf(recent := tmp_path / "recent.nc")
    with pytest.raises(SystemExit, match="0"):
        main(["predict", str(forecast), "--context", str(recent), "--out", str(tmp_path / "next.nc")])
    expected = ppl.load(forecast).predict(NEW[1:], context=NEW)
    xr.testing.assert_allclose(xr.load_dataset(tmp_path / "next.nc"), expected)


@pytest.mark.parametrize(
    ("data", "context", "message"),
    [
        (NEW[:1], NEW, "share no frame"),
        (NEW[1], NEW[0].drop_vars("time"), "need times"),
        (NEW[1].drop_vars("time"), None, "need times"),
        (NEW, coarse(NEW), "do not align"),
        (None, NEW.assign_coords(time=range(33)), "need times"),
        (NEW, NEW.convert_calendar("noleap"), "no date in the noleap calendar"),
    ],
)
def test_a_context_that_a_forecast_cannot_use_is_refused(forecast, data, context, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.load(forecast).predict(data, context=context)


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (OLD[:8], {"model.lags": 5}, "too few"),
        (OLD.rename(time="member").drop_vars("member"), {"model.lead": 1}, "dimension of dates"),
        (OLD, {"model.lags": 1, "model.preset": "thesis"}, "no effect"),
        (OLD, {"model.lead": -2, "model.lags": 1}, "must reach the target"),
        ([OLD, coarse(NEW)], {}, "share no frame"),
        ([OLD, coarse(OLD).assign_attrs(units="degC")], {}, "units"),
    ],
)
def test_sets_that_cannot_be_trained_on_are_refused(data, settings, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(data, "v", settings=settings)


@pytest.mark.parametrize("model", [slow("convcnp"), slow("convlnp"), slow("acnp")])
def test_a_coarser_grid_and_an_earlier_day_each_help_and_either_may_be_missing(model, tmp_path):
    settings = SMALL | {"train.steps": 1200, "train.window": 16, "model.lags": 1, "model.width": 16}
    ppl.fit([OLD, coarse(OLD) + 1], "v", model=model, settings=settings).save(tmp_path / "run.nc")
    run, truth, before, blurred = ppl.load(tmp_path / "run.nc"), NEW[1::2], NEW[::2], coarse(NEW) + 1
    both, earlier, coarser = (
        float((run.predict(truth, context=context)["mean"] - truth).std())
        for context in ([before, blurred], before, blurred)
    )
    assert max(both, coarser) < 0.25
    assert 0.95 * NEWS < earlier < 0.85


def test_a_field_from_a_coarser_one_alone_has_the_times_and_the_projection_of_training():
    crs = {"crs": ((), 0, {"grid_mapping_name": "latitude_longitude"}), "lat": OLD.lat.assign_attrs(axis="Y")}
    fields, _ = prepared([OLD.assign_coords(crs), coarse(OLD)], "v")
    request = Request([], coarse(NEW), DataSettings(), ModelTraits(), seed=0)
    with GridPreprocessor(fields.encoding, fields.background, np.array([])).query(request) as query:
        result = query.result(PredictFn(lambda batch: Prediction({}), 0.9, 0))
    assert (result.sd.encoding["grid_mapping"], result.crs.attrs, result.lat.axis) == (
        "crs",
        crs["crs"][2],
        "Y",
    )
    np.testing.assert_array_equal(result.time, NEW.time)


def test_a_negative_lead_gives_a_frame_the_day_before_it_and_the_day_after():
    fields, _ = prepared(OLD, "v", lead=-1, lags=2)
    request, (variable,) = (
        Request(NEW[[5]], NEW, DataSettings(), ModelTraits(), seed=0),
        fields.encoding.targets,
    )
    with GridPreprocessor(fields.encoding, fields.background, np.array([])).query(request) as query:
        ((_, cells),) = query.contexts()
    expected = variable.to_model(NEW[[5, 4, 6]].transpose(..., "time").to_numpy())
    np.testing.assert_array_equal(np.concatenate([cells.y, cells.others], axis=-1)[0], expected)


def test_a_coarser_context_leaves_a_frame_the_edges_that_it_had_in_training():
    fields, _ = prepared([OLD, coarse(OLD)], "v")
    request = Request([], coarse(NEW), DataSettings(), ModelTraits(stride=4, reach=30), seed=0)
    with GridPreprocessor(fields.encoding, fields.background, np.array([])).query(request) as query:
        assert (query.box.shape, len(query.scene.keys)) == ((12, 16), 33)
