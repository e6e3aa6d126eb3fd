"""Classes, counts, several targets and noise of more than one size, from table to report."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import FIXED, QUICK, Linear, sine_table, slow

import ppl_models as ppl

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]


def fanned(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, rows)
    error = 0.05 + x**2
    return pd.DataFrame({"x": x, "error": error, "y": np.sin(4 * x) + error * rng.normal(size=rows)})


def species(rows, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, rows)
    kind = np.array(["=a", "b/é", "c"])[np.digitize(x + 0.5 * rng.normal(size=rows), [-1, 1])]
    return pd.DataFrame({"x": x, "kind": kind})


@pytest.mark.parametrize("inference", ["nngp", "laplace"])
def test_known_error_bars_give_weighted_least_squares(inference):
    table = fanned(30).assign(y=lambda rows: 100 * rows.y, error=lambda rows: 100 * rows.error)
    model = {"depth": 0, "weight_scale": 300, "bias_scale": 300, "noise_column": "error"}
    run = ppl.fit(table, "y", model=model, inference=inference)
    design = np.c_[table.x, np.ones(30)]
    covariance = np.linalg.inv(design.T / table.error.to_numpy() ** 2 @ design)
    predicted = run.predict(table)
    np.testing.assert_allclose(predicted["sd_noise"], table.error)
    np.testing.assert_allclose(
        predicted["sd_function"] ** 2, np.sum(design @ covariance * design, 1), rtol=1e-3
    )
    with pytest.warns(ppl.DataWarning, match="no error bar"):
        np.testing.assert_allclose(run.predict(table[["x"]])["mean"], predicted["mean"])


def test_several_targets_are_each_their_own_linear_regression(tmp_path):
    linear = Linear()
    table = linear.table.assign(twice=2 * linear.table.y)
    model, settings = {"depth": 0, **FIXED}, {"data.standardize": False}
    ppl.fit(table, "y,twice", model=model, inference="laplace", settings=settings).save(tmp_path / "run.nc")
    run = ppl.load(tmp_path / "run.nc")
    predicted, score = run.predict(table), run.score(table)
    np.testing.assert_allclose(predicted["twice_mean"], 2 * linear.design @ linear.mean, atol=5e-3)
    np.testing.assert_allclose(predicted["y_sd_function"], linear.sd_function(linear.covariance), rtol=1e-5)
    each = [
        norm.logpdf(table[name], predicted[f"{name}_mean"], predicted[f"{name}_sd"])
        for name in ("y", "twice")
    ]
    assert score.log_likelihood == pytest.approx(np.sum(each, axis=0).mean())
    assert score.by_target["twice"]["rmse"] == pytest.approx(2 * score.by_target["y"]["rmse"], rel=1e-3)


@pytest.mark.slow
def test_several_targets_in_different_units_get_their_own_noise(tmp_path):
    rng = np.random.default_rng(0)
    table = sine_table(150).assign(big=lambda rows: 1000 * rows.x + 500 * rng.normal(size=150))
    result = ppl.audit(
        table,
        ["y", "big"],
        model={"width": 10},
        inference="laplace,nngp",
        out=tmp_path,
        settings={"inference.reference": {"max_evaluations": 20_000}},
    )
    predicted = ppl.load(tmp_path / "reference.nc").predict(table)
    np.testing.assert_allclose(predicted[["y_sd_noise", "big_sd_noise"]].mean(), [0.1, 500], rtol=0.25)
    assert list(result.skipped) == ["nngp"]


def test_a_column_of_values_is_the_same_fit_as_a_vector():
    x, y = sine_table()[["x"]].to_numpy(), sine_table().y.to_numpy()
    flat, column = (
        ppl.fit(x, target, model=QUICK, inference="nngp").predict(x) for target in (y, y[:, None])
    )
    pd.testing.assert_frame_equal(flat, column)


def test_counts_get_whole_bounds_that_the_score_agrees_with():
    rng = np.random.default_rng(0)
    table = sine_table(300).assign(y=lambda rows: rng.poisson(np.exp(2 + np.sin(rows.x))))
    run = ppl.fit(table, "y", model={"width": 10, "likelihood": "poisson"}, inference="laplace")
    predicted = run.predict(table)
    np.testing.assert_allclose(predicted["mean"], np.exp(2 + np.sin(table.x)), rtol=0.25)
    assert (predicted[["lower", "upper"]] % 1 == 0).all(axis=None)
    assert run.score(table).coverage == table.y.between(predicted["lower"], predicted["upper"]).mean()


BRIEF = {f"inference.{name}.max_evaluations": 10_000 for name in ("reference", "mclmc")}


@pytest.mark.parametrize(("shape", "settings"), [({"depth": 0}, BRIEF), slow({"width": 8}, {})])
def test_an_audit_of_classes_gives_agreement_and_total_variation(shape, settings, tmp_path):
    test = species(300, seed=1)
    model = {**shape, "weight_scale": 3, "bias_scale": 1}
    result = ppl.audit(
        species(80),
        "kind",
        model=model,
        inference="mclmc,map,pbp",
        test=test,
        out=tmp_path,
        settings=settings,
    )
    exact, single = result.runs
    probabilities = [ppl.load(tmp_path / f"{name}.nc").predict(test) for name in ("reference", "map")]
    assert list(probabilities[0])[:6] == ["x", "kind", "label", "p_=a", "p_b/é", "p_c"]
    assert result.reference.converged
    assert (exact.verdict, single.verdict) == ("faithful", "overconfident")
    assert single.agreement == np.mean(probabilities[0].label == probabilities[1].label)
    difference = (probabilities[0].filter(like="p_") - probabilities[1].filter(like="p_")).abs()
    assert single.total_variation == pytest.approx(difference.sum(axis=1).mean() / 2)
    assert exact.total_variation < 2 * result.class_floor["total_variation"]
    if "width" in shape:  # A linear model's mode predicts as its posterior does.
        assert single.total_variation > 2 * result.class_floor["total_variation"]
    assert result.reference_score.accuracy == np.mean(probabilities[0].label == test.kind) > 0.75
    assert "total variation" in (tmp_path / "report.html").read_text()
    with pytest.raises(ppl.InputError, match="No training row had the class 'd'"):
        result.reference_run.score(test.assign(kind="d"))


def test_runs_with_other_error_bars_are_not_compared():
    model = {**QUICK, "noise": None, "noise_column": "error"}
    runs = [ppl.fit(fanned(20).assign(error=size), "y", model=model, inference="nngp") for size in (0.1, 3)]
    with pytest.raises(ppl.InputError, match="other rows or columns"):
        ppl.compare(*runs)


def test_an_archive_of_matrices_is_a_table(tmp_path):
    path, rng = tmp_path / "rows.npz", np.random.default_rng(0)
    np.savez(path, X=(x := rng.normal(size=(20, 2))), y=x.sum(axis=1))
    assert ppl.fit(path, "y", model=QUICK, inference="nngp").score(path).rmse < 0.3
