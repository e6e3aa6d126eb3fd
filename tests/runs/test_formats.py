"""Every run file that an earlier version wrote opens, whole, and predicts what it did then."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl_models as ppl
from ppl_models.runs.record import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES = sorted(FIXTURES.glob("format-*/*.nc"))

pytestmark = [pytest.mark.compile_bound, pytest.mark.filterwarnings("ignore::UserWarning")]


def in_memory(path):
    """`xr.load_datatree` leaves some groups in the file, and HDF5 may fail to open that a second time."""
    with xr.open_datatree(path) as tree:
        return xr.DataTree.from_dict({node.path: node.to_dataset().compute() for node in tree.subtree})


def predicted(run, path, seed=None):
    if path.name.startswith("table"):
        rows = run.predict(path.with_name("table.csv"))
    elif path.name.startswith("series"):
        series = pd.read_csv(path.with_name("series.csv"))
        rows = run.predict(series[1::2], context=series[::2], seed=seed)
    else:
        field = xr.load_dataset(path.with_name("field.nc4"))
        rows = run.predict(field, context=field.where(field.latitude < 43), seed=seed).to_dataframe()
    return rows.filter(regex="^(mean|sd|lower|upper|p_)").dropna(axis=1, how="all")


def test_the_present_format_has_fixtures():
    assert len(list(FIXTURES.glob(f"format-{FORMAT_VERSION}/*.nc"))) >= 9


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_opens_predicts_and_is_saved_again_whole(path, tmp_path):
    run, expected = ppl.load(path), pd.read_csv(path.with_suffix(".csv")).dropna(axis=1, how="all")
    found = predicted(run, path)[expected.columns]
    if "latent" in path.name:
        # Another JAX may draw other latents, so the file is held to its predictions' spread over seeds.
        others = np.array([predicted(run, path, seed)[expected.columns] for seed in range(1, 9)])
        spread = np.sqrt(np.nanmean(np.ma.masked_invalid(others).var(axis=0, ddof=1).filled(np.nan), axis=0))
        assert found.isna().equals(expected.isna().set_axis(found.index))
        error = np.sqrt(np.nanmean((found.to_numpy() - expected.to_numpy()) ** 2, axis=0))
        np.testing.assert_array_less(error, 4 * spread + 1e-5 * expected.abs().max())
    else:
        np.testing.assert_allclose(found / expected.abs().max(), expected / expected.abs().max(), atol=2e-5)
    run.save(tmp_path / "again.nc")
    before, after = (in_memory(file) for file in (path, tmp_path / "again.nc"))
    assert set(before.attrs) <= set(after.attrs)
    for name, group in before.children.items():
        old, new = group.to_dataset(), after[name].to_dataset()
        if name in ("observed_data", "log_likelihood"):  # Format 1 calls every target y.
            new = new.rename(dict(zip(new.data_vars, old.data_vars, strict=True)))
        new = new[list(old.data_vars)].drop_vars(set(new.coords) - set(old.coords), errors="ignore")
        xr.testing.assert_allclose(old, new, rtol=1e-4, atol=1e-4)
    assert run.check().converged == (not run.warning)


@pytest.mark.parametrize("name", ["table-chains", "series-latent", "field-conditional"])
def test_opening_executes_nothing_whatever_the_attributes_say(name, tmp_path):
    tree, trap = in_memory(FIXTURES / f"format-1/{name}.nc"), tmp_path / "sprung"
    code = f"__import__('pathlib').Path({str(trap)!r}).touch()"
    as_objects = [json.dumps(dict.fromkeys(keys, code)) for keys in (["kind", "name"], ["__class__"])]
    for key in ("model", "config", "encoding", "outcome", "posterior_kind", "format_version", "versions"):
        for text in (code, *as_objects)[: 1 if key == "versions" else None]:
            changed = tree.copy()
            changed.attrs = tree.attrs | {key: text}
            changed.to_netcdf(path := tmp_path / "run.nc")
            with pytest.raises(ppl.InputError):
                ppl.load(path)
    assert not trap.exists()


@pytest.mark.parametrize(
    "stored",
    json.loads((FIXTURES / "format-1/parameters.json").read_text()),
    ids=lambda stored: f"{stored['posterior_kind']}-{stored['model']['name']}-{stored['model']['preset']}",
)
def test_every_architecture_of_format_1_finds_its_parameters(stored, tmp_path):
    """The file lists each parameter's name and shape, as that release stored them."""
    name = "series" if stored["posterior_kind"] == "neural_process" else "field"
    tree, rng = in_memory(FIXTURES / f"format-1/{name}-conditional.nc"), np.random.default_rng(0)
    shapes = dict(entry.split(":") for entry in stored["parameters"].split())
    values = {path: rng.random(tuple(map(int, shape.split("x"))), "f") for path, shape in shapes.items()}
    tree["parameters"] = xr.Dataset(
        {
            path: ([f"{path}_dim_{axis}" for axis in range(array.ndim)], array)
            for path, array in values.items()
        }
    )
    tree.attrs["model"] = json.dumps(stored["model"])
    tree.to_netcdf(tmp_path / "run.nc")
    xr.testing.assert_equal(
        ppl.load(tmp_path / "run.nc").datatree["parameters"].to_dataset(), tree["parameters"].to_dataset()
    )
