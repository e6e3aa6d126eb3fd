from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import FIXED, QUICK, sine_table

import ppl_models as ppl
from ppl_models.inference.batches import Batch
from ppl_models.inference.variational.dropout import DropoutSettings, Objective
from ppl_models.models.settings import ModelSettings

pytestmark = pytest.mark.compile_bound


@pytest.mark.parametrize(
    ("depth", "drop_inputs", "likelihood"),
    [(1, False, "gaussian"), (2, True, "gaussian"), (1, True, "student-t")],
)
def test_the_objective_is_the_models_expected_negative_log_density(depth, drop_inputs, likelihood, float64):
    rng, masks = np.random.default_rng(0), 20_000
    model = ModelSettings(depth=depth, width=4, activation="tanh", likelihood=likelihood, **FIXED).build(2)
    x, y = jnp.asarray(rng.normal(size=(6, 2))), jnp.asarray(rng.normal(size=6))
    sites = {name: jnp.asarray(rng.normal(size=shape)) for name, shape in model.weight_shapes().items()}
    dropping = DropoutSettings(drop_inputs=drop_inputs).dropping(model)
    rates, layers = 0.2 * np.array(dropping), [(layer.weight, layer.bias) for layer in model.layers(sites)]

    def dropped_energy(kept):
        """Dropping a unit zeroes the weights that leave it."""
        masked = sites | {f"raw_weight_{i}": sites[f"raw_weight_{i}"] * keep for i, keep in enumerate(kept)}
        negative_log_likelihood = -model.observe(model.outputs(masked, x), {}, x).log_prob(y).sum()
        return negative_log_likelihood + 0.5 * sum(jnp.sum(value**2) for value in masked.values()) / 2

    kept = [
        rng.random((masks, shape[1])) >= rate for shape, rate in zip(model.layer_shapes, rates, strict=True)
    ]
    expected, keys = np.asarray(jax.vmap(dropped_energy)(kept)), jax.random.split(jax.random.key(0), masks)
    loss = partial(Objective(model, dropping, ()).loss, layers, 0.2, 0.5, Batch(x, y, 1))
    actual = np.asarray(jax.vmap(loss)(keys))
    error = np.hypot(expected.std(), actual.std()) / np.sqrt(masks)
    assert abs(actual.mean() - expected.mean()) < norm.isf(1e-4) * error


def test_with_inputs_dropped_the_variance_at_the_origin_is_bounded_as_in_theorem_3():
    settings = {"inference.dropout": {"drop_inputs": True, "rate": 0.05}, "data.standardize": False}
    model = QUICK | {"activation": "relu"}
    run = ppl.fit(ppl.example("two-clusters"), "y", model=model, inference="dropout", settings=settings)
    sd = run.predict(pd.DataFrame({"x1": [0, 1, -1], "x2": [0, 1, -1]}))["sd_function"]
    assert np.mean(run.predictor.sites["raw_weight_0"] == 0) == pytest.approx(0.05, abs=0.015)
    assert 0 < sd[0] <= sd[1:].max()


@pytest.mark.compile_bound(False)
def test_a_tuned_rate_predicts_a_precise_curve_better_than_the_thesiss():
    model = {"width": 20, "weight_scale": 4, "bias_scale": 2, "noise": 0.1}
    tuned, fixed = (
        ppl.fit(sine_table(), "y", model=model, inference="dropout", settings={"inference.dropout": settings})
        for settings in ({}, {"rate": 0.05})
    )
    assert tuned.check().facts["rate"] < fixed.check().facts["rate"] == 0.05
    assert fixed.check().facts["weight_decay"] == 1
    assert tuned.score(test := sine_table(500, 1)).log_likelihood > fixed.score(test).log_likelihood + 0.1


def test_the_thesiss_preset_fills_in_only_what_is_unset():
    settings = DropoutSettings(preset="thesis", max_steps=10)
    assert (settings.candidates(), settings.learning_rate, settings.max_steps) == ([(0.05, 1)], 1e-3, 10)
    assert len(DropoutSettings().candidates()) == 12
