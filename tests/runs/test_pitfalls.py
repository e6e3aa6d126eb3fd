"""Faults that users of similar libraries have met, where no other file's tests rule them out."""

import threading
import time
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import QUICK, check_with, sine_table, slow

import ppl_models as ppl
from ppl_models.devices import cores, on_device
from ppl_models.inference.mcmc.chains import chain_pool
from ppl_models.predictors import posterior

pytestmark = pytest.mark.filterwarnings("ignore::ppl_models.ConvergenceWarning")


def test_memory_does_not_grow_as_draws_times_rows_and_the_block_size_changes_nothing(monkeypatch):
    settings = {"inference.pbp": {"draws": 2000, "epochs": 1}}
    run = ppl.fit(sine_table(), "y", model=QUICK | {"width": 256}, inference="pbp", settings=settings)
    rows = sine_table(5000, seed=1)
    first = run.predict(rows[:300])

    def peak(count):
        tracemalloc.start()
        run.predict(rows[:count])
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(5000) < 1.2 * peak(512) < 2000 * 5000 * 8
    monkeypatch.setattr(posterior, "ROW_BLOCK", 77)
    np.testing.assert_allclose(run.predict(rows[:300]), first, atol=1e-5)


def test_a_duplicate_and_a_constant_column_with_tiny_noise_leave_laplace_a_positive_sd():
    table = sine_table(20).assign(y=lambda rows: rows.x, constant=1.0, copy=lambda rows: rows.x)
    with pytest.warns(ppl.DataWarning, match="same in every"):
        run = ppl.fit(table, "y", model=QUICK | {"depth": 0, "noise": 1e-4}, inference="laplace")
    assert run.predict(table)["sd_function"].between(1e-6, 1e-4).all()


@pytest.mark.parametrize("column", ["x", "y"])
def test_netcdf_rows_in_other_units_are_refused_at_training_and_by_a_stored_run(column, tmp_path):
    def saved(name, units):
        dataset = sine_table(20).to_xarray().drop_vars("index")
        dataset[column].attrs["units"] = units
        dataset.to_netcdf(tmp_path / name)
        return tmp_path / name

    kelvin, spelled, celsius = saved("a.nc", "K"), saved("b.nc", "kelvin"), saved("c.nc", "degC")
    options = {"model": QUICK | {"depth": 0, "noise": 1e-4}, "inference": "laplace"}
    ppl.fit(kelvin, "y", **options).save(tmp_path / "run.nc")
    run = ppl.load(tmp_path / "run.nc")
    np.testing.assert_allclose(run.predict(spelled), run.predict(sine_table(20)))
    for call in (lambda: run.score(celsius), lambda: ppl.fit([kelvin, celsius], "y", **options)):
        with pytest.raises(ppl.InputError, match=f"'{column}' has the units 'degC'.* 'K'"):
            call()


def test_jitter_is_added_and_recorded_only_where_the_covariance_needs_it():
    table = sine_table(50).assign(y=lambda rows: rows.x)
    runs = [
        ppl.fit(table, "y", model=QUICK | {"depth": 0, "noise": noise}, inference="nngp")
        for noise in (0.1, 1e-10)
    ]
    assert runs[0].check().facts["jitter"] == 0 < runs[1].check().facts["jitter"] < 1e-8
    assert runs[1].score(table).rmse < 1e-4


def test_chains_share_the_cores_of_a_started_jax_and_one_shifted_chain_fails_the_check():
    jnp.zeros(1).block_until_ready()
    threads = set()

    def slowly(value):
        threads.add(threading.get_ident())
        time.sleep(0.05)
        return value

    with on_device("cpu"), chain_pool(4, "Test", 1) as pool:
        pool.map(lambda state: jax.pure_callback(slowly, state, state), [(jnp.zeros(()),)] * 4)
    run = ppl.fit(sine_table(), "y", model=QUICK | {"noise": 0.7}, device="cpu")
    assert run.check().converged
    assert run.check().facts["threads"] == len(threads) == min(len(cores()), 4)
    shifted = run.diagnostics.function + np.array([1, 0, 0, 0])[:, None, None]
    assert not check_with(run, shifted).converged


@pytest.mark.parametrize("inference", ["auto", slow("hmc")])
def test_a_density_that_is_nan_near_the_start_is_escaped(inference):
    def rooted(x, y=None):
        w = numpyro.sample("w", dist.Normal().expand([2]).to_event(1))
        numpyro.sample("y", dist.Normal(jnp.sqrt(w[0]) * x[:, 0] + w[1], 0.1, validate_args=False), obs=y)

    table = pd.DataFrame({"x": np.linspace(-1, 1, 20), "y": np.linspace(-1, 1, 20)})
    run = ppl.fit(table, "y", model=rooted, inference=inference, settings={"data.standardize": False})
    assert run.score(table).rmse < 0.02
    assert run.check().converged


@pytest.mark.parametrize("inference", ["laplace", "nngp"])
def test_a_fit_far_worse_than_a_constant_has_not_converged(inference):
    far_off = sine_table().assign(y=lambda rows: rows.y + 1000)
    model = {"depth": 0, "weight_scale": 0.01, "bias_scale": 0.01, "noise": 1}
    with pytest.warns(ppl.ConvergenceWarning, match="times that of a constant"):
        ppl.fit(far_off, "y", model=model, inference=inference, settings={"data.standardize": False})
    run = ppl.fit(sine_table(), "y", model=QUICK, inference=inference)
    assert run.check().converged
    between = (run.diagnostics.probes.region == "between") * 1000
    for function in (
        run.diagnostics.function + between,
        run.diagnostics.function
        + between * (run.diagnostics.function - run.diagnostics.function.mean(axis=1)),
    ):
        assert "Between the rows" in check_with(run, function).problems[0]
