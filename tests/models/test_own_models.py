"""A user's Equinox module or NumPyro function."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import FIXED, Linear, assert_mean, slow_but

import ppl_models as ppl
from ppl_models.inference.registry import BACKENDS

LINEAR = Linear()
PLAIN = {"data.standardize": False}
EXACT_SD = LINEAR.sd_function(LINEAR.covariance)
NEEDS_LAYERS = {"global-inducing", "dropout", "pbp", "nngp"}
MODULE = eqx.nn.Linear(2, "scalar", key=jax.random.key(0))


def regression(x, y=None, link=lambda f: f):
    slopes = numpyro.sample("net/slopes é", dist.Normal(0, LINEAR.prior_sd[:2]).to_event(1))
    f = numpyro.deterministic("f", link(x @ slopes + numpyro.sample("intercept", dist.Normal(0, 1))))
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(f, FIXED["noise"]), obs=y)


def fit(model, inference, table=LINEAR.table):
    settings = PLAIN | ({"model": FIXED} if isinstance(model, eqx.Module) else {})
    return ppl.fit(table, "y", model=model, inference=inference, settings=settings)


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
@pytest.mark.parametrize("inference", slow_but(["svi", "laplace"], sorted(set(BACKENDS) - NEEDS_LAYERS)))
def test_every_general_backend_finds_a_functions_posterior_mean(inference):
    predicted = fit(regression, inference).predict(LINEAR.table)
    np.testing.assert_array_less(np.abs(predicted["mean"] - LINEAR.design @ LINEAR.mean) / EXACT_SD, 0.4)
    np.testing.assert_allclose(predicted["sd_noise"], FIXED["noise"], rtol=1e-5)
    if BACKENDS[inference].exact or inference in ("laplace", "importance"):
        np.testing.assert_allclose(predicted["sd_function"], EXACT_SD, rtol=0.12)


@pytest.mark.parametrize("inference", slow_but(["laplace"], ["auto", "laplace"]))
def test_a_linear_module_has_the_linear_posterior(inference):
    f = fit(MODULE, inference).predictor.draws_at(LINEAR.design[::6, :2]) - LINEAR.design[::6] @ LINEAR.mean
    assert_mean(f, 0)
    assert_mean(f**2, EXACT_SD[::6] ** 2)


@pytest.mark.parametrize("model", [regression, MODULE], ids=["function", "module"])
def test_its_file_opens_with_that_model_and_no_other(model, tmp_path):
    run, path = fit(model, "laplace"), tmp_path / "run.nc"
    run.save(path)
    np.testing.assert_allclose(ppl.load(path, model=model).predict(LINEAR.table), run.predict(LINEAR.table))
    with pytest.raises(ppl.InputError, match=r"ppl.load\(path, model="):
        ppl.load(path)
    with pytest.raises(ppl.InputError, match="does not give the function"):
        ppl.load(path, model=lambda x, y=None: regression(x, y, jnp.tanh))


def test_a_bernoulli_function_predicts_labels_as_they_were_typed():
    def classifier(x, y=None):
        f = numpyro.deterministic("f", x @ numpyro.sample("w", dist.Normal(0, 5).expand([2]).to_event(1)))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", dist.Bernoulli(logits=f), obs=y)

    table = LINEAR.table.assign(y=(LINEAR.table.a > 2 * LINEAR.table.b).astype(int))
    assert (fit(classifier, "laplace", table).predict(table)["label"] == table.y).mean() > 0.9


def test_a_column_of_outputs_does_not_broadcast_and_standardising_is_announced():
    def column(x, y=None):
        f = x @ numpyro.sample("w", dist.Normal().expand([2, 1]).to_event(2))
        numpyro.sample("y", dist.Normal(f, 0.2).to_event(1), obs=y)

    with pytest.warns(ppl.DataWarning, match="sees standardised"):
        run = ppl.fit(LINEAR.table, "y", model=column, inference="laplace")
    assert run.score(LINEAR.table).rmse < 0.35


def observing(distribution):
    def model(x, y=None):
        numpyro.sample("y", distribution(x * numpyro.sample("w", dist.Normal())), obs=y)

    return model


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (observing(lambda f: dist.Normal(f[:, :1])), "one value a row"),
        (observing(lambda f: dist.Gumbel(f[:, 0] - f[:, 0].mean())), "depends on the other rows"),
        (observing(lambda f: dist.Normal(numpyro.sample("z", dist.Normal(f[:, 0])))), "for each row"),
        (observing(lambda f: dist.Normal(f[:, 0], numpyro.param("sd", 1.0))), "'sd' cannot be inferred"),
        (lambda x, y=None: regression(x), "obs=y"),
        (lambda x, y=None: regression(x, None if y is None else jnp.log(y)), "obs=y"),
        (lambda x, y=None: regression(x - x.mean(0), y), "depends on the other rows"),
        (lambda x, y=None: None, "no sample site called y"),
        (eqx.nn.Linear(3, 1, key=jax.random.key(0)), r"one row of shape \(2,\)"),
        (eqx.nn.Linear(2, 3, key=jax.random.key(0)), "3 output"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, message):
    with pytest.raises(ppl.InputError, match=message):
        fit(model, "auto")


def test_a_backend_or_a_setting_that_needs_layers_is_refused():
    with pytest.raises(ppl.InputError, match="These can fit this model: 'auto'"):
        fit(MODULE, "dropout")
    with pytest.raises(ppl.InputError, match=r"model\.width.* no effect"):
        ppl.fit(LINEAR.table, "y", model=regression, settings={"model.width": 3})


@pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")
def test_a_checkpoint_of_an_earlier_version_of_the_function_is_not_used(tmp_path):
    def mean(function):
        options = {"inference": "map", "settings": PLAIN, "checkpoint": tmp_path / "progress"}
        return ppl.fit(LINEAR.table, "y", model=function, **options).predict(LINEAR.table)["mean"]

    first = mean(regression)
    with pytest.warns(UserWarning, match="starts afresh"):
        again = mean(lambda x, y=None: regression(x, y, jnp.negative))
    np.testing.assert_allclose(again, first, atol=0.02)
