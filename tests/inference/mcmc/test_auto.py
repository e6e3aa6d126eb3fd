"""The tuned sampler against NUTS, and what it says when it runs out of budget."""

import numpy as np
import pytest
from support import assert_same_mean, sine_table

import ppl_models as ppl
from ppl_models.inference.mcmc import pilot

pytestmark = pytest.mark.compile_bound


@pytest.mark.slow
def test_it_agrees_with_a_long_nuts_run_when_scales_and_noise_are_inferred():
    table = sine_table(12).assign(y=lambda rows: rows.x**2 + 0.6 * np.random.default_rng(1).normal(size=12))
    settings = {"inference.nuts.draws": 4000, "inference.nuts.target_accept": 0.95}
    model = {"width": 3, "activation": "tanh", "noise_floor": 0.25}
    auto, nuts = (
        ppl.fit(table, "y", model=model, inference=name, settings=settings) for name in ("auto", "nuts")
    )
    assert auto.check().converged
    assert nuts.check().converged

    probes = np.linspace(0, auto.diagnostics.function.shape[2] - 1, 12).astype(int)
    centre = nuts.diagnostics.function[..., probes].mean(axis=(0, 1))
    assert_same_mean(auto.diagnostics.function[..., probes], nuts.diagnostics.function[..., probes])
    assert_same_mean(*(np.abs(run.diagnostics.function[..., probes] - centre) for run in (auto, nuts)))
    for name in ("weight_scale", "bias_scale", "noise"):
        assert_same_mean(*(np.log(run.predictor.sites[name]) for run in (auto, nuts)))


def test_at_its_cap_it_says_so_and_what_more_would_buy():
    settings = {"inference.auto.max_evaluations": 1500}
    with pytest.warns(ppl.ConvergenceWarning, match="not mixed"):
        run = ppl.fit(sine_table(), "y", model={"width": 5, "activation": "relu"}, settings=settings)
    check = run.check()
    assert not check.converged
    assert run.diagnostics.function.shape[0] == 4
    assert "--set inference.auto.max_evaluations=" in check.advice
    with pytest.warns(ppl.ConvergenceWarning):
        run.predict(sine_table(3))


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize("settled", [True, False])
def test_a_pilot_that_does_not_converge_fixes_the_scales_and_says_if_it_never_settled(settled, monkeypatch):
    monkeypatch.setattr(pilot, "levelled_off", lambda _: settled)
    settings = {"inference.auto.max_evaluations": 6000, "inference.auto.fix_scales": True}
    run = ppl.fit(sine_table(), "y", model={"width": 5, "activation": "relu"}, settings=settings)
    assert run.predictor.model.inferred == ()
    assert run.check().facts["fixed_by_pilot"]
    assert "pilot" in run.check().notes[0]
    assert ("still climbing" in " ".join(run.check().notes)) != settled


@pytest.mark.slow
def test_the_seed_alone_decides_the_draws():
    def draws(seed):
        return ppl.fit(sine_table(15), "y", model={"width": 10, "noise": 0.5}, seed=seed).diagnostics.function

    first = draws(3)
    np.testing.assert_array_equal(first, draws(3))
    assert not np.array_equal(first[:, :10], draws(4)[:, :10])


@pytest.mark.filterwarnings("ignore::ppl_models.DataWarning", "ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize("inference", ["auto", "nngp"])
def test_duplicate_rows_and_a_constant_column_with_tiny_noise_stay_finite(inference):
    table = sine_table(10).assign(y=lambda rows: np.sin(rows.x), constant=1.0, copy=lambda rows: rows.x)
    model = {"width": 30, "weight_scale": 2, "bias_scale": 1, "noise": 1e-4}
    settings = {"inference.auto.max_evaluations": 4000}
    run = ppl.fit(table.loc[[*range(10)] * 2], "y", model=model, inference=inference, settings=settings)
    predicted = run.predict(table)
    np.testing.assert_allclose(predicted["mean"], table.y, atol=1e-3)
    assert predicted["sd_function"].between(1e-6, 1e-3).all()


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_linear_model_goes_on_exactly_after_its_pilot():
    settings = {"inference.auto.max_evaluations": 3000, "inference.auto.fix_scales": True}
    check = ppl.fit(sine_table(), "y", model={"depth": 0}, settings=settings).check()
    assert check.facts["fixed_by_pilot"]
    assert check.converged
