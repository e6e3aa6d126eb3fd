"""The general exact sampler, against the collapsed one and against a grid."""

import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats
from scipy.special import expit, softmax
from support import FIXED, assert_mean, assert_same_mean, sine_table, slow_but

import ppl_models as ppl
from ppl_models.models.settings import ModelSettings

pytestmark = pytest.mark.compile_bound

GRID = np.stack(np.meshgrid(*[np.linspace(-7, 7, 701)] * 2), axis=-1).reshape(-1, 2)
X = np.linspace(-1.5, 1.5, 8)
NUMBERS, COUNTS = np.array([-1.0, 0.3, -0.6, 4.0, 0.2, 0.9, 0.4, 1.5]), np.array([0, 1, 0, 2, 1, 4, 3, 6])
F = GRID[:, :1] * X + GRID[:, 1:]
UNIT_PRIORS = {
    "gaussian": stats.norm().logpdf,
    "laplace": stats.laplace(scale=0.5**0.5).logpdf,
    "student-t": stats.t(4, scale=0.5**0.5).logpdf,
    "logistic": stats.logistic(scale=3**0.5 / np.pi).logpdf,
    "mixture": lambda w: np.logaddexp(*(stats.norm(scale=sd / 0.505**0.5).logpdf(w) for sd in (0.1, 1))),
}
GAUSSIAN = stats.norm.logpdf(NUMBERS, F, 2)
CASES = {
    "student-t noise": (
        NUMBERS,
        {"likelihood": "student-t", "noise": 0.4},
        stats.t.logpdf(NUMBERS, 4, F, 0.4),
    ),
    "counts": (COUNTS, {"likelihood": "poisson"}, stats.poisson.logpmf(COUNTS, COUNTS.mean() * np.exp(F))),
    "known noise": (NUMBERS, {"noise_column": "error"}, stats.norm.logpdf(NUMBERS, F, 2 + X)),
    "cold": (NUMBERS, {"noise": 2, "temperature": 0.3}, GAUSSIAN),
} | {f"{name} prior": (NUMBERS, {"noise": 2, "prior": name}, GAUSSIAN) for name in list(UNIT_PRIORS)[1:]}


def fit_line(y, model):
    model = {"depth": 0, "weight_scale": 1, "bias_scale": 1, **model}
    table = pd.DataFrame({"x": X, "y": y, "error": 2 + X})
    run = ppl.fit(table, "y", inputs=["x"], model=model, settings={"data.standardize": False})
    assert run.check().converged
    return run


@pytest.mark.parametrize("case", slow_but(["student-t noise"], CASES))
def test_each_likelihood_and_prior_gives_the_posterior_on_a_grid(case):
    y, model, log_likelihood = CASES[case]
    log_prior = UNIT_PRIORS[model.get("prior", "gaussian")](GRID).sum(axis=1)
    mass = softmax((log_likelihood.sum(axis=1) + log_prior) / model.get("temperature", 1))
    sites = fit_line(y, model).predictor.sites
    draws = np.stack([sites["raw_weight_0"][:, :, 0, 0], sites["raw_bias_0"][:, :, 0]], axis=2)
    assert_mean(draws, mass @ GRID)
    assert_mean(np.abs(draws), mass @ np.abs(GRID))


@pytest.mark.parametrize("name", UNIT_PRIORS)
def test_each_prior_has_its_density_with_unit_variance(name):
    model = ModelSettings(depth=0, prior=name, **FIXED).build(1)
    site = handlers.trace(handlers.seed(model, 0)).get_trace(X[:, None])["raw_bias_0"]
    found = np.ravel(site["fn"].log_prob(X[:, None]))
    expected = UNIT_PRIORS[name](X)
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-5)


def test_two_classes_give_the_probabilities_of_logistic_regression():
    labels = np.where(NUMBERS > 0.35, "yes", "no")
    probability = expit(F)  # The difference of two outputs has twice the prior variance.
    log_likelihood = np.log(np.where(labels == "yes", probability, 1 - probability)).sum(axis=1)
    mass = softmax(log_likelihood + stats.norm(scale=2**0.5).logpdf(GRID).sum(axis=1))
    assert_mean(fit_line(labels, {}).predictor.draws_at(X[:, None])[..., 1], mass @ probability)


@pytest.mark.parametrize("input_scales", [True, False])
@pytest.mark.slow
def test_it_agrees_with_the_collapsed_sampler_when_scales_and_noise_are_inferred(input_scales):
    rng = np.random.default_rng(1)
    table = sine_table(12).assign(z=rng.normal(size=12), y=lambda rows: rows.x**2 + 0.6 * rng.normal(size=12))
    model = {"width": 3, "activation": "tanh", "noise_floor": 0.4, "input_scales": input_scales}
    settings = {"inference.mclmc.max_evaluations": 6_000_000}
    runs = [ppl.fit(table, "y", model=model, inference=name, settings=settings) for name in ("auto", "mclmc")]
    assert [run.check().facts["sampler"] for run in runs] == ["collapsed HMC", "adjusted MCLMC"]
    assert [run.check().problems for run in runs] == [(), ()]
    assert_same_mean(*(run.diagnostics.function[..., ::12] for run in runs))
    for name in ("weight_scale", "bias_scale", "noise"):
        assert_same_mean(*(np.log(run.predictor.sites[name]) for run in runs))


def test_chains_cut_short_say_so():
    settings = {"inference.mclmc.max_evaluations": 100}
    with pytest.warns(ppl.ConvergenceWarning, match="not mixed"):
        run = ppl.fit(sine_table(), "y", model={"depth": 0}, inference="mclmc", settings=settings)
    assert "inference.mclmc.max_evaluations" in run.check().advice


@pytest.mark.slow
def test_auto_agrees_with_nuts_where_a_second_output_sets_the_noise():
    model = {
        "depth": 0,
        "weight_scale": 1,
        "bias_scale": 1,
        "likelihood": "heteroscedastic",
        "noise_floor": 0.2,
    }
    table = pd.DataFrame({"x": X, "y": NUMBERS})
    runs = [ppl.fit(table, "y", model=model, inference=name) for name in ("auto", "nuts")]
    assert_same_mean(*(run.diagnostics.function[..., ::12] for run in runs))
    assert_same_mean(*(run.diagnostics.function[..., ::12] ** 2 for run in runs))


def test_chains_batched_as_for_an_accelerator_give_the_same_posterior(monkeypatch):
    y, model, log_likelihood = CASES["counts"]
    monkeypatch.setattr("ppl_models.inference.mcmc.chains.on_accelerator", lambda: True)
    mass = softmax(log_likelihood.sum(axis=1) + UNIT_PRIORS["gaussian"](GRID).sum(axis=1))
    assert_mean(fit_line(y, model).predictor.sites["raw_weight_0"][:, :, 0, 0], mass @ GRID[:, 0])
