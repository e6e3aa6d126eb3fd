"""`holdout` and `folds`, and the scores of classes."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import ppl_models as ppl
from ppl_models.cli.main import main
from ppl_models.data.tables.splits import held_out_rows
from ppl_models.diagnostics.scores import area_under_curve, brier_score

RNG = np.random.default_rng(0)
X = RNG.uniform(-2, 2, 90)
CURVE = pd.DataFrame({"dose": X, "y": 10 + X + X**2 + RNG.normal(0, 0.2, 90)})
PLAIN = {"weight_scale": 3.0, "bias_scale": 1.0, "noise": 0.2}


@pytest.fixture(scope="module")
def run():
    return ppl.fit(CURVE, "y", inference="nngp", model=PLAIN, folds=3)


def test_the_baselines_are_least_squares_and_the_mean(run):
    errors = {"linear": [], "constant": []}
    for held in held_out_rows(CURVE, None, 3, 0):
        line = LinearRegression().fit(X[~held, None], CURVE.y[~held])
        errors["linear"] += list(CURVE.y[held] - line.predict(X[held, None]))
        errors["constant"] += list(CURVE.y[held] - CURVE.y[~held].mean())
    for name, found in errors.items():
        assert getattr(run.held_out, name).rmse == pytest.approx(np.sqrt(np.mean(np.square(found))), rel=0.01)
    assert run.held_out.model.rmse == pytest.approx(0.2, rel=0.25)
    assert (run.held_out.model.rows, run.held_out.folds, run.held_out.model.basis) == (90, 3, "test")


def test_a_holdout_is_scored_by_a_fit_without_it_and_the_run_has_every_row():
    run, (held,) = (
        ppl.fit(CURVE, "y", inference="nngp", model=PLAIN, holdout=0.2),
        held_out_rows(CURVE, 0.2, None, 0),
    )
    apart = ppl.fit(CURVE[~held], "y", inference="nngp", model=PLAIN).score(CURVE[held])
    assert run.held_out.model.log_likelihood == pytest.approx(apart.log_likelihood)
    pd.testing.assert_frame_equal(
        run.predict(CURVE), ppl.fit(CURVE, "y", inference="nngp", model=PLAIN).predict(CURVE)
    )


def test_the_scores_are_saved_and_their_rows_only_with_the_training_rows(run, tmp_path):
    run.save(path := tmp_path / "run.nc")
    loaded = ppl.load(path).held_out
    assert loaded == run.held_out
    np.testing.assert_allclose(np.sort(loaded.model.observed), np.sort(CURVE.y))
    linear = ppl.fit(CURVE, "y", inference="laplace", model=PLAIN | {"depth": 0}, holdout=0.2)
    linear.save(path, training_rows=False)
    assert ppl.load(path).held_out == linear.held_out
    assert not any(array.size for array in xr.load_datatree(path)["held_out"].data_vars.values())


def test_whole_groups_show_what_a_new_subject_costs(tmp_path, capsys):
    subject = np.arange(90) % 15
    rows = CURVE.assign(subject=subject, y=CURVE.y + RNG.normal(0, 2, 15)[subject])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    command = "fit {0}/rows.csv --target y --group subject --folds 3 --inference nngp --out {0}/run.nc --json"
    with pytest.raises(SystemExit):
        main([*command.format(tmp_path).split(), "--set", "model.noise=0.2"])
    scores = json.loads(capsys.readouterr().out)["held_out_scores"]
    assert scores["group"] == "subject"
    assert scores["model"]["rmse"] > 1
    assert scores["model"]["coverage"] > 0.7


@given(st.lists(st.integers(0, 3), min_size=6, max_size=40), st.integers(2, 4), st.integers(0, 9))
def test_folds_cover_each_row_once_and_spread_each_class(classes, folds, seed):
    masks = held_out_rows(pd.DataFrame({"c": classes}), None, folds, seed, classes=np.array(classes))
    assert (np.sum(masks, axis=0) == 1).all()
    assert np.ptp([np.bincount(np.array(classes)[mask], minlength=4) for mask in masks], axis=0).max() <= 1


@given(st.lists(st.sampled_from("abcdef"), min_size=6, max_size=40).filter(lambda g: len(set(g)) > 2))
def test_a_group_is_never_split(groups):
    frame = pd.DataFrame({"g": groups})
    for mask in held_out_rows(frame, None, 3, 0, "g") + held_out_rows(frame, 0.4, None, 0, "g"):
        assert mask.any()
        assert not set(frame.g[mask]) & set(frame.g[~mask])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"folds": 1}, "from 2 to 90"),
        ({"holdout": 20}, "between 0 and 1"),
        ({"folds": 3, "holdout": 0.2}, "Choose one"),
    ],
)
def test_a_split_that_makes_no_sense_is_refused(given, message):
    with pytest.raises(ppl.InputError, match=message):
        ppl.fit(CURVE, "y", inference="nngp", model=PLAIN, **given)


def test_a_process_says_why_it_takes_no_folds():
    with pytest.raises(ppl.InputError, match="always holds out"):
        ppl.fit(ppl.example("visits"), "marker", series="patient", coords="day", folds=3)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_brier_score_and_the_auc_are_scikit_learns(classes):
    y, p = np.arange(60) % classes, np.random.default_rng(1).dirichlet(np.ones(classes), 20).repeat(3, axis=0)
    assert area_under_curve(y, p) == pytest.approx(
        roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr")
    )
    each = [brier_score_loss(y == one, p[:, one]) for one in range(classes)]
    assert brier_score(y, p).mean() == pytest.approx(each[1] if classes == 2 else sum(each))


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_classes_get_intervals_and_a_class_of_one_row_goes_unscored():
    rows = pd.DataFrame(
        {"dose": X, "kind": np.where(np.random.default_rng(2).random(90) < expit(2 * X), "b", "a")}
    )
    rows.loc[0, "kind"] = "_rare"
    model = {"depth": 0, "weight_scale": 3.0, "bias_scale": 3.0}
    run = ppl.fit(rows, "kind", inference="laplace", model=model, folds=2)
    assert run.held_out.model.rows == 89
    assert "no other row has their class" in run.held_out.notes[0]
    assert run.held_out.model.auc > 0.8
    assert run.held_out.model.brier < 0.8 * run.held_out.constant.brier
    predicted = run.predict(rows[:5], level=0.8, draws=2000, smooth=True)
    bounds = np.quantile(predicted.filter(like="p_b_draw"), [0.1, 0.9], axis=1)
    np.testing.assert_allclose(predicted[["lower_b", "upper_b"]].T, bounds, atol=0.01)
    assert len(ppl.plot_network(run).axes) == 4
