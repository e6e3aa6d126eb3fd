"""A user's function that observes a distribution with no file of its own, or holds `ppl.bnn`."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.infer import log_likelihood
from scipy import stats
from support import slow_but

import ppl_models as ppl
from ppl_models.models.function import Function

PLAIN = {"data.standardize": False}
X = np.random.default_rng(0).uniform(0.2, 2, 40)
CASES = {
    "lognormal": (lambda f: dist.LogNormal(f, 0.4), lambda f: stats.lognorm(0.4, scale=np.exp(f))),
    "negative-binomial": (
        lambda f: dist.NegativeBinomial2(jnp.exp(2 * f), 5.0),
        lambda f: stats.nbinom(5, 5 / (5 + np.exp(2 * f))),
    ),
    "binomial": (lambda f: dist.Binomial(20, logits=f), lambda f: stats.binom(20, 1 / (1 + np.exp(-f)))),
    "gamma": (lambda f: dist.Gamma(4.0, jnp.exp(-f)), lambda f: stats.gamma(4, scale=np.exp(f))),
    "truncated": (
        lambda f: dist.TruncatedNormal(f, 1.0, low=0.0),
        lambda f: stats.truncnorm(-f, np.inf, loc=f),
    ),
}


def observing(distribution):
    def model(x, y=None):
        f = x[:, 0] * numpyro.sample("slope", dist.Normal())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("y", distribution(f), obs=y)

    return model


@pytest.mark.parametrize("inference", slow_but(["laplace"], ["auto", "laplace"]))
@pytest.mark.parametrize("case", slow_but(["lognormal"], CASES))
def test_it_predicts_as_quadrature_does(case, inference, tmp_path):
    (ours, theirs), slopes = CASES[case], np.linspace(0, 2, 800)[:, None]
    rows, model = pd.DataFrame({"x": X, "y": theirs(X).rvs(random_state=1)}), observing(ours)
    given = theirs(slopes * X)
    density = (given.pmf if "binomial" in case else given.pdf)(rows.y.to_numpy())
    mass = stats.norm.pdf(slopes[:, 0]) * density.prod(axis=1)
    mass /= mass.sum()
    ppl.fit(rows, "y", model=model, inference=inference, settings=PLAIN).save(tmp_path / "run.nc")
    predicted, score = (run := ppl.load(tmp_path / "run.nc", model=model)).predict(rows), run.score(rows)
    np.testing.assert_allclose(predicted["mean"], mean := mass @ given.mean(), rtol=0.03)
    np.testing.assert_allclose(predicted.sd_function, np.sqrt(mass @ (given.mean() - mean) ** 2), rtol=0.15)
    np.testing.assert_allclose(predicted.sd_noise, np.sqrt(mass @ given.var()), rtol=0.04)
    assert np.all(mass @ given.cdf(predicted.upper.to_numpy()) > 0.935)
    assert np.all(mass @ given.cdf(predicted.upper.to_numpy() - 1e-6) < 0.965)
    assert score.log_likelihood == pytest.approx(np.log(mass @ density).mean(), abs=0.01)


@pytest.mark.compile_bound
@pytest.mark.parametrize(
    "distribution",
    [
        lambda f: dist.Cauchy(f, 1.0),
        lambda f: dist.Beta(jnp.exp(f), 2.0),
        lambda f: dist.ZeroInflatedPoisson(0.3, jnp.exp(f)),
        lambda f: dist.FoldedDistribution(dist.Normal(f, 1.0)),
        lambda f: dist.TransformedDistribution(dist.Normal(f, 0.3), dist.transforms.ExpTransform()),
        lambda f: dist.MultivariateNormal(jnp.stack([f, -f], axis=1), jnp.array([[1, 0.8], [0.8, 1]])),
        lambda f: dist.MixtureSameFamily(
            dist.Categorical(jnp.array([0.3, 0.7])), dist.Normal(jnp.stack([f, f + 3], axis=1), 0.5)
        ),
    ],
)
def test_its_outputs_give_back_the_same_density(distribution):
    model, x, sites = Function.of(observing(distribution), 1, (), 1.0), X[:3, None], {"slope": 0.7}
    y = (given := distribution(0.7 * jnp.asarray(X[:3]))).sample(jax.random.key(0))
    outputs = jax.jit(model.outputs)(sites, x)
    mixture = model.family.mixture(np.zeros(1), {"outputs": outputs[None]})
    np.testing.assert_allclose(mixture.log_density(np.asarray(y, float)), given.log_prob(y), atol=1e-4)
    assert np.isfinite([mixture.mean, mixture.sd]).all()


@pytest.mark.compile_bound
@pytest.mark.parametrize(
    "distribution",
    [
        lambda f: dist.NegativeBinomial2(jnp.exp(f), 5.0),
        lambda f: dist.ZeroInflatedNegativeBinomial2(jnp.exp(f), 5.0, gate=0.2),
        lambda f: dist.ZeroInflatedPoisson(0.3, jnp.exp(f)),
        lambda f: dist.BetaProportion(jax.nn.sigmoid(f), 5.0),
    ],
)
def test_any_outputs_give_a_valid_distribution_as_linearising_needs(distribution):
    model = Function.of(observing(distribution), 1, (), 1.0)
    outputs = jax.jit(model.outputs)({"slope": 0.7}, X[:3, None]) - 4
    assert all(np.all(moment > 0) for moment in jax.jit(jax.vmap(model.family.moments))(outputs))


@pytest.mark.compile_bound
@pytest.mark.parametrize("distribution", [CASES["lognormal"][0], dist.Normal])
def test_the_runs_model_is_the_function_in_the_users_units(distribution):
    rows = pd.DataFrame({"x": X, "y": np.exp(X)})
    run = ppl.fit(
        rows, "y", model=observing(distribution), inference="map", settings={"data.standardize": True}
    )
    draws = {"slope": run.datatree["posterior"]["slope"][0, :1].to_numpy()}
    found = log_likelihood(run.model, draws, rows, rows.y)["y"].mean()
    assert found == pytest.approx(run.score(rows).log_likelihood, rel=1e-3)


def test_a_positive_target_is_not_standardised_and_an_impossible_one_is_refused():
    rows = pd.DataFrame({"x": X, "y": np.append(np.exp(X[1:]), -2.5)})
    with (
        pytest.warns(ppl.DataWarning, match="standardised inputs, so"),
        pytest.raises(ppl.InputError, match=r"such as -2\.5, .* LogNormal"),
    ):
        ppl.fit(rows, "y", model=observing(CASES["lognormal"][0]))


def test_the_network_has_the_prior_that_fit_gives_it():
    def draw(key):
        return handlers.seed(ppl.bnn, key)(
            "g", np.array([0.0, 2.0]), depth=0, weight_scale=1.5, bias_scale=0.5, scale=3
        )

    f = jax.vmap(draw)(jax.random.split(jax.random.key(0), 4000))
    np.testing.assert_allclose(f.std(axis=0), 3 * np.hypot([0, 3], 0.5), rtol=0.05)


def test_two_networks_have_sites_of_their_own():
    def both():
        return ppl.bnn("a", np.ones(5), weight_scale=None), ppl.bnn("b", jnp.ones((5, 2)), outputs=3)

    trace = handlers.trace(handlers.seed(both, 0)).get_trace()
    assert (trace["a"]["value"].shape, trace["b"]["value"].shape) == ((5,), (5, 3))
    assert {"a_weight_scale", "a_raw_weight_0", "b_raw_bias_1"} <= set(trace)
    assert not any("noise" in name for name in trace)


@pytest.mark.slow
def test_a_correction_to_a_law_is_found_and_audited():
    def model(x, y=None):
        slope, noise = (
            numpyro.sample("slope", dist.Normal(2, 0.05)),
            numpyro.sample("noise", dist.HalfNormal(0.3)),
        )
        f = slope * x[:, 0] + ppl.bnn("correction", (x[:, 0] - 1.1) / 0.5, scale=0.2)
        numpyro.sample("y", dist.LogNormal(f, noise), obs=y)

    truth = 2 * X + 0.3 * np.sin(3 * X)
    rows = pd.DataFrame({"x": X, "y": np.exp(np.random.default_rng(1).normal(truth, 0.1))})
    audit = ppl.audit(rows, "y", model=model, inference="svi,laplace", settings=PLAIN)
    assert audit.reference.converged
    assert len(audit.runs) == 2
    assert np.std(np.log(audit.reference_run.predict(rows)["mean"]) - truth) < 0.06
