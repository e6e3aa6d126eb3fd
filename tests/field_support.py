"""Small processes on grids, and frames for them."""

import jax
import numpy as np
import xarray as xr

from ppl_models.data.grids.training_data import training_fields
from ppl_models.data.io.netcdf import opened
from ppl_models.data.settings import DataSettings
from ppl_models.data.task import Cells, Task
from ppl_models.data.training_tasks import Layout
from ppl_models.files import several
from ppl_models.models.processes.settings import GridSettings
from ppl_models.predictors.amortised.gridded import GriddedPredictor

SMALL = {"model.width": 8, "model.depth": 1, "train.optimiser": "adam", "train.learning_rate": 0.01}
SMALL |= {"train.window": 16, "train.batch_size": 4}


def architecture_of(name, targets=1, sides=0, likelihood="gaussian", has_stations=False, **settings):
    layout = Layout(64, targets, sides, likelihood=likelihood, has_stations=has_stations)
    return GridSettings(name=name, **settings).build(layout, "npvi")


def untrained(name, **settings):
    """With every parameter shaken, so that no zero bias hides a fault."""
    architecture, rng = architecture_of(name, **{"width": 8, "depth": 1} | settings), np.random.default_rng(0)
    shaken = jax.tree.map(
        lambda leaf: (leaf + 0.05 * rng.normal(size=leaf.shape)).astype("f"), architecture.assemble(0)
    )
    return GriddedPredictor(architecture=architecture, network=shaken)


def random_frames(shape, frames=1, targets=1, sides=0, share=0.2, seed=0):
    """As one batch."""
    rng = np.random.default_rng(seed)
    x, side, y = (rng.normal(size=(frames, *shape, size)).astype("f") for size in (2, sides, targets))
    context = Cells(x, side, y[..., :0], y, rng.random(y.shape) < share)
    return Task((context,), context._replace(live=~context.live))


def prepared(data, target, inputs=(), **settings):
    """With its training values, since the files are closed afterwards."""
    model = GridSettings(**settings).traits()
    with opened(several(data), "data") as sources:
        fields = training_fields(sources, ([target], inputs, ()), model, DataSettings(), share=0.15)
        return fields, fields.read(fields.training.keys, fields.encoding.box)


def hidden(field, share, seed=0):
    return field.where(xr.DataArray(np.random.default_rng(seed).random(field.shape) > share, dims=field.dims))


def curvilinear(data):
    """With index dimensions, and the positions as maps."""
    north, east = xr.broadcast(data.latitude, data.longitude)
    maps = {"lat": north + 0.1 * east, "lon": east - 0.1 * north}
    return data.assign_coords(maps).drop_vars(["latitude", "longitude"]).rename(latitude="y", longitude="x")
