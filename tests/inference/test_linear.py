"""With no hidden layer the posterior is Gaussian, so every backend has a known answer."""

import numpy as np
import pytest
from support import FIXED, Linear, assert_mean, slow

import ppl_models as ppl

LINEAR = Linear()


fit = LINEAR.fit


@pytest.mark.parametrize("inference", ["nuts", slow("hmc"), "mclmc", "auto"])
def test_exact_samplers_match_the_closed_form(inference):
    run = fit(inference)
    centred = LINEAR.coefficients(run) - LINEAR.mean
    assert run.check().converged
    assert_mean(centred, 0)
    assert_mean(centred[..., :, None] * centred[..., None, :], LINEAR.covariance)


def test_importance_matches_the_evidence_and_the_posterior():
    run = fit("importance")
    diagnostics = run.check().facts
    assert not diagnostics["degenerate"]
    assert diagnostics["pareto_k"] < 0.7
    assert 0 < diagnostics["log_evidence_se"] < 0.01
    assert abs(diagnostics["log_evidence"] - LINEAR.log_evidence) < 4 * diagnostics["log_evidence_se"]
    predicted = run.predict(LINEAR.table)
    design = np.c_[LINEAR.table[["a", "b"]], np.ones(len(predicted))]
    sd = np.sqrt(np.sum(design @ LINEAR.covariance * design, axis=1))
    error = diagnostics["effective_draws"] ** -0.5
    np.testing.assert_array_less(np.abs(predicted["mean"] - design @ LINEAR.mean) / sd, 4 * error)
    np.testing.assert_allclose(predicted["sd_function"], sd, rtol=4 * error / np.sqrt(2))


def test_svi_matches_the_mean_field_optimum():
    run = fit("svi")
    draws, sd = LINEAR.coefficients(run)[0], np.diag(LINEAR.precision) ** -0.5
    error = len(draws) ** -0.5
    assert run.check().converged
    assert (sd[:2] < 0.7 * np.sqrt(np.diag(LINEAR.covariance))[:2]).all()  # so the test can tell them apart
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - LINEAR.mean) / sd, 5 * error)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=5 * error / np.sqrt(2))
    gap = 0.5 * (np.log(np.diag(LINEAR.precision)).sum() - np.linalg.slogdet(LINEAR.precision)[1])
    assert run.check().facts["elbo"] == pytest.approx(LINEAR.log_evidence - gap, abs=0.15)


def test_the_wide_limit_of_a_linear_model_is_itself():
    run = fit("nngp")
    design = np.c_[LINEAR.table[["a", "b"]], np.ones(len(LINEAR.table))]
    predicted = run.predict(LINEAR.table)
    np.testing.assert_allclose(predicted["mean"], design @ LINEAR.mean, atol=1e-6)
    np.testing.assert_allclose(
        predicted["sd_function"] ** 2, np.sum(design @ LINEAR.covariance * design, axis=1), rtol=1e-5
    )
    np.testing.assert_allclose(predicted["sd_noise"], FIXED["noise"])
    assert run.check().facts["log_evidence"] == pytest.approx(LINEAR.log_evidence)


def test_the_evidence_is_in_the_users_units():
    def log_evidence(unit):
        table, model = LINEAR.table.assign(y=unit * LINEAR.table.y), {"depth": 0, **FIXED, "noise": unit}
        return ppl.fit(table, "y", model=model, inference="nngp").check().facts["log_evidence"]

    assert log_evidence(1.0) - log_evidence(100.0) == pytest.approx(len(LINEAR.table) * np.log(100))


def test_leave_one_out_by_reweighting_matches_the_closed_form():
    exact, sampled = (ppl.compare(fit(name), fit("nngp")).reference_score for name in ("nngp", "auto"))
    assert sampled.log_likelihood == pytest.approx(exact.log_likelihood, abs=0.02)
    assert sampled.rmse == pytest.approx(exact.rmse, rel=0.02)
