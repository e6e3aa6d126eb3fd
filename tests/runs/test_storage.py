import arviz
import arviz_stats
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import QUICK, mixed_table

import ppl_models as ppl
from ppl_models.data.columns.cells import folded

TABLE = mixed_table().rename(columns={"dose": "dose µg/m³", "response": "réponse/jour"})


@pytest.fixture(scope="module")
def run():
    return ppl.fit(TABLE, "réponse/jour", model={"width": 10, "weight_scale": 2, "bias_scale": 1})


@pytest.fixture
def path(run, tmp_path):
    run.save(tmp_path / "run.nc")
    return tmp_path / "run.nc"


def test_arviz_opens_it_and_agrees_with_check(run, path):
    data = arviz.from_netcdf(path)
    assert data["posterior"]["raw_weight_0"].dims == ("chain", "draw", "unit_0", "feature")
    assert "dose µg/m³" in data["posterior"]["feature"]
    assert float(arviz.rhat(data["function"]["f"].to_dataset())["f"].max()) == pytest.approx(
        run.check().r_hat, abs=1e-4
    )
    np.testing.assert_allclose(data["observed_data"]["réponse_jour"], TABLE["réponse/jour"], atol=1e-7)
    assert data["log_likelihood"]["réponse_jour"].dims == ("chain", "draw", "row")


def test_a_loaded_run_can_be_saved_over_its_own_file(run, path):
    ppl.load(path).save(path)
    loaded = ppl.load(path)
    pd.testing.assert_frame_equal(loaded.predict(TABLE), run.predict(TABLE))
    assert loaded.check() == run.check()


def test_the_stored_config_repeats_the_fit(run, path):
    again = ppl.fit(TABLE, "réponse/jour", config=ppl.load(path).record.config)
    np.testing.assert_array_equal(again.diagnostics.function, run.diagnostics.function)


def test_an_interrupted_save_leaves_the_old_file(run, path, monkeypatch):
    def interrupted(_, target, **__):
        target.write_bytes(b"half")
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_training_rows_can_be_left_out(run, path):
    run.save(path, training_rows=False)
    with xr.open_datatree(path) as tree:
        assert not {"observed_data", "log_likelihood", "posterior_predictive"} & set(tree.children)
        assert list(tree["constant_data"].data_vars) == ["probe_x"]
        probes = tree["constant_data"]["probe_x"].to_numpy()
    assert not (probes[:, None] == run.preprocessor.training[0]).all(axis=2).any()
    found, expected, whole = ppl.load(path).predict(TABLE), run.predict(TABLE), TABLE.notna().all(axis=1)
    pd.testing.assert_frame_equal(found[whole], expected[whole])
    assert (abs(found["mean"] - expected["mean"]) < 0.2 * expected.sd).all()  # The probes impute the gaps.


def test_a_truncated_foreign_or_newer_file_is_refused(run, path):
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ppl.InputError, match="not a whole run file"):
        ppl.load(path)
    xr.Dataset({"a": ("x", [1.0])}).to_netcdf(foreign := path.with_name("foreign.nc"))
    with pytest.raises(ppl.InputError, match="not a whole run file"):
        ppl.load(foreign)
    tree = run.datatree
    tree.attrs["format_version"] = 99
    tree.to_netcdf(newer := path.with_name("newer.nc"))
    with pytest.raises(ppl.InputError, match="Upgrade"):
        ppl.load(newer)


NAMES = st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1, max_size=12).map(str.strip)


@settings(max_examples=8)
@given(st.lists(NAMES.filter(bool), min_size=4, max_size=4, unique_by=folded), st.integers(0, 2**63 - 1))
def test_any_names_and_seed_survive_the_round_trip(tmp_path_factory, names, seed):
    table = mixed_table(12).replace({"site": {"north": f"a{names[0]}"}}).set_axis(names, axis=1)
    run = ppl.fit(table, names[-1:], model=QUICK, inference="nngp", seed=seed)
    run.save(path := tmp_path_factory.mktemp("run") / "run.nc")
    loaded = ppl.load(path)
    assert (loaded.record, loaded.preprocessor.encoding) == (run.record, run.preprocessor.encoding)
    pd.testing.assert_frame_equal(loaded.predict(table), run.predict(table))


def test_the_noise_is_stored_in_the_targets_units_too(run):
    noise = run.datatree["posterior"]["noise_in_target_units"]
    assert float(np.sqrt((noise**2).mean())) == pytest.approx(run.predict(TABLE).sd_noise[1], rel=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_arviz_summarises_a_run_and_compares_it_with_the_wide_limit(run, path):
    gp = ppl.fit(TABLE, "réponse/jour", model=QUICK, inference="nngp")
    gp.save(path.with_name("gp.nc"))
    assert len(arviz_stats.summary(run.datatree, group="function")) == len(run.diagnostics.probes.x)
    assert len(arviz.summary(arviz.from_netcdf(path), var_names="noise_in_target_units")) == 1
    files = {"auto": arviz.from_netcdf(path), "nngp": arviz.from_netcdf(path.with_name("gp.nc"))}
    for table in (arviz.compare(files), arviz_stats.compare({"auto": run.datatree, "nngp": gp.datatree})):
        exact = ppl.compare(gp, gp).reference_score
        assert table.filter(regex="^elpd(_loo)?$").loc["nngp"].item() == pytest.approx(
            exact.log_likelihood * exact.rows, abs=2
        )
