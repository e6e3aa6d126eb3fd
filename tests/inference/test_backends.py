"""What holds for every backend."""

import subprocess
import sys

import numpy as np
import pytest
from support import QUICK, sine_table, slow_but

import ppl_models as ppl
from ppl_models.inference import registry

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")

SHORT = {
    "inference.svi": {"max_steps": 15_000},
    "inference.nuts": {"warmup": 200, "draws": 200, "chains": 2, "max_tree_depth": 7},
    "inference.hmc": {"warmup": 200, "draws": 200, "chains": 2},
    "inference.mclmc": {"max_evaluations": 20_000, "chains": 2},
}


@pytest.fixture(scope="module", params=slow_but(["svi", "laplace", "nngp"], registry.BACKENDS))
def run(request):
    return ppl.fit(sine_table(), "y", model={"width": 30}, inference=request.param, settings=SHORT)


def test_it_learns_the_function_and_the_noise(run):
    rows = sine_table(300, seed=1)
    predicted = run.predict(rows)
    assert np.sqrt(np.mean((predicted["mean"] - np.sin(3 * rows.x)) ** 2)) < 0.35  # half the signal's sd
    assert predicted["sd_noise"].to_numpy() == pytest.approx(0.1, rel=0.25)
    np.testing.assert_allclose(
        predicted["sd"] ** 2, predicted["sd_function"] ** 2 + predicted["sd_noise"] ** 2
    )
    assert (predicted["lower"] < predicted["mean"]).all()
    assert (predicted["mean"] < predicted["upper"]).all()


def test_a_rows_prediction_does_not_depend_on_the_other_rows(run):
    rows = sine_table(600, seed=2)
    together, alone = run.predict(rows).iloc[[599, 300, 0]], run.predict(rows.iloc[[599, 300, 0]])
    np.testing.assert_allclose(together, alone, rtol=1e-4, atol=1e-5)


def test_its_file_predicts_and_checks_as_it_does(run, tmp_path):
    run.save(tmp_path / "run.nc")
    loaded = ppl.load(tmp_path / "run.nc")
    np.testing.assert_allclose(loaded.predict(sine_table(5)), run.predict(sine_table(5)), rtol=1e-6)
    assert loaded.check().problems == run.check().problems
    assert loaded.record == run.record


def test_degenerate_importance_weights_are_called_so():
    brief = {"inference.importance.max_steps": 5000}
    with pytest.warns(ppl.ConvergenceWarning, match="degenerate"):
        check = ppl.fit(
            sine_table(), "y", model=QUICK | {"width": 30}, inference="importance", settings=brief
        ).check()
    assert not check.converged
    assert check.facts["pareto_k"] > 0.7


@pytest.mark.parametrize("inference", ["svi", "dropout"])
def test_an_optimiser_cut_short_says_so(inference):
    settings = {f"inference.{inference}.max_steps": 50}
    with pytest.warns(ppl.ConvergenceWarning, match="not levelled off"):
        check = ppl.fit(sine_table(), "y", model=QUICK, inference=inference, settings=settings).check()
    assert f"inference.{inference}.max_steps" in check.advice


def test_an_optimiser_that_blows_up_raises():
    with pytest.raises(ppl.FitError, match="learning_rate"):
        ppl.fit(
            sine_table(), "y", model=QUICK, inference="svi", settings={"inference.svi.learning_rate": 1e9}
        )


def test_the_thesis_initialisation_starts_with_tiny_sds():
    settings = {"inference.svi": {"initialisation": "thesis", "max_steps": 1, "learning_rate": 1e-9}}
    posterior = ppl.fit(sine_table(), "y", model=QUICK, inference="svi", settings=settings).predictor
    for layer, (weight_sd, _) in enumerate(posterior.model.prior_sds({})):
        spread = posterior.sites[f"raw_weight_{layer}"][0].astype(float).std(axis=0) * np.asarray(weight_sd)
        np.testing.assert_allclose(spread, 1e-5, rtol=0.1)


def test_nuts_with_a_huge_step_reports_divergences_and_frozen_chains():
    settings = {"inference.nuts": {"warmup": 0, "draws": 40, "step_size": 100}}
    check = ppl.fit(sine_table(), "y", model=QUICK, inference="nuts", settings=settings).check()
    assert not check.converged
    assert check.frozen_chains == (0, 1, 2, 3)
    assert check.divergences == 160


def test_numpyro_works_when_arviz_was_imported_first():
    steps = "import arviz_base, ppl_models; ppl_models.load; import numpyro; numpyro.factor('term', 0.0)"
    assert subprocess.run([sys.executable, "-c", steps], check=False).returncode == 0
