"""A trained process as a NumPyro model, and inside one."""

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from field_support import SMALL as ON_A_GRID
from field_support import hidden
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from scipy.special import logsumexp
from support import slow

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")]

VISITS = ppl.example("visits").query("patient <= 40").eval("marker = exp(marker / 4 - 10)")
SEEN, DAYS = VISITS.query("patient == 1")[:4], np.linspace(10, 300, 5)
SMALL = {"model.width": 8, "train.optimiser": "adam", "train.learning_rate": 0.01, "train.steps": 60}
SMALL |= {"train.batch_size": 4}


@pytest.fixture(scope="module", params=["convlnp", slow("anp"), slow("convgnp")])
def run(request):
    """Its target is warped."""
    settings = SMALL | ({"model.spacing": 24} if request.param.startswith("conv") else {})
    return ppl.fit(VISITS, "marker", series="patient", coords="day", model=request.param, settings=settings)


def test_the_model_is_the_one_that_predicts_and_scores(run):
    rows = pd.DataFrame({"patient": 1, "day": DAYS})
    predicted = run.predict(rows, context=SEEN, level=0.5)
    draws = Predictive(run.model, num_samples=2000, parallel=True)(jax.random.key(0), DAYS, context=SEEN)
    inside = (predicted.lower.to_numpy() < draws["y"]) & (draws["y"] < predicted.upper.to_numpy())
    np.testing.assert_allclose(inside.mean(axis=0), 0.5, atol=0.08)
    y = predicted.upper.to_numpy()
    each = log_likelihood(run.model, {"z": draws["z"]}, DAYS, y, context=SEEN, parallel=True)["y"]
    score = run.score(rows.assign(marker=y), context=SEEN)
    assert np.mean(logsumexp(each, axis=0, b=1 / 2000)) == pytest.approx(score.log_likelihood, abs=0.06)


def test_it_is_traced_and_rendered(run):
    trace = handlers.trace(handlers.seed(run.model, 0)).get_trace(DAYS, [1.0, np.nan, 1, 1, 1])
    assert [name for name, site in trace.items() if site["type"] != "plate"] == ["z", "f", "y"]
    assert (trace["y"]["fn"].log_prob(trace["y"]["value"]) == 0).tolist() == [
        False,
        True,
        False,
        False,
        False,
    ]
    if numpyro.__version__.startswith("0.21.") and jax.__version_info__ >= (0, 11):
        pytest.xfail("NumPyro 0.21 cannot render a model that holds constants under JAX 0.11")
    assert "z -> y" in numpyro.render_model(run.model, (DAYS,), {"context": SEEN}).source


@pytest.mark.parametrize(
    "context", [None, slow(SEEN), slow((SEEN.day, SEEN.marker))], ids=["prior", "table", "pair"]
)
def test_traced_points_give_the_same_function(run, context):
    def curve(x):
        return handlers.seed(ppl.neural_process, 0)("f", run, context, x)

    np.testing.assert_allclose(jax.jit(curve)(DAYS), curve(DAYS), rtol=2e-3)
    assert np.isfinite(jax.grad(lambda x: curve(x).sum())(jnp.asarray(DAYS))).all()


def test_what_it_cannot_take_is_refused(run):
    for context, x, message in [(VISITS, DAYS, "one series"), (SEEN, np.zeros((3, 2)), "the columns 'day'")]:
        with pytest.raises(ppl.InputError, match=message):
            handlers.seed(ppl.neural_process, 0)("f", run, context, x)


@pytest.mark.slow
def test_on_a_grid_every_verb_takes_a_backend_and_the_model_gives_a_field(tmp_path):
    weather = ppl.example("weather").isel(latitude=slice(8), longitude=slice(8))
    settings = ON_A_GRID | {"train.steps": 300, "train.window": 8}
    run = ppl.fit(weather, "temperature", model="convlnp", settings=settings)
    truth = weather.temperature[:2].fillna(weather.temperature.mean())
    context = hidden(truth, 0.7)
    filled = run.predict(truth, context=context, inference="svi", draws=2)
    np.testing.assert_allclose(filled["mean"].where(context.notnull()), context, rtol=1e-5)
    scores = [run.score(truth, context=context, inference=name) for name in ("encoder", "svi", "importance")]
    assert scores[1].rmse < 2 * scores[0].rmse
    assert len(ppl.suggest(run, truth, context=context, inference="svi", n=2)) == 2

    comparison = ppl.compare(run, context=context)
    assert comparison.reference.r_hat < 1.1
    assert 0 < comparison.runs[0].distance < 1
    comparison.save_report(tmp_path / "report.html")
    run.infer(context).save(tmp_path / "latents.nc")
    assert arviz.rhat(arviz.from_netcdf(tmp_path / "latents.nc")["function"])["f"].max() < 1.1

    f = Predictive(run.model, num_samples=400)(jax.random.key(0), truth, context=context)["f"]
    expected = run.predict(truth, context=context)
    assert np.nanmax(np.abs(f.mean(axis=0) - expected["mean"].to_numpy()) / expected.sd.to_numpy()) < 0.5


@pytest.mark.slow
def test_interval_averages_with_an_unknown_offset_give_the_exact_gaussian_process():
    """The process is a brief training's copy of the true one, so most of the tolerance is for that."""
    run = ppl.fit(ppl.Process("eq", noise_variance=0.01), model="convlnp", settings={"train.steps": 2500})
    x, rng = np.linspace(-1.5, 1.5, 60), np.random.default_rng(0)
    averaging = np.kron(np.eye(6), np.full(10, 0.1))
    covariance = np.asarray(KERNELS["eq"](x[:, None] - x), float) + 1e-5 * np.eye(60)
    f = rng.multivariate_normal(np.zeros(60), covariance, method="eigh")
    seen, readings = [5, 45], averaging @ f + 0.7 + 0.1 * rng.normal(size=6)

    def model():
        curve = ppl.neural_process("curve", run, (x[seen], f[seen]), x)
        offset = numpyro.sample("offset", dist.Normal(0, 1))
        numpyro.sample("readings", dist.Normal(averaging @ curve + offset, 0.1), obs=readings)

    sampler = MCMC(NUTS(model, adapt_mass_matrix=False), num_warmup=200, num_samples=1000, progress_bar=False)
    sampler.run(jax.random.key(0))
    draws = np.column_stack([sampler.get_samples()[name] for name in ("curve", "offset")])

    prior = np.block([[covariance, np.zeros((60, 1))], [np.zeros((1, 60)), 1]])
    design = np.vstack([np.eye(61)[seen], np.column_stack([averaging, np.ones(6)])])
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + 0.01 * np.eye(8))
    mean, sd = gain @ np.r_[f[seen], readings], np.sqrt(np.diag(prior - gain @ design @ prior))
    one_pass = Predictive(run.model, num_samples=1000)(jax.random.key(0), x, context=(x[seen], f[seen]))["f"]
    errors = [
        np.mean((one.mean(axis=0) - mean[:60]) ** 2 / sd[:60] ** 2) ** 0.5
        for one in (draws[:, :60], one_pass)
    ]
    assert errors[0] < min(0.6, errors[1] / 3)
    np.testing.assert_allclose(np.median(draws.std(axis=0) / sd), 1, atol=0.25)
    assert abs(draws[:, -1].mean() - mean[-1]) < 0.6 * sd[-1]
