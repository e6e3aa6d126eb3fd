import jax
import numpy as np
import pytest
from field_support import SMALL as ON_A_GRID

import ppl_models as ppl

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

VISITS = ppl.example("visits").query("patient <= 40")
NEW = ppl.example("visits", seed=1).query("patient <= 20")
SMALL = {"model.name": "cnp", "model.width": 8, "train.optimiser": "adam", "train.steps": 200}
BRIEF = {"train.optimiser": "adam", "train.steps": 200}


@pytest.fixture(scope="module")
def earlier():
    return ppl.fit(VISITS, "marker", series="patient", coords="day", settings=SMALL)


def test_it_starts_from_the_earlier_run_with_its_columns_and_never_ends_worse(earlier):
    tuned = ppl.fit(NEW, from_run=earlier, settings=BRIEF | {"train.learning_rate": 1e3})
    assert tuned.check().facts["best_step"] == 0
    rows = {"data": NEW[1::2], "context": NEW[::2]}
    np.testing.assert_allclose(tuned.predict(**rows)["mean"], earlier.predict(**rows)["mean"], rtol=1e-5)
    assert tuned.score(VISITS[1::2], context=VISITS[::2]).basis == "training"
    training, validation, kept = ppl.plot_training(tuned).axes[0].lines
    np.testing.assert_array_equal(validation.get_ydata(), tuned.datatree["training"]["validation"])
    assert kept.get_xdata()[0] == training.get_xdata()[0] == 0


@pytest.mark.parametrize("name", ["marker", "other"])
def test_data_in_other_units_are_scaled_afresh(earlier, name):
    frame = NEW.assign(marker=1000 * NEW.marker).rename(columns={"marker": name})
    tuned = ppl.fit(frame, name, series="patient", coords="day", from_run=earlier, settings=BRIEF)
    before, after = (
        run.score(rows[1::2], context=rows[::2]).rmse for run, rows in ((earlier, NEW), (tuned, frame))
    )
    assert after == pytest.approx(1000 * before, rel=0.25)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "acnp"}, "cannot change"),
        ({"settings": {"model.width": 16}}, "cannot change"),
        ({"inputs": ["day"], "target": "other", "series": "patient", "coords": "day"}, "0 side feature"),
    ],
)
def test_what_cannot_go_on_is_refused(earlier, arguments, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(NEW.assign(other=NEW.marker), from_run=earlier, **arguments)


@pytest.mark.slow
def test_a_field_goes_on_with_its_scaling_on_another_grid():
    weather = ppl.example("weather")
    first = ppl.fit(weather, "temperature", inputs=["elevation"], settings=ON_A_GRID | {"train.steps": 20})
    part = weather.isel(time=slice(12), longitude=slice(16))
    tuned = ppl.fit(part, from_run=first, settings={"train.steps": 60, "train.batch_size": 4})
    assert tuned.preprocessor.encoding.targets[0].scale == first.preprocessor.encoding.targets[0].scale
    assert tuned.predictor.history[-1, 2] > tuned.predictor.history[0, 2]
    assert jax.tree.structure(tuned.predictor.network) == jax.tree.structure(first.predictor.network)
