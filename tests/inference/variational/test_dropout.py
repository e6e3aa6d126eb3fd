import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from support import FIXED, QUICK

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
    rates = DropoutSettings(rate=0.2, drop_inputs=drop_inputs).rates(model)

    def dropped_energy(kept):
        """Dropping a unit zeroes the weights that leave it."""
        masked = sites | {f"raw_weight_{i}": sites[f"raw_weight_{i}"] * keep for i, keep in enumerate(kept)}
        negative_log_likelihood = -model.observe(model.outputs(masked, x), {}, x).log_prob(y).sum()
        return negative_log_likelihood + sum(jnp.sum(value**2) for value in masked.values()) / 2

    kept = [
        rng.random((masks, shape[1])) >= rate for shape, rate in zip(model.layer_shapes, rates, strict=True)
    ]
    expected, keys = np.asarray(jax.vmap(dropped_energy)(kept)), jax.random.split(jax.random.key(0), masks)
    actual = np.asarray(
        jax.vmap(lambda key: Objective(model, rates)(model.layers(sites), Batch(x, y, 1), key))(keys)
    )
    error = np.hypot(expected.std(), actual.std()) / np.sqrt(masks)
    assert abs(actual.mean() - expected.mean()) < norm.isf(1e-4) * error


def test_with_inputs_dropped_the_variance_at_the_origin_is_bounded_as_in_theorem_3():
    settings = {"inference.dropout.drop_inputs": True, "data.standardize": False}
    model = QUICK | {"activation": "relu"}
    run = ppl.fit(ppl.example("two-clusters"), "y", model=model, inference="dropout", settings=settings)
    sd = run.predict(pd.DataFrame({"x1": [0, 1, -1], "x2": [0, 1, -1]}))["sd_function"]
    assert np.mean(run.predictor.sites["raw_weight_0"] == 0) == pytest.approx(0.05, abs=0.015)
    assert 0 < sd[0] <= sd[1:].max()
