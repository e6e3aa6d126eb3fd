import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy.signal import lfilter

import ppl_models as ppl

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

SMALL = {"model.width": 8, "model.spacing": 4, "train.optimiser": "adam", "train.learning_rate": 0.01}
DAYS, NOISE = np.arange(2000), np.random.default_rng(0).normal(size=2000)


def forecast(y, **options):
    frame = pd.DataFrame({"day": pd.date_range("2018-01-01", periods=len(y)), "y": y})
    run = ppl.fit(frame[:1500], "y", coords="day", settings=SMALL | {"train.steps": 300})
    return run, frame, run.predict(frame[1500:], context=frame[:1500], **options)


def test_seasons_need_no_flag_and_a_forecast_reaches_far_beyond_the_window(tmp_path):
    cycles = 20 + 8 * np.sin(2 * np.pi * DAYS / 365.25) + 2 * (DAYS % 7 > 4)
    run, frame, predicted = forecast(cycles + lfilter([1], [1, -0.6], NOISE))
    assert run.check().facts["periods"] == pytest.approx([7, 365.25])
    assert run.check().facts["window"][0] < 200
    assert np.sqrt(np.mean((predicted["mean"] - cycles[1500:]) ** 2)) < 0.5
    assert 0.85 < predicted.eval("lower <= y <= upper").mean() < 0.97
    run.save(tmp_path / "run.nc")
    some = ppl.load(tmp_path / "run.nc").predict(frame[1500::100], context=frame[:1500])
    pd.testing.assert_frame_equal(some, predicted[::100], atol=0.02)
    with pytest.raises(ppl.InputError, match="further from their context"):
        run.predict(pd.DataFrame({"day": ["2035-01-01"]}), context=frame[:1500])


@pytest.mark.slow
def test_a_random_walks_intervals_keep_widening_as_they_should():
    _, _, predicted = forecast(NOISE.cumsum(), draws=32)
    horizon = np.array([10, 40, 120, 250, 499])
    exact = np.sqrt(horizon)
    np.testing.assert_allclose(predicted.sd.iloc[horizon], exact, rtol=0.35)
    assert np.all(np.diff(predicted.sd.iloc[100::20]) > 0)
    draws = predicted.filter(like="draw_").to_numpy()
    assert np.corrcoef(draws[300], draws[499])[0, 1] > 0.6


@pytest.mark.slow
def test_a_latent_process_keeps_its_seasons_in_every_verb_and_fine_tuning_finds_new_ones():
    frame = pd.DataFrame({"day": DAYS[:600], "y": 5 * np.sin(2 * np.pi * DAYS[:600] / 7) + 0.3 * NOISE[:600]})
    brief = {"train.steps": 150, "train.optimiser": "adam", "train.learning_rate": 0.01}
    run = ppl.fit(frame, "y", coords="day", model={"name": "lnp", "width": 8}, settings=brief)
    f = run.infer(frame[-100:], inference="svi").datatree["function"]["f"]
    np.testing.assert_allclose(f.mean(["chain", "draw"]), 5 * np.sin(2 * np.pi * f.day / 7), atol=0.5)
    days = np.arange(600, 610.0)
    curve = handlers.seed(ppl.neural_process, 0)("f", run, frame, days)
    np.testing.assert_allclose(curve, 5 * np.sin(2 * np.pi * days / 7), atol=1)
    other = frame.assign(y=5 * np.sin(2 * np.pi * frame.day / 30) + 0.3 * NOISE[:600])
    assert ppl.fit(other, from_run=run, settings=brief).check().facts["periods"] == pytest.approx(
        [30], abs=0.1
    )
