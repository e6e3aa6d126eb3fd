"""The backends that train a network: map, ensemble, swag and pbp."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_discrete_lyapunov
from support import FIXED, QUICK, Linear, assert_mean, sine_table

import ppl_models as ppl
from ppl_models.inference.gaussian import swag
from ppl_models.inference.variational import pbp
from ppl_models.models.settings import ModelSettings

LINEAR, LONG = Linear(), Linear(rows=1003)


@pytest.mark.parametrize(
    ("inference", "settings", "members"), [("map", {}, 1), ("ensemble", {"randomised": False}, 10)]
)
def test_every_plain_member_of_a_linear_model_is_the_posterior_mean(inference, settings, members):
    draws = LINEAR.coefficients(LINEAR.fit(inference, **settings))[0]
    assert len(draws) == members
    np.testing.assert_array_less(np.abs(draws - LINEAR.mean) / LINEAR.sd, 0.02)


def test_the_randomised_members_of_a_linear_model_are_draws_of_the_posterior():
    few = Linear(
        rows=5, correlation=0.999
    )  # so that the prior decides one direction, and the rows the others
    few.assert_gaussian(few.fit("ensemble", members=1000), few.covariance, tolerance=0.15)


@pytest.mark.slow
def test_for_classes_the_members_have_about_the_posteriors_spread():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": (x := rng.normal(size=300)), "y": np.where(rng.logistic(x) > 0, "a", "b")})
    model, settings = {"depth": 0, "weight_scale": 2, "bias_scale": 1}, {"inference.ensemble.members": 200}
    run = ppl.fit(rows, "y", model=model, inference="ensemble", settings=settings)
    p, design = run.predict(rows)["p_a"].to_numpy(), np.c_[x, np.ones(300)]
    covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design)
    expected = p * (1 - p) * np.sqrt(np.sum(design @ covariance * design, axis=1))
    found = run.predictor.marginals_at(run.preprocessor.training[0]).sd_function[:, 0]
    np.testing.assert_allclose(found, expected, rtol=0.25)


def test_an_ensembles_members_disagree_away_from_the_data():
    run = ppl.fit(sine_table(), "y", model=QUICK | {"weight_scale": 4, "noise": 0.1}, inference="ensemble")
    sd = run.predict(pd.DataFrame({"x": [0.0, 6.0]}))["sd_function"]
    assert sd[1] > 3 * sd[0] > 0


def test_swag_draws_have_half_the_diagonal_and_half_the_recent_covariance():
    rng = np.random.default_rng(0)
    iterates = rng.normal(size=(30, 2)) @ [[1, 0.9], [0, 0.5]] + 3
    centred = swag.gaussian_draws(iterates, 5, 20_000, rng)[None] - iterates.mean(axis=0)
    recent = iterates[-5:] - iterates.mean(axis=0)
    expected = (np.diag(iterates.var(axis=0)) + recent.T @ recent / 4) / 2
    assert_mean(centred[..., None] * centred[..., None, :], expected)


def test_swag_has_the_stationary_spread_of_its_sgd():
    run = LONG.fit("swag", snapshots=400, rank=400)
    step = run.check().facts["sgd_rate"] * np.diag(1 / np.diag(LONG.precision))
    gradient_noise = LONG.precision * 1003 / 32
    stationary = solve_discrete_lyapunov(np.eye(3) - step @ LONG.precision, step @ gradient_noise @ step)
    draws = LONG.coefficients(run)[0]
    np.testing.assert_allclose(draws.std(axis=0), np.sqrt(np.diag(stationary)), rtol=0.2)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - LONG.mean) / LONG.sd, 0.3)


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_pbp_propagates_the_moments_of_one_hidden_layer(activation, float64):
    rng, row = np.random.default_rng(0), np.array([0.7, -1.2])
    model = ModelSettings(width=4, activation=activation, **FIXED).build(2)
    layers = [
        (rng.normal(size=(out, into + 1)), rng.random((out, into + 1)) / 4)
        for out, into in model.layer_shapes
    ]
    draws = [mean + np.sqrt(variance) * rng.normal(size=(40_000, *mean.shape)) for mean, variance in layers]
    sites = model.weight_sites([(layer[..., :-1], layer[..., -1]) for layer in draws])
    f = np.asarray(jax.vmap(lambda sites: model.outputs(sites, row[None])[0, 0])(sites))[None]
    mean, variance = map(float, pbp.output_moments(model, layers, row))
    assert_mean(f, mean)
    assert_mean((f - mean) ** 2, variance)


def test_one_pbp_update_of_a_linear_model_gives_the_exact_marginals(float64):
    model, row = ModelSettings(depth=0, **FIXED).build(2), np.array([0.7, -1.2])
    design = np.append(row, 1) * LINEAR.prior_sd / FIXED["noise"]
    covariance = np.linalg.inv(np.eye(3) + np.outer(design, design))
    ((mean, variance),), _ = pbp.absorb(model, [(np.zeros((1, 3)), np.ones((1, 3)))], row, 0.5)
    np.testing.assert_allclose(mean[0], covariance @ design * 0.5 / FIXED["noise"])
    np.testing.assert_allclose(variance[0], np.diag(covariance))


def test_one_epoch_of_pbp_nears_the_mean_field_posterior():
    problem = Linear(rows=1003, correlation=0)
    draws = problem.coefficients(problem.fit("pbp", epochs=1))[0]
    np.testing.assert_allclose(draws.std(axis=0), np.diag(problem.precision) ** -0.5, rtol=0.1)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - problem.mean) / problem.sd, 1.5)


@pytest.mark.slow
def test_members_with_an_output_for_the_noise_fit_the_rows_under_a_wide_prior():
    model = {
        "likelihood": "heteroscedastic",
        "depth": 1,
        "width": 30,
        "weight_scale": (4, 35),
        "bias_scale": 2,
    }
    run = ppl.fit(sine_table(), "y", model=model, inference="ensemble")
    assert run.score(sine_table(seed=1)).rmse < 0.2
