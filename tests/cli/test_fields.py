import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from field_support import SMALL, hidden

from ppl_models import example

FLAGS = " ".join(f"--set {key}={value}" for key, value in SMALL.items())


@pytest.mark.slow
def test_rain_through_every_verb(ppl):
    weather = example("weather").assign_coords(longitude=np.arange(32, dtype="float32") / 10)
    weather[["rain"]].to_netcdf("rain.nc")
    weather[["temperature", "elevation"]].to_netcdf("sides.nc")
    gappy = hidden(weather.rain[:4], 0.7)
    gappy.to_netcdf("gappy.nc")
    fit = "fit rain.nc sides.nc --target rain --inputs temperature,elevation --model convlnp"
    assert ppl(f"{fit} {FLAGS} --set train.steps=400 --set score.components=8 --out run.nc").status == 0
    assert not Path("run.nc.checkpoint").exists()
    assert json.loads(ppl("check run.nc --json").out)["likelihood"] == "bernoulli-gamma"

    lacking = ppl("predict run.nc gappy.nc --context gappy.nc --out filled.nc")
    assert (lacking.status, "'temperature' is needed" in lacking.err) == (2, True)
    given = "run.nc gappy.nc sides.nc --context gappy.nc"
    assert ppl(f"predict {given} --draws 2 --out filled.nc").status == 0
    filled = xr.load_dataset("filled.nc")
    assert filled.longitude.to_numpy().tobytes() == gappy.longitude.to_numpy().tobytes()
    assert (filled["mean"] - gappy).shape == gappy.shape
    assert filled.lower.min() == filled.draws.min() == 0
    assert filled.p_dry.where(gappy == 0).min() > 0.999 > 0.001 > filled.p_dry.where(gappy > 0).max()
    assert np.abs(filled.sd - np.hypot(filled.sd_function, filled.sd_noise)).max() < 1e-4
    table = pd.read_csv(io.StringIO(ppl(f"predict {given} --draws 2").out))
    np.testing.assert_allclose(table.draw_1, filled.draws[1].to_numpy().ravel(), rtol=1e-5)

    weather.isel(time=slice(4)).to_netcdf("truth.nc")
    score = json.loads(ppl("score run.nc truth.nc --context gappy.nc --set score.particles=4 --json").out)
    assert score["lower_bound"]
    assert score["crps"] < 0.6 * float(weather.rain[:4].mean())
    assert len(pd.read_csv(io.StringIO(ppl(f"suggest {given} --strategy thompson --each").out))) == 4
    assert (
        ppl("plot run.nc --context gappy.nc --context sides.nc --count 1 --draws 1 --out maps.png").status
        == 0
    )

    before = Path("run.nc").read_bytes()
    Path("other.nc").write_bytes(before)
    for line in (
        f"predict {given} --out gappy.nc",
        f"predict {given} --out other.nc",
        "compare run.nc other.nc",
    ):
        assert ppl(line).status == 2
    assert Path("other.nc").read_bytes() == before


@pytest.mark.slow
def test_attention_fills_several_targets_in_one_frame(ppl):
    example("weather").isel(time=0).to_netcdf("day.nc")
    assert (
        ppl(
            f"fit day.nc --target temperature,rain --model anp {FLAGS} --set train.steps=20 --out run.nc"
        ).status
        == 0
    )
    outcome = ppl("predict run.nc day.nc --context day.nc --out filled.nc")
    assert "has not converged" in outcome.err
    assert xr.load_dataset("filled.nc").temperature_sd.notnull().all()


def test_a_field_goes_from_a_zarr_store_to_a_netcdf_file_and_replaces_only_a_prediction(ppl):
    assert (
        ppl("example weather --out weather.nc").status == ppl("example weather --out weather.nc").status == 0
    )
    xr.load_dataset("weather.nc").to_zarr("weather.zarr", consolidated=False)
    example("weather", seed=1).isel(time=slice(4)).to_netcdf("gappy.nc")
    fit = (
        f"fit weather.zarr --target temperature --inputs elevation {FLAGS} --set train.steps=600 --out run.nc"
    )
    assert ppl(fit).status == 0
    predict = "predict run.nc gappy.nc --context gappy.nc --out"
    for out in ("filled.nc", "filled.nc", "filled.csv", "filled.csv"):
        assert ppl(f"{predict} {out}").status == 0
    np.testing.assert_allclose(
        pd.read_csv("filled.csv").sd, xr.load_dataset("filled.nc").sd.to_numpy().ravel(), 1e-5
    )
    for line in (
        f"{predict} weather.nc",
        fit.replace("run.nc", "filled.nc"),
        "example weather --out gappy.nc",
    ):
        assert "would be lost" in ppl(line).err
    assert "two coordinates" in ppl("fit weather.nc rows.csv --target temperature --out other.nc").err
