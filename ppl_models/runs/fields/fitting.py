"""From fields and settings to a trained process."""

import logging
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from ppl_models.checkpoints import Checkpoint
from ppl_models.compilation import jit
from ppl_models.data.grids.dimensions import TIME
from ppl_models.data.grids.training_fields import Split, TrainingFields, prepare
from ppl_models.data.grids.windows import Windows, fits_in_memory, pool
from ppl_models.data.io.netcdf import is_field, is_stored, opened
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, several
from ppl_models.inference.fields.steps import FieldStepper, default_steps
from ppl_models.inference.fields.tiling import TrainedField
from ppl_models.inference.latents import ENCODER
from ppl_models.models.fields.architecture import FieldArchitecture
from ppl_models.models.processes.settings import PROCESSES
from ppl_models.runs.fields.check import check_fields
from ppl_models.runs.fields.config import FieldConfig
from ppl_models.runs.fields.run import FieldRun
from ppl_models.runs.processes.fitting import as_names
from ppl_models.runs.record import Record
from ppl_models.training.loop import train

_VALIDATION_TASKS = 192
_WIDEST_CHECK = 96  # cells
_CHECKED_CELLS = 2**19

logger = logging.getLogger(__name__)


def asks_for_fields(data: Any, target: Any, series: Any, coords: Any, flat: Mapping[str, Any]) -> bool:
    """Gridded data are fields, unless the model is a network or the target is a set of series."""
    given, name = several(data), flat.get("model.name")
    if series or len(as_names(coords)) not in (0, 2) or name not in (None, *PROCESSES):
        return False
    if not (grids := [own for own in given if is_field(own)]):
        return False
    if name is None:
        if not isinstance(target, str | list | tuple) or not all(isinstance(own, str) for own in target):
            return False
        with opened(grids, "data", str(target)) as sources:
            found = [own.dataset[name] for own in sources for name in as_names(target) if name in own.dataset]
            if not (found[0].ndim > 1 if found else any(map(is_stored, grids))):
                return False
    if len(grids) < len(given):
        raise InputError(
            "The data mix a grid with a table or with stations, and a fit takes one kind. Fit the grid alone "
            "and give the stations as --context when you predict, or fit the stations with --series and "
            "--coords."
        )
    return True


def fit_fields(
    data: Any,
    target: Any,
    coords: Sequence[str] | None,
    inputs: Sequence[str] | None,
    config: FieldConfig,
    checkpoint: PathLike | None,
) -> FieldRun:
    if target is None and isinstance(data, xr.DataArray):
        target = data.name or "value"
    start, names, model = time.perf_counter(), as_names(target), config.model
    with opened(
        several(data), "data", names[0] if names else "value", config.common.data.na_values
    ) as sources:
        prepared = prepare(
            sources,
            (names, as_names(inputs), as_names(coords)),
            model.stated_likelihood,
            config.common.data,
            share=config.train.validation_share,
            climatology=not model.preset and model.climatology is not False,
        )
        if model.climatology and not prepared.background.usual.size:
            raise InputError("model.climatology needs 30 training values at most cells. Leave it out.")
        return _train(prepared, config, checkpoint, start)


def _train(data: TrainingFields, config: FieldConfig, checkpoint: PathLike | None, start: float) -> FieldRun:
    encoding, settings, seed = data.encoding, config.train, config.common.seed
    plan = FieldArchitecture.of(
        config.model,
        encoding,
        has_usual=bool(data.background.usual.size),
        has_guide=settings.objective == "npvi",
        shares=settings.context_share,
    )
    stride = plan.assemble(0).body.stride

    def windows(split: Split, widest: int, stretch: int = 0) -> Windows:
        rows, columns = (-(-min(side, widest) // stride) * stride for side in encoding.shape)
        rng = np.random.default_rng([seed, stretch])
        mirrors = settings.mirror and split is data.training
        return pool(data, split, (rows, columns), rng, plan.shares, not plan.trusts_context, mirrors)

    def tasks(source: Windows, count: int, part: int) -> Any:
        key = jax.random.fold_in(jax.random.key(seed), 2**31 + part)
        return jax.device_get(jit(Windows.draw, static_argnums=2)(source, key, count))

    choosing = tasks(windows(data.validation, settings.window), _VALIDATION_TASKS, 1)
    steps = settings.steps or default_steps(plan, settings, choosing.y[0, ..., 0].size, data.values)
    logger.info(
        "Training %s with a %s likelihood on %s frame(s) of %s, %d × %d cells each, for up to %s steps.",
        *(plan.describe(), plan.likelihood, f"{len(data.training.keys):,}", listing(encoding.names)),
        *(*encoding.shape, f"{steps:,}"),
    )
    source = partial(windows, data.training, settings.window)
    kept = Checkpoint(
        checkpoint, "training", [data.fingerprint, plan.model_dump(), settings.model_dump(), steps, seed]
    )
    is_whole = fits_in_memory(data, data.training)
    progress = train(
        FieldStepper(plan, settings, steps), source() if is_whole else source, choosing, seed, kept
    )

    # Convolutions are checked on wider frames than they were trained on, as they will be used.
    trained = TrainedField(plan, progress.best)
    wide = windows(data.validation, max(settings.window, _WIDEST_CHECK if plan.is_convolutional else 64), 1)
    count = np.clip(_CHECKED_CELLS // np.prod(wide.shape) // (4 if plan.latent else 1), 32, 128)
    outcome = check_fields(trained, encoding, progress, steps, tasks(wide, int(count), 2), data.held_out)
    record = Record(
        inference=ENCODER,
        backend=ENCODER,
        config=config.resolved(),
        seed=seed,
        fingerprint=data.fingerprint,
        rows=data.values,
        seconds=kept.earlier_seconds + time.perf_counter() - start,
    )
    return FieldRun(
        trained=trained,
        encoding=encoding,
        background=data.background,
        record=record,
        outcome=outcome,
        history=progress.history,
        times=np.unique([dict(key)[TIME] for key in data.training.keys if TIME in encoding.dims]).astype(str),
    )
