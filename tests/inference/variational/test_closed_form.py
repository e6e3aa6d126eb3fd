import jax
import numpy as np
import pytest
from support import QUICK, Linear, sine_table, slow

import ppl_models as ppl
from ppl_models.inference import descent
from ppl_models.inference.batches import Batch, bucket, filled_up
from ppl_models.inference.density import Density
from ppl_models.inference.variational.closed_form import NegativeELBO
from ppl_models.models.settings import ModelSettings


@pytest.mark.parametrize(("depth", "activation"), [(1, "relu"), slow(2, "relu"), slow(1, "silu")])
def test_it_is_the_elbo_of_the_numpyro_model(depth, activation, float64):
    model = ModelSettings(**QUICK | {"width": 3}, depth=depth, activation=activation).build(2)
    rng, density = np.random.default_rng(0), Density(model, 5)
    x, y, mean = rng.normal(size=(5, 2)), rng.normal(size=5), rng.normal(size=density.size)
    sd = rng.uniform(0.1, 0.6, density.size)
    drawn = jax.jit(jax.vmap(density, (0, None, None)))(rng.normal(mean, sd, (40_000, density.size)), x, y)
    expected = drawn.mean() + np.sum(np.log(sd * np.sqrt(2 * np.pi * np.e)))

    parameters = [
        [(sites[f"raw_weight_{index}"], sites[f"raw_bias_{index}"]) for index in range(depth + 1)]
        for sites in map(density.split, (mean, np.log(sd)))
    ]
    for batch in (Batch(x, y, 1.0), filled_up(x, y, 16)):
        found = -jax.jit(NegativeELBO(model, 40_000, True))(parameters, batch, jax.random.key(0))
        assert abs(found - expected) < 4 * drawn.std() * (2 / 40_000) ** 0.5


@pytest.mark.parametrize("initialisation", ["prior", slow("thesis")])
def test_on_linear_regression_it_finds_the_best_mean_field(initialisation):
    problem = Linear()
    run = problem.fit("svi", local_reparameterisation=True, initialisation=initialisation, draws=20_000)
    problem.assert_gaussian(run, np.diag(1 / np.diag(problem.precision)), 0.04)
    gap = 0.5 * (np.log(np.diag(problem.precision)).sum() - np.linalg.slogdet(problem.precision)[1])
    assert run.check().facts["elbo"] == pytest.approx(problem.log_evidence - gap, abs=0.02)


@pytest.mark.parametrize("inference", ["svi", slow("dropout"), slow("ensemble")])
def test_one_more_row_needs_no_compilation(inference):
    settings = {"data.standardize": False, "inference.svi.local_reparameterisation": True}
    ppl.fit(sine_table(20), "y", model=QUICK, inference=inference, settings=settings)
    misses = descent._window.cache_info().misses
    ppl.fit(sine_table(21), "y", model=QUICK, inference=inference, settings=settings)
    assert descent._window.cache_info().misses == misses


def test_buckets_waste_little():
    assert all(rows <= bucket(rows) <= max(rows + 15, 1.125 * rows) for rows in range(1, 5000))
