"""A full backend from outside the package: this file, and one line in the registry."""

import jax
import numpy as np
import pytest
from support import Linear

import ppl_models as ppl
from ppl_models.inference.backend import Backend, KeptDraws, numpy_generator
from ppl_models.inference.density import Density
from ppl_models.inference.registry import BACKENDS
from ppl_models.models.capabilities import GAUSSIAN_LAST_LAYER, has_gaussian_last_layer
from ppl_models.predictors.weight_draws import WeightDraws

LINEAR = Linear()


def fit(model, data, key, settings):
    """The hidden layers stay at one draw of the prior, and the output layer is solved for."""
    density, rng = Density(model, len(data.y)), numpy_generator(key)
    vector = density.start(data, key)
    features = model.assemble(model.layers(density.split(vector))).features(data.x).T
    weight_sd, bias_sd = jax.device_get(model.prior_sds({})[-1])
    design = np.column_stack([features * weight_sd, np.full(len(data.y), bias_sd)]) / model.noise
    covariance = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
    mean = covariance @ design.T @ data.y / model.noise
    vectors = np.tile(vector, (1, settings.draws, 1))
    vectors[0, :, -len(mean) :] = rng.multivariate_normal(mean, covariance, settings.draws, tol=1e-4)
    return WeightDraws(model=model, sites=density.as_draws(vectors))


BACKEND = Backend(
    "random-features",
    "Bayesian linear regression on random hidden layers",
    KeptDraws,
    fit,
    infers_scales=False,
    needs=GAUSSIAN_LAST_LAYER,
    accepts=lambda model, rows: has_gaussian_last_layer(model),
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(BACKENDS, BACKEND.name, BACKEND)


def test_without_a_hidden_layer_it_is_exact():
    LINEAR.assert_gaussian(LINEAR.fit("random-features", draws=8000), LINEAR.covariance, 0.06)


def test_it_is_given_estimates_of_the_scales():
    run = ppl.fit(LINEAR.table, "y", inference="random-features", model={"width": 20})
    assert "does not infer the prior scales and the noise" in " ".join(run.check().notes)
    assert run.score(LINEAR.table).rmse < 0.4


def test_the_catalogue_knows_which_models_it_takes():
    models = ppl.catalogue()["models"]
    assert "random-features" in set(models["bnn"]["backends"]) - set(models["cnn"]["backends"])


@pytest.mark.parametrize("model", [{"likelihood": "student-t"}, {"prior": "laplace"}], ids=str)
def test_a_model_without_the_capability_is_refused(model):
    with pytest.raises(ppl.InputError, match=r"'random-features' needs a bnn .* fit this model: 'auto'"):
        LINEAR.fit("random-features", model)
