"""The side inputs of a field in training: finding each, checking it, and learning its scaling."""

from collections.abc import Sequence

import numpy as np

from ppl_models.data.grids.dimensions import describe
from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Resampled, same_step
from ppl_models.data.grids.splits import Split
from ppl_models.data.grids.survey import Survey
from ppl_models.data.io.netcdf import Source
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, warn


def side_layer(
    name: str, fine: Sequence[Source], sources: Sequence[Source], lattice: Lattice, settings: DataSettings
) -> Layer:
    """From the target's own files if they have it, and not from those of a coarser context."""
    layer = Layer.find(name, fine, lattice.names, lattice.middle)
    layer = layer or Layer.require(name, sources, lattice.names, "input", lattice.middle)
    return (
        layer if same_step(layer.parts[0].step, lattice.step) else Resampled.of(layer, settings.real_values)
    )


def side_input(
    layer: Layer,
    target: Survey,
    training: Split,
    validation: Split,
    lattice: Lattice,
    box: Box,
    settings: DataSettings,
    known: Sequence[Variable],
) -> tuple[Variable, np.ndarray | None, int]:
    """Its encoding, its encoded map if it is static, and a digest."""
    is_static, land = len(layer.frames) == 1, target.count > 0
    keys = list(layer.frames) if is_static else training.keys
    survey = Survey.of(layer, keys, box, lattice, land)
    absent = [] if is_static else [key for key in (*keys, *validation.keys) if not layer.has(key)]
    if not survey.count.any():
        cause = (
            f"lies outside the grid of {target.layer.title}, so the grids do not align"
            if not (lattice.joined(layer.box(lattice)) & box).size
            else f"has {describe(next(iter(layer.frames)))} and so on, and not {describe(absent[0])}"
            if len(absent) >= len(keys)
            else "is all NaN where the target has values"
        )
        raise InputError(f"{layer.title} {cause}. Give one that covers the target's places and times.")
    survey.refuse_codes(settings.real_values)
    if not is_static:
        later = Survey.of(layer, validation.keys, box, lattice, land)
        later.refuse_codes(settings.real_values, (survey.low, survey.high))
    if absent:
        warn(f"{layer.title} lacks {len(absent):,} of the target's frames, such as {describe(absent[0])}.")
    covered = survey.count[land] >= (1 if is_static else target.count[land])
    if covered.mean() < 0.9 and not absent:
        warn(f"{layer.title} has gaps at {1 - covered.mean():.0%} of the cells that have a target.")
    step = layer.parts[0].step if isinstance(layer, Resampled) else None
    variable = survey.variable(
        standardize=settings.standardize, is_static=is_static, has_gaps=not covered.all(), step=step
    ).scaled_as(known)
    return (
        variable,
        variable.to_model(layer.read(keys, box, lattice)[0]) if is_static else None,
        survey.digest,
    )
