"""Small processes on grids, and frames for them."""

import jax
import numpy as np
import xarray as xr

from ppl_models.data.grids.encoding import FieldEncoding, Variable
from ppl_models.data.grids.frames import Frames
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.training_fields import prepare
from ppl_models.data.io.netcdf import opened
from ppl_models.data.settings import DataSettings
from ppl_models.files import several
from ppl_models.inference.fields.tiling import Canvas, TrainedField
from ppl_models.models.fields.architecture import FieldArchitecture
from ppl_models.models.fields.settings import FieldSettings

SMALL = {"model.width": 8, "model.depth": 1, "train.optimiser": "adam", "train.learning_rate": 0.01}
SMALL |= {"train.window": 16, "train.batch_size": 4}


def plan_of(name, targets=1, sides=0, likelihood="gaussian", has_usual=False, **settings):
    variable = Variable(name="v", units=None, about={}, centre=0, scale=1, low=-1, high=1)
    encoding = FieldEncoding(
        lattice=Lattice(names=("row", "column"), origin=(0, 0), step=(1, 1)),
        shape=(8, 8),
        dims=(),
        targets=[variable] * targets,
        inputs=[variable] * sides,
        likelihood=likelihood,
        rounding=0,
    )
    own = FieldSettings(name=name, **settings)
    return FieldArchitecture.of(own, encoding, has_usual=has_usual, has_guide=True, shares=None)


def untrained(name, **settings):
    """With every parameter shaken, so that no zero bias hides a fault."""
    plan, rng = plan_of(name, **{"width": 8, "depth": 1} | settings), np.random.default_rng(0)
    shaken = jax.tree.map(
        lambda leaf: (leaf + 0.05 * rng.normal(size=leaf.shape)).astype("f"), plan.assemble(0)
    )
    return TrainedField(plan, shaken)


def random_canvas(shape, frames=1, targets=1, sides=0, share=0.2, seed=0):
    rng = np.random.default_rng(seed)
    x, side, y = (rng.normal(size=(frames, *shape, size)).astype("f") for size in (2, sides, targets))
    seen = rng.random(y.shape) < share
    return Canvas(Frames(x, side, y[..., :0], y, seen, ~seen), Box.of(shape), np.arange(frames))


def prepared(data, target, inputs=(), likelihood=None):
    """With its training values, since the files are closed afterwards."""
    with opened(several(data), "data") as sources:
        own = prepare(
            sources, ([target], inputs, ()), likelihood, DataSettings(), share=0.15, climatology=True
        )
        return own, own.read(own.training.keys, own.encoding.box)


def hidden(field, share, seed=0):
    return field.where(xr.DataArray(np.random.default_rng(seed).random(field.shape) > share, dims=field.dims))


def curvilinear(data):
    """With index dimensions, and the positions as maps."""
    north, east = xr.broadcast(data.latitude, data.longitude)
    maps = {"lat": north + 0.1 * east, "lon": east - 0.1 * north}
    return data.assign_coords(maps).drop_vars(["latitude", "longitude"]).rename(latitude="y", longitude="x")
