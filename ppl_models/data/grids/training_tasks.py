"""From fields to the tasks that a neural process is trained, validated and checked on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from ppl_models.data.grids.dimensions import TIME
from ppl_models.data.grids.preprocessor import GridPreprocessor
from ppl_models.data.grids.splits import Split
from ppl_models.data.grids.training_data import TrainingFields, training_fields
from ppl_models.data.grids.windows import Windows, fits_in_memory, pool
from ppl_models.data.io.dataframes import Table
from ppl_models.data.io.netcdf import opened
from ppl_models.data.preprocessor import ModelTraits, Preprocessor, Roles, as_names
from ppl_models.data.settings import DataSettings
from ppl_models.data.task import unstacked
from ppl_models.data.training_tasks import (
    TEST_KEY,
    VALIDATION_KEY,
    Layout,
    TaskSettings,
    TrainingTasks,
    held_out_tasks,
)
from ppl_models.errors import InputError, listing
from ppl_models.files import several

_PASSES = 400  # over the training values, by which a small data set has long been overfitted
_VALIDATION_TASKS = 192  # More would steady the choice of parameters, and slow every validation.
# Networks are checked on wider frames than they were trained on, as they will be used. Attention costs more.
_TEST_SIDE, _TEST_SIDE_FOR_SETS = 96, 64
_TEST_CELLS = 2**19  # in all the test tasks, which keeps the check to seconds


@contextmanager
def grid_tasks(
    data: Table,
    roles: Roles,
    settings: DataSettings,
    tasks: TaskSettings,
    model: ModelTraits,
    seed: int,
    earlier: Preprocessor | None = None,
) -> Iterator[TrainingTasks]:
    """The files stay open within the block, since training may read them a part at a time.

    A network may come with an `earlier` encoding.
    """
    is_bare = roles.target is None and isinstance(data, xr.DataArray)
    targets = as_names(data.name or "value" if is_bare else roles.target)  # type: ignore[union-attr]
    with opened(several(data), "data", targets[0] if targets else "value", settings.na_values) as sources:
        names = targets, as_names(roles.inputs), as_names(roles.coords)
        known = earlier.encoding if isinstance(earlier, GridPreprocessor) else None
        fields = training_fields(sources, names, model, settings, share=tasks.validation_share, earlier=known)
        if model.climatology and not fields.background.climatology.size:
            if not known:
                raise InputError("model.climatology needs 30 training values at most cells. Leave it out.")
            unknown = np.full(fields.background.domain.shape, np.nan, "f4")
            fields = replace(fields, background=fields.background._replace(climatology=unknown))
        yield _from_fields(fields, settings, tasks, model, seed)


def _from_fields(
    fields: TrainingFields, settings: DataSettings, tasks: TaskSettings, model: ModelTraits, seed: int
) -> TrainingTasks:
    encoding, keys = fields.encoding, fields.training.keys
    model = replace(model, takes_stations=model.takes_stations and tasks.context_share is None)

    def windows(split: Split, widest: int, stretch: int = 0) -> Windows:
        rows, columns = (-(-min(side, widest) // model.stride) * model.stride for side in encoding.shape)
        rng, mirrors = np.random.default_rng([seed, stretch]), tasks.mirror and split is fields.training
        return pool(fields, split, (rows, columns), rng, tasks.context_share, model, mirrors)

    validation = held_out_tasks(
        windows(fields.validation, tasks.window), _VALIDATION_TASKS, seed, VALIDATION_KEY
    )
    wide = windows(
        fields.validation, max(tasks.window, _TEST_SIDE if model.is_equivariant else _TEST_SIDE_FOR_SETS), 1
    )
    count = np.clip(_TEST_CELLS // np.prod(wide.shape) // (4 if model.has_latent else 1), 32, 128)
    test = held_out_tasks(wide, int(count), seed, TEST_KEY)
    test = replace(test, target=test.target._replace(live=test.target.live & ~test.context.live))
    del wide
    layout = Layout(
        most_points=validation.target.y[0, ..., 0].size,
        targets=len(encoding.targets),
        sides=len(encoding.inputs),
        rounding=encoding.rounding,
        likelihood=encoding.likelihood,
        has_climatology=bool(fields.background.climatology.size),
        has_stations=model.takes_stations,
        others=len(encoding.others),
        cycles=len(encoding.cycles),
        context_share=tasks.context_share,
    )
    sampler = partial(windows, fields.training, tasks.window)
    times = np.unique([dict(key)[TIME] for key in keys if TIME in encoding.dims]).astype(str)
    return TrainingTasks(
        preprocessor=GridPreprocessor(encoding, fields.background, times),
        settings=settings,
        layout=layout,
        sampler=sampler() if fits_in_memory(fields, fields.training) else sampler,
        validation=validation,
        test=unstacked(test),
        enough=_PASSES * fields.values / (layout.most_points * layout.targets),
        description=f"{len(keys):,} frame(s) of {listing(encoding.names)}, {encoding.shape[0]} × "
        f"{encoding.shape[1]} cells each, with a {encoding.likelihood} likelihood",
        held_out=fields.held_out,
        rows=fields.values,
        fingerprint=fields.fingerprint,
    )
