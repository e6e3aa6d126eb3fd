"""A saved run in whichever generation of ArviZ is installed, and as a NumPyro model."""

import arviz
import arviz_plots
import arviz_stats
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import Predictive, log_likelihood

import ppl_models as ppl
from ppl_models.data.tables.variable_names import variable_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 4, 60)
ROWS = pd.DataFrame({"dose (mg)": 100 * X, "size": np.exp(2 + X + RNG.normal(0, 0.2, 60))})


@pytest.fixture(scope="module")
def runs():
    return {name: ppl.fit(ROWS, "size", inference=name) for name in ("auto", "nngp")}


@pytest.fixture(scope="module")
def paths(runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, run in runs.items():
        run.save(folder / f"{name}.nc")
    return {name: folder / f"{name}.nc" for name in runs}


@pytest.mark.parametrize("name", ["auto", "nngp"])
def test_its_predictive_draws_are_in_the_users_units_and_columns(runs, name):
    tree, predicted = runs[name].datatree, runs[name].predict(ROWS)
    drawn = tree["posterior_predictive"]["size"].stack(sample=["chain", "draw"]).to_numpy()
    assert np.mean(predicted.upper.to_numpy() > drawn.T) == pytest.approx(0.95, abs=0.01)
    np.testing.assert_allclose(tree["observed_data"]["size"], ROWS["size"], rtol=1e-6)
    np.testing.assert_allclose(tree["constant_data"]["dose (mg)"], ROWS["dose (mg)"], atol=1e-4)
    at_data = tree["function"]["dose_(mg)"][tree["function"].region == "at_data"]
    assert np.abs(at_data.to_numpy()[:, None] - ROWS["dose (mg)"].to_numpy()).min(axis=1).max() < 1e-4


def test_arviz_itself_reads_the_files(paths):
    data = {name: arviz.from_netcdf(path) for name, path in paths.items()}
    assert "weight_scale[dose (mg)]" in arviz.summary(data["auto"], var_names=["weight_scale"]).index
    arviz.plot_trace(data["auto"], var_names=["noise_in_target_units"])
    is_first_generation = hasattr(arviz, "plot_ppc")
    for one in data.values():
        arviz.plot_ppc(one, num_pp_samples=5) if is_first_generation else arviz.plot_ppc_dist(
            one, num_samples=5
        )
        pit = arviz.loo_pit(one, y="size") if is_first_generation else arviz.loo_pit(one)["size"]
        assert np.abs(np.sort(pit) - np.linspace(0, 1, 60)).max() < 0.2
    assert set(arviz.compare(data).index) == set(data)
    plt.close("all")


def test_the_packages_of_the_second_generation_read_them(runs, paths):
    trees = {name: xr.load_datatree(path) for name, path in paths.items()}
    exact = np.sum(
        runs["nngp"]
        .predictor.leave_one_out(*(rows := runs["nngp"].preprocessor.training))[0]
        .log_density(rows[1])
    )
    exact -= runs["nngp"].preprocessor.target.log_units(rows[1]).sum()
    assert arviz_stats.loo(trees["nngp"]).elpd == pytest.approx(exact, abs=1)
    assert list(trees["auto"]["function"].data_vars) == ["f"]
    assert arviz_stats.loo_pit(trees["auto"])["size"].shape == (60,)
    assert set(arviz_stats.compare(trees).index) == set(trees)
    arviz_plots.plot_ppc_dist(trees["auto"], num_samples=5, backend="matplotlib")
    plt.close("all")


def test_the_runs_model_takes_the_users_rows_and_the_runs_draws(runs):
    run, tree = runs["auto"], runs["auto"].datatree
    draws = {name: array[0, :200].to_numpy() for name, array in tree["posterior"].items()}
    found = log_likelihood(run.model, draws, ROWS, ROWS["size"])["y"]
    np.testing.assert_allclose(found, tree["log_likelihood"]["size"][0, :200], atol=5e-3)
    drawn, predicted = Predictive(run.model, draws)(jax.random.key(0), ROWS), run.predict(ROWS)
    assert np.mean(drawn["y"] < predicted.upper.to_numpy()) == pytest.approx(0.95, abs=0.015)
    np.testing.assert_allclose(drawn["f"].mean(axis=0), predicted["mean"], rtol=0.06)
    with pytest.raises(ppl.InputError, match="only `predict` can average"):
        run.model(ROWS.assign(**{"dose (mg)": np.nan}))


@given(
    st.lists(st.text(max_size=80) | st.sampled_from(["chain", "x", "a/b", "a_b"]), max_size=4, unique=True)
)
def test_any_columns_have_distinct_names_that_netcdf_takes(tmp_path_factory, columns):
    names = list(variable_names(columns).values())
    xr.Dataset({name: ("chain", [1]) for name in names}).to_netcdf(
        path := tmp_path_factory.getbasetemp() / "names.nc"
    )
    assert list(xr.load_dataset(path).data_vars) == names
    assert len(set(names)) == len(columns)
