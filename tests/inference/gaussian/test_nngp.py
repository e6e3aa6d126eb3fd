import numpy as np
import pandas as pd
import pytest
from support import public_file

import ppl_models as ppl


def test_it_gives_the_check_values_on_foongs_two_clusters():
    table = pd.read_csv(public_file("hmc_reference/inbetween_origin.csv"))
    model = {"activation": "relu", "weight_scale": 4, "bias_scale": 1, "noise": 0.1}
    run = ppl.fit(
        table, table.columns[-1], model=model, inference="nngp", settings={"data.standardize": False}
    )
    predicted = run.predict(pd.DataFrame([[-1, -1], [0, 0], [1, 1]], columns=table.columns[:2]))
    np.testing.assert_allclose(predicted["mean"], [-2.1776, 0.6744, 1.0850], atol=1e-4)
    np.testing.assert_allclose(predicted["sd_function"], [0.02468, 1.10670, 0.02551], atol=1e-5)


@pytest.mark.slow
def test_a_wide_network_comes_close_to_it():
    table = ppl.example("two-clusters").iloc[::5]
    model = {"width": 300, "depth": 1, "weight_scale": 2, "bias_scale": 1, "noise": 0.3}
    network, limit = (ppl.fit(table, "y", model=model, inference=name) for name in ("auto", "nngp"))
    assert ppl.compare(network, limit).runs[0].verdict == "faithful"


def test_its_draws_have_its_mean_and_sd():
    run = ppl.fit(ppl.example("gap"), "response", inference="nngp")
    exact, draws = (
        run.predictor.marginals_at(run.diagnostics.probes.x),
        run.predictor.draws_at(run.diagnostics.probes.x)[0],
    )
    error = len(draws) ** -0.5
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - exact.mean) / exact.sd_function, 4.5 * error)
    assert draws.std(axis=0) == pytest.approx(exact.sd_function, rel=4.5 * error / np.sqrt(2))


def test_quick_wiggles_are_not_estimated_to_be_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 150)
    run = ppl.fit({"x": x, "y": rng.normal(np.sin(5 * x), 0.3)}, "y", inference="nngp")
    assert run.predict({"x": [0.0]})["sd_noise"][0] == pytest.approx(0.3, rel=0.25)
