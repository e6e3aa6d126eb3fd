import arviz
import numpy as np
import pandas as pd
import pytest
from support import slow

import ppl_models as ppl

pytestmark = pytest.mark.compile_bound

VISITS = ppl.example("visits")
NEW = ppl.example("visits", seed=1).query("patient <= 16")
CONTEXT, TARGETS = NEW[::2], NEW[1::2]
SMALL = {"model.width": 8, "model.spacing": 12, "train.optimiser": "adam", "train.learning_rate": 0.01}


def fit(frame, target="marker", steps=500, settings=(), **roles):
    roles = {"series": "patient", "coords": "day"} | roles
    return ppl.fit(frame, target, **roles, settings=SMALL | {"train.steps": steps} | dict(settings))


@pytest.fixture(scope="module")
def run():
    """From a table with gaps, repeated days, days all but equal and a series of one point."""
    odd = pd.DataFrame(
        {"patient": [900, 1, 1, 1], "day": [5, 7, 7, 7 + 1e-9], "marker": [40, np.nan, 41, 42]}
    )
    with pytest.warns(ppl.DataWarning, match="Dropped 1"):
        return fit(pd.concat([VISITS, odd]))


def test_predictions_line_up_with_the_rows_and_use_the_context(run):
    targets = TARGETS.sample(frac=1, random_state=0).astype({"day": "float32"})
    predicted, score = run.predict(targets, context=CONTEXT), run.score(TARGETS, context=CONTEXT)
    pd.testing.assert_frame_equal(predicted[targets.columns], targets)
    assert predicted[["sd_function", "sd_noise"]].isna().all(axis=None)
    error = predicted.marker - predicted["mean"]
    assert score.rmse == pytest.approx(np.mean(error**2) ** 0.5)
    assert score.log_likelihood == pytest.approx(
        np.mean(-0.5 * (error / predicted.sd) ** 2 - np.log(predicted.sd * 2.5066283))
    )
    assert score.coverage == predicted.marker.between(predicted.lower, predicted.upper).mean()
    assert score.rmse < 0.4 * TARGETS.marker.std()
    assert run.check().converged


def test_a_series_is_predicted_alike_whatever_else_is_asked(run):
    together = run.predict(TARGETS, context=CONTEXT, draws=2).query("patient == 3")
    alone = run.predict(TARGETS.query("patient == 3")[::-1], context=CONTEXT[::-1], draws=2)[::-1]
    pd.testing.assert_frame_equal(together, alone, atol=1e-3)


def test_many_targets_are_predicted_in_pieces_that_agree(run):
    targets = pd.DataFrame({"patient": 3, "day": np.linspace(0, 365, 9000)})
    many, few = (run.predict(rows, context=CONTEXT) for rows in (targets, targets[::450]))
    pd.testing.assert_frame_equal(many[::450], few, atol=1e-3)


def test_a_series_without_context_gets_the_prior_and_a_warning(run):
    targets = pd.DataFrame({"patient": [1, 77], "day": 100})
    with pytest.warns(ppl.DataWarning, match="'77'"):
        predicted = run.predict(targets, context=CONTEXT)
    for context in (None, CONTEXT[:0]):
        with pytest.warns(ppl.DataWarning, match="prior"):
            assert run.predict(targets, context=context).sd[0] == pytest.approx(predicted.sd[1])
    assert predicted.sd[1] == pytest.approx(VISITS.marker.std(), rel=0.25)


def test_suggestions_for_each_series_lie_away_from_its_context(run):
    context = NEW.query("patient <= 2 and day < 150")
    pool = pd.DataFrame({"patient": np.repeat([1, 2], 30), "day": np.tile(np.linspace(0, 300, 30), 2)})
    chosen = ppl.suggest(run, pool, context=context, n=2, each=True)
    assert chosen.patient.tolist() == [1, 1, 2, 2]
    assert chosen.day[::2].min() > 150


def test_series_unlike_any_in_training_get_no_interval(run):
    with pytest.raises(ppl.InputError, match="further from their context"):
        run.predict(TARGETS.assign(day=TARGETS.day + 1000), context=CONTEXT)
    in_other_units = CONTEXT.assign(marker=CONTEXT.marker * np.where(CONTEXT.patient == 3, 100, 1))
    with pytest.warns(ppl.DataWarning, match="'3', the context's values are far outside"):
        predicted = run.predict(TARGETS, context=in_other_units)
    assert predicted.sd.isna().equals(TARGETS.patient == 3)
    assert run.using({"score.extrapolate": True}).predict(TARGETS, context=in_other_units).sd.notna().all()


def test_copies_in_a_context_count_once_and_a_dense_one_is_thinned(run):
    with pytest.warns(ppl.DataWarning, match="exact copies"):
        pasted = run.predict(TARGETS, context=pd.concat([CONTEXT] * 3))
    pd.testing.assert_frame_equal(pasted, run.predict(TARGETS, context=CONTEXT))
    day = np.linspace(0, 360, 4000)
    dense = pd.DataFrame(
        {"patient": 1, "day": day, "marker": np.random.default_rng(0).normal(40 + 3 * np.sin(day / 20), 0.6)}
    )
    with pytest.warns(ppl.DataWarning, match="denser"):
        assert run.score(dense[::200], context=dense.drop(dense.index[::200])).coverage > 0.75


def test_rows_of_the_context_are_not_scored(run):
    with pytest.warns(ppl.DataWarning, match="also in the context"):
        assert run.score(NEW, context=CONTEXT) == run.score(TARGETS, context=CONTEXT)
    with pytest.raises(ppl.InputError, match="also in the context"):
        run.score(CONTEXT, context=CONTEXT)


def test_a_code_for_missing_is_refused_in_a_context(run):
    with pytest.raises(ppl.InputError, match=r"data\.na_values=-9999"):
        run.predict(TARGETS, context=CONTEXT.assign(marker=CONTEXT.marker.mask(CONTEXT.index == 4, -9999)))


def test_what_is_done_for_want_of_data_is_said(run):
    with pytest.warns(ppl.DataWarning, match="random half"):
        assert run.score(VISITS.query("patient <= 16")[::2]).basis == "training"
    with pytest.warns(ppl.DataWarning, match="lack a series or a coordinate"):
        assert run.predict(
            pd.DataFrame({"patient": 1, "day": [3, np.nan]}), context=CONTEXT
        ).sd.isna().tolist() == [False, True]


def test_the_file_opens_in_arviz_and_predicts_again(run, tmp_path):
    run.save(tmp_path / "np.nc")
    loaded = ppl.load(tmp_path / "np.nc")
    assert loaded.check() == run.check()
    pd.testing.assert_frame_equal(*(fitted.predict(TARGETS, context=CONTEXT) for fitted in (loaded, run)))
    assert "parameters" in arviz.from_netcdf(tmp_path / "np.nc")
    with pytest.raises(ppl.InputError, match="cannot change"):
        loaded.using({"model.width": 16})


def test_the_plot_shows_each_series_with_its_context(run):
    figure = ppl.plot_series(run, CONTEXT, test=TARGETS, count=2, draws=1)
    assert [ax.get_title("left") for ax in figure.axes] == ["patient 1", "patient 2"]
    np.testing.assert_allclose(figure.axes[1].lines[-1].get_ydata(), CONTEXT.query("patient == 2").marker)


@pytest.mark.parametrize(("coords", "rows"), [(["u"], 2400), slow(["u", "v"], 4500)], ids=["line", "plane"])
def test_several_targets_side_inputs_and_error_bars(coords, rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(0, 1, (rows, 2)), columns=["u", "v"]).assign(
        patient=np.arange(rows) // 30, arm=rng.choice(["p", "q"], rows), error=rng.choice([0.1, 1.0], rows)
    )
    level = rng.normal(size=rows // 30)[frame.patient]
    frame["a"] = rng.normal(level + 3 * (frame.arm == "q"), frame.error)
    frame["b"] = rng.normal(100 + 10 * level, frame.error * 10)
    frame = frame.assign(error_b=10 * frame.error, a=frame.a.mask(frame.index % 7 == 0))
    settings = {"model.spacing": 0.25, "model.noise_column": "error,error_b"}
    run = fit(frame[:1500], ["a", "b"], settings=settings, coords=coords, inputs="arm")
    predicted = run.predict(frame[1501::2], context=frame[1500::2])
    np.testing.assert_allclose(predicted.b_sd_noise, predicted.error_b, rtol=1e-5)
    assert np.std(predicted.a_mean - level[1501::2] - 3 * (predicted.arm == "q")) < 0.3
    assert np.std(predicted.b_mean - 10 * level[1501::2]) < 3
    assert len(ppl.plot_series(run, frame[1500:1800], count=1).axes) == {1: 2, 2: 8}[len(coords)]

    blank = frame[1501::2].assign(arm=None)
    averaged = run.predict(blank, context=frame[1500::2], draws=2)
    least = max(0.85, 0.9 - 4 * np.sqrt(0.9 * 0.1 / blank.a.count()))
    assert averaged.dropna(subset="a").eval("a_lower <= a <= a_upper").mean() > least
    assert averaged.a_sd.mean() > 1.4  # The arms lie 3 apart.
    assert averaged.a_draw_1.notna().all()
    assert run.score(blank, context=frame[1500::2]).by_target["a"]["coverage"] > least


@pytest.mark.slow
def test_one_long_dated_series_is_forecast():
    days = np.arange(1500)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1500), "marker": np.sin(days / 4)})
    frame["marker"] += np.random.default_rng(0).normal(0, 0.1, 1500)
    run = fit(frame[:1490], series=None, settings={"model.spacing": 2})
    assert run.score(frame[1490:], context=frame[:1490]).rmse < 0.3


def test_too_little_training_says_so_again_at_each_prediction():
    with pytest.warns(ppl.ConvergenceWarning, match=r"train\.steps"):
        run = ppl.fit(
            VISITS,
            "marker",
            series="patient",
            coords="day",
            model={"name": "cnp", "width": 8},
            settings={"train.steps": 10},
        )
    with pytest.warns(ppl.ConvergenceWarning, match="has not converged"):
        run.predict(TARGETS, context=CONTEXT)
    with pytest.raises(ppl.InputError, match="coordinates are beyond"):
        run.predict(TARGETS.assign(day=TARGETS.day + 1000), context=CONTEXT)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "bnn"}, "takes rows"),
        ({"model": "convnp"}, "Did you mean"),
        ({"inference": "nuts"}, "no latent"),
        ({"model": "lnp", "inference": "dropout"}, "cannot infer a latent"),
        ({"settings": {"train.objective": "npvi"}}, "no effect"),
        ({"settings": {"model.activation": "relu"}}, "no effect"),
        ({"settings": {"train.stpes": 5}}, r"train\.steps"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(arguments, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(VISITS, "marker", series="patient", coords="day", **arguments)
