import jax
import numpy as np
import pandas as pd
import pytest
from support import FIXED, Linear, sine_table

import ppl_models as ppl
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.curvature import gauss_newton
from ppl_models.models.settings import ModelSettings

LINEAR = Linear(correlation=0.95)


@pytest.mark.parametrize("settings", [{}, {"curvature": "kronecker"}, {"weights": "last-layer"}], ids=str)
def test_on_a_linear_model_it_is_exact(settings):
    run = LINEAR.fit("laplace", **settings)
    predicted = run.predict(LINEAR.table)
    np.testing.assert_allclose(predicted["sd_function"], LINEAR.sd_function(LINEAR.covariance), rtol=1e-6)
    np.testing.assert_allclose(predicted["mean"], LINEAR.design @ LINEAR.mean, atol=2e-3)
    assert run.check().facts["log_evidence"] == pytest.approx(LINEAR.log_evidence, abs=0.01)
    LINEAR.assert_gaussian(run, LINEAR.covariance, 0.13)


def test_diagonal_subnetwork_and_tempered_forms_have_their_own_covariances():
    def sd(**arguments):
        return LINEAR.fit("laplace", **arguments).predict(LINEAR.table)["sd_function"]

    diagonal, whitened = np.diag(LINEAR.precision), np.diag(LINEAR.precision) * LINEAR.prior_sd**2
    chosen, partial = np.ix_(*[np.argsort(whitened)[:2]] * 2), np.zeros((3, 3))
    partial[chosen] = np.linalg.inv(LINEAR.precision[chosen])
    np.testing.assert_allclose(sd(curvature="diagonal"), LINEAR.sd_function(np.diag(1 / diagonal)), rtol=1e-6)
    np.testing.assert_allclose(
        sd(weights="subnetwork", subnetwork_size=2), LINEAR.sd_function(partial), rtol=1e-6
    )
    np.testing.assert_allclose(
        sd(model={"temperature": 0.25}), LINEAR.sd_function(LINEAR.covariance / 4), rtol=1e-6
    )


def test_a_subnetwork_chosen_by_swag_passes_over_a_weight_that_has_no_effect():
    rows = LINEAR.table.assign(b=LINEAR.table.b * 1e-6)
    chosen = {}
    for variances in ("diagonal", "swag"):
        laplace = {"weights": "subnetwork", "subnetwork_size": 1, "subnetwork_variances": variances}
        settings = {"data.standardize": False, "inference.laplace": laplace}
        run = ppl.fit(rows, "y", model={"depth": 0, **FIXED}, inference="laplace", settings=settings)
        chosen[variances] = run.predict(rows)["sd_function"].mean()
    assert chosen["diagonal"] < 1e-4 < 0.02 < chosen["swag"]


def test_sampled_predictions_agree_when_the_model_is_linear():
    predicted = LINEAR.fit("laplace", predictive="sampled").predict(LINEAR.table)
    np.testing.assert_allclose(predicted["sd_function"], LINEAR.sd_function(LINEAR.covariance), rtol=0.07)


@pytest.mark.parametrize("likelihood", ["categorical", "poisson"])
def test_the_curvature_of_a_generalised_linear_model_is_its_hessian(likelihood, float64):
    rng, targets = np.random.default_rng(0), 3 if likelihood == "categorical" else 1
    settings = ModelSettings(depth=0, likelihood=likelihood, weight_scale=1, bias_scale=1)
    density, x, y = Density(settings.build(2, targets=targets), 9), rng.normal(size=(9, 2)), np.arange(9) % 3
    point = rng.normal(size=density.size)
    (block,) = gauss_newton(density, point, x, "full", np.arange(density.size)).blocks
    hessian = jax.jit(jax.hessian(density))(point, x, y)
    np.testing.assert_allclose(block.left / block.sd.T**2 @ block.left.T, -hessian, atol=1e-9)


def test_for_one_row_kronecker_factors_are_each_layers_own_block():
    rng = np.random.default_rng(0)
    density = Density(ModelSettings(depth=2, width=3, **FIXED).build(2), 1)
    point, x, index = rng.normal(size=density.size), rng.normal(size=(1, 2)), np.arange(density.size)
    factored = gauss_newton(density, point, x, "kronecker", index)
    for block in factored.blocks:
        entries = block.entries.ravel()
        dense = gauss_newton(density, point, x, "full", entries)
        np.testing.assert_allclose(factored.variances()[entries], dense.variances()[entries], rtol=1e-8)


def test_its_scales_are_the_most_probable_ones_on_a_linear_model():
    def scales(inference):
        model = {"depth": 0, "weight_scale": None, "bias_scale": None, "noise": None}
        return np.hstack(list(Linear(rows=60).fit(inference, model).predictor.model.fixed_scales().values()))

    np.testing.assert_allclose(scales("laplace"), scales("nngp"), rtol=0.05)


@pytest.mark.slow
def test_more_weights_than_rows_leave_a_positive_sd_that_grows_away_from_the_data():
    run = ppl.fit(
        sine_table(20), "y", model={"depth": 2, "width": 50, "activation": "tanh"}, inference="laplace"
    )
    sd = run.predict(pd.DataFrame({"x": [0.0, 5.0]}))["sd_function"]
    assert 0 < sd[0] < sd[1]


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_full_curvature_on_a_large_network_is_refused_and_diagonal_runs(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 16e9}))
    model = {"depth": 2, "width": 222, **FIXED}

    def fit(**options):
        return ppl.fit(
            sine_table(), "y", model=model, inference="laplace", settings={"inference.laplace": options}
        )

    with pytest.raises(ppl.InputError, match=r"50,173 weights would take 10\d\.\d GB.*kronecker or diagonal"):
        fit(curvature="full")
    run = fit(curvature="diagonal", max_steps=200, draws=10)
    assert (run.predict(sine_table(100))["sd_function"] > 0).all()


def test_on_few_rows_of_classes_it_finds_a_boundary_that_is_not_linear():
    rows = pd.DataFrame(np.random.default_rng(7).normal(size=(60, 2)), columns=["a", "b"])
    rows["signs"] = np.where(rows["a"] * rows["b"] > 0, "same", "opposite")
    corners = pd.DataFrame({"a": [1.0, -1, 1, -1], "b": [1.0, -1, -1, 1]})
    same = ppl.fit(rows, "signs", inference="laplace").predict(corners)["p_same"].to_numpy()
    assert same[:2].min() > 0.8
    assert same[2:].max() < 0.2


def test_on_few_noisy_rows_of_many_inputs_it_does_not_fit_the_noise():
    rng = np.random.default_rng(3)
    x = rng.uniform(size=(580, 8))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(50 + x[:, 0] + 2 * x[:, 1], 0.5))
    score = ppl.fit(table[:80], "y", inference="laplace").score(table[80:])
    assert score.log_likelihood > -1.1  # The true function and noise would score -0.73.
