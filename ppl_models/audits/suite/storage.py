"""A reference of the suite as a small netCDF file: its problem, and draws of the function at its probes.

A draw is `least + step * level`, where `level` is a byte. For classes it is the logarithm of each one's
probability over that of the first.
"""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import xarray as xr
from pydantic import TypeAdapter
from scipy.special import softmax

from ppl_models.data.columns.targets import Classes
from ppl_models.data.tables.encoding import Encoding
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.probes import Probes
from ppl_models.models import stored
from ppl_models.predictors.tabulated import Tabulated
from ppl_models.results import plain
from ppl_models.runs.diagnostics import Diagnostics
from ppl_models.runs.record import Record
from ppl_models.runs.run import PosteriorRun, Run

FOLDER = Path(__file__).with_name("references")

_STEPS = 4  # to an sd. Rounding then adds half a percent to the variance.


def save_reference(run: PosteriorRun, path: Path) -> None:
    """Of a run that is tabulated at its probes, and whose target has no warp."""
    posterior, target = run.predictor, run.preprocessor.target
    assert isinstance(posterior, Tabulated)
    assert run.preprocessor.training is not None
    assert posterior.model is not None
    f = np.log(posterior.f[..., 1:] / posterior.f[..., :1]) if isinstance(target, Classes) else posterior.f
    least = f.min(axis=(0, 1))
    step = np.maximum(f.std(axis=(0, 1)) / _STEPS, np.ptp(f, axis=(0, 1)) / 255)
    dims, (x, y) = ("chain", "draw", "probe", "logit")[: f.ndim], run.preprocessor.training
    variables = {
        "level": (dims, np.round((f - least) / step).astype(np.uint8)),
        "least": (dims[2:], least),
        "step": (dims[2:], step),
        "sd_noise": (("probe", "output")[: posterior.sd_noise.ndim], posterior.sd_noise),
        "lp": (dims[:2], posterior.stats["lp"].round().astype(np.int16)),
        "probe_x": (("probe", "feature"), posterior.x),
        "region": ("probe", run.diagnostics.probes.region.astype(object)),
        "x": (("row", "feature"), x),
        "y": ("row", y),
    }
    attributes = {
        "record": run.record.model_dump_json(),
        "encoding": run.preprocessor.encoding.model_dump_json(),
        "model": stored.to_json(posterior.model),
        "medians": json.dumps({name: value.tolist() for name, value in posterior.scales.items()}),
        "check": json.dumps(plain(asdict(run.check()))),
    }
    compressed = {"zlib": True, "complevel": 9}
    by_probe = {"chunksizes": (*f.shape[:2], *[1] * (f.ndim - 2))}
    xr.Dataset(variables, attrs=attributes).to_netcdf(
        path, engine="netcdf4", encoding={"level": compressed | by_probe, "lp": compressed}
    )


def load_reference(path: Path) -> PosteriorRun:
    file = xr.load_dataset(path, engine="netcdf4", mask_and_scale=False)
    arrays = {name: variable.to_numpy() for name, variable in file.data_vars.items()}
    encoding, f = (
        Encoding.model_validate_json(file.attrs["encoding"]),
        arrays["least"] + arrays["step"] * arrays["level"],
    )
    if isinstance(encoding.target, Classes):
        f = softmax(np.insert(f, 0, 0.0, axis=-1), axis=-1)
    posterior = Tabulated(
        model=stored.from_json(file.attrs["model"], None),
        stats={"lp": arrays["lp"].astype(float)},
        x=arrays["probe_x"],
        f=f,
        sd_function=0 * f[0, 0],
        sd_noise=arrays["sd_noise"],
        scales={name: np.array(value) for name, value in json.loads(file.attrs["medians"]).items()},
    )
    check = TypeAdapter(Check).validate_json(file.attrs["check"])
    probes = Probes(arrays["probe_x"], arrays["region"].astype(str))
    return Run(
        Record.model_validate_json(file.attrs["record"]),
        TablePreprocessor(encoding, (arrays["x"], arrays["y"])),
        posterior,
        Diagnostics(check, probes, encoding.target.rescaled(f)),
    )
