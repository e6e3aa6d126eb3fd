import subprocess
import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import FIXED, Linear, check_with, mixed_table, sine_table, slow

import ppl_models as ppl

TABLE = mixed_table()
MODEL = {"width": 10, "weight_scale": 2, "bias_scale": 1}
GP = {"model": MODEL | {"noise": 0.3}, "inference": "nngp"}
COLUMNS = ["mean", "sd", "sd_function", "sd_noise", "lower", "upper"]


@pytest.fixture(scope="module")
def gp():
    return ppl.fit(TABLE, "response", model=MODEL, inference="nngp")


@pytest.mark.parametrize("inference", [slow("auto"), slow("svi"), "nngp"])
def test_units_and_names_change_nothing_but_the_units(inference):
    names = {"dose": "dose (µg/m³)", "response": "réponse/jour", "site": "lieu d'étude"}
    converted = TABLE.assign(
        dose=1e6 * TABLE.dose - 3, age=TABLE.age + 1e4, response=50 + 1e-3 * TABLE.response
    )
    converted = converted.rename(columns=names)
    before = ppl.fit(TABLE, "response", model=MODEL, inference=inference).predict(TABLE)
    after = ppl.fit(converted, names["response"], model=MODEL, inference=inference).predict(converted)
    for column in COLUMNS:
        shift = 0 if column.startswith("sd") else 50
        np.testing.assert_allclose(1e3 * (after[column] - shift), before[column], atol=1e-6)


def test_fixed_noise_is_in_the_targets_units():
    run = ppl.fit(
        TABLE.assign(response=1e3 * TABLE.response),
        "response",
        model=MODEL | {"noise": 250},
        inference="nngp",
    )
    np.testing.assert_allclose(run.predict(TABLE)["sd_noise"], 250)


def test_predictions_keep_the_rows_and_ignore_the_target(gp):
    rows = TABLE.sample(frac=1, random_state=0)
    predicted = gp.predict(rows)
    pd.testing.assert_frame_equal(predicted[rows.columns], rows)
    assert list(predicted.columns) == [*rows.columns, *COLUMNS]
    for other in (rows.assign(response=1e9), rows[["site", "age", "dose"]]):
        pd.testing.assert_frame_equal(gp.predict(other)[COLUMNS], predicted[COLUMNS])


def test_a_colliding_column_is_kept(gp):
    predicted = gp.predict(TABLE.assign(mean="mine", mean_input="also mine"))
    assert predicted.loc[0, ["mean_input_input", "mean_input"]].tolist() == ["mine", "also mine"]


def test_intervals_and_scores_of_a_gaussian(gp):
    test = mixed_table(seed=1).dropna()
    predicted, score = gp.predict(test), gp.score(test)
    gaussian = norm(predicted["mean"], predicted["sd"])
    np.testing.assert_allclose(gp.predict(test, level=0.5)["upper"], gaussian.ppf(0.75))
    assert score.rows == len(test)
    assert score.log_likelihood == pytest.approx(gaussian.logpdf(test.response).mean())
    assert score.rmse == pytest.approx(np.sqrt(np.mean((predicted["mean"] - test.response) ** 2)))
    assert score.coverage == test.response.between(predicted["lower"], predicted["upper"]).mean()


def test_arrays_and_a_column_of_targets():
    table = sine_table(60)
    x = table[["x"]].to_numpy()
    by_name = ppl.fit(table, "y", model=MODEL, inference="nngp").predict(table)
    by_array = ppl.fit(x, table[["y"]].to_numpy(), model=MODEL, inference="nngp").predict(x)
    pd.testing.assert_frame_equal(by_array[COLUMNS], by_name[COLUMNS])


def test_rows_without_a_target_are_counted_and_dropped():
    table = TABLE.assign(response=TABLE.response.mask(TABLE.index < 3))
    with pytest.warns(ppl.DataWarning, match="Dropped 3 of 60 rows"):
        assert ppl.fit(table, "response", model=MODEL, inference="nngp").record.rows == 57


def test_permuting_one_chains_hidden_units_changes_no_diagnostic():
    run = ppl.fit(TABLE, "response", model=MODEL)
    sites = {name: values.copy() for name, values in run.predictor.sites.items()}
    for name, axis in (("raw_weight_0", 1), ("raw_bias_0", 1), ("raw_weight_1", 2)):
        sites[name][0] = np.roll(sites[name][0], 3, axis)
    draws = replace(run.predictor, sites=sites).draws_at(run.diagnostics.probes.x)
    permuted = check_with(run, run.preprocessor.encoding.target.to_user(draws))
    assert permuted.converged
    assert permuted.r_hat == pytest.approx(run.check().r_hat, abs=1e-4)


@pytest.mark.parametrize("inference", ["nngp", slow("auto")])
def test_no_global_jax_setting_changes(inference):
    program = (
        "import jax; before = dict(jax.config.values); import ppl_models as ppl\n"
        "model = {'depth': 0, 'noise': 1, 'weight_scale': 1, 'bias_scale': 1}\n"
        f"ppl.fit(ppl.example('gap'), 'response', model=model, inference={inference!r})\n"
        "print([key for key in before if before[key] != jax.config.values[key]], jax.numpy.ones(1).dtype)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == "[] float32"


def test_bare_targets_leave_an_input_called_y_alone():
    table = sine_table(20)
    assert ppl.fit(table, (table.x * table.y).to_numpy(), **GP).preprocessor.encoding.features == ["x", "y"]
    assert ppl.fit(table, table.y, **GP).preprocessor.encoding.features == ["x"]


def test_a_target_in_another_order_is_refused():
    with pytest.raises(ppl.InputError, match="index differs"):
        ppl.fit(TABLE[["dose"]], TABLE.response[::-1], **GP)


def test_masked_values_are_missing():
    x, y = (
        np.ma.masked_equal([[1.0], [2], [-999], [4], [5], [3], [9]], -999),
        np.ma.masked_equal([1, 2, 1, 4, 3, 2, -1], -1),
    )
    with pytest.warns(ppl.DataWarning, match="Dropped 1 of 7"):
        assert ppl.fit(x, y, **GP).preprocessor.encoding.inputs[0].centre == 3


def test_arrays_are_scored_and_must_keep_their_width():
    table = sine_table(20)
    x, y = table[["x"]].to_numpy(), table.y.to_numpy()
    run = ppl.fit(x, y, **GP)
    assert (run.score(x, y).basis, run.score(x + 0.1, y).basis) == ("training", "test")
    with pytest.raises(ppl.InputError, match="2 columns"):
        run.predict(np.c_[y, x])


@pytest.mark.parametrize("inference", ["nngp", "laplace"])
def test_draws_have_the_joint_law_of_bayesian_linear_regression(inference):
    linear = Linear()
    run, rows = linear.fit(inference), linear.table[:4]
    function = linear.design[:4] @ linear.covariance @ linear.design[:4].T
    for smooth, covariance in ((True, function), (False, function + FIXED["noise"] ** 2 * np.eye(4))):
        draws = run.predict(rows, draws=1000, smooth=smooth).filter(like="draw_").to_numpy()
        sd = np.sqrt(np.diag(covariance))
        np.testing.assert_array_less(
            np.abs(draws.mean(axis=1) - linear.design[:4] @ linear.mean), 4 * sd / 1000**0.5
        )
        np.testing.assert_array_less(
            np.abs(np.cov(draws) - covariance), 4 * np.outer(sd, sd) * (2 / 1000) ** 0.5
        )


def test_more_draws_than_a_run_holds_are_said_to_repeat():
    with pytest.warns(ppl.DataWarning, match="holds 1 draw"):
        draws = Linear().fit("map").predict(Linear().table, draws=2, smooth=True)
    assert draws.draw_0.equals(draws.draw_1)


def test_the_crps_of_a_table_is_that_of_its_gaussians():
    linear = Linear(rows=400)
    run = linear.fit("nngp")
    predicted = run.predict(linear.table)
    z = (predicted.y - predicted["mean"]) / predicted.sd
    exact = predicted.sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
    # An estimate from 32 draws is out by less than the sd over the root of that.
    assert run.score(linear.table).crps == pytest.approx(
        exact.mean(), abs=4 * predicted.sd.mean() / (32 * 400) ** 0.5
    )


def test_the_backend_does_not_change_the_model():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 200)
    table, brief = pd.DataFrame({"x": x, "y": rng.normal(x, 0.2 + x**2)}), {"inference.map.max_steps": 100}
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        runs = [ppl.fit(table, "y", inference=name, settings=brief) for name in ("map", "nngp")]
    first, second = (run.predictor.model.unfixed() for run in runs)
    assert first == second
    assert first.noise_spread > 0
