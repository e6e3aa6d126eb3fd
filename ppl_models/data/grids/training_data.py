"""From the user's files to the frames that a process trains on, and those that are held out."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ppl_models.data.grids.alignment import require_aligned
from ppl_models.data.grids.context_sets import (
    ContextSources,
    coarser_readers,
    context_sets,
    encoded,
    frame_interval,
    require_shared,
)
from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.encoding import RAIN, Background, FieldEncoding, cut
from ppl_models.data.grids.lattice import MOST_CELLS, Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import by_step, without
from ppl_models.data.grids.side_inputs import side_input, side_layer
from ppl_models.data.grids.slopes import Slopes
from ppl_models.data.grids.splits import Split, filled, require_values, split_frames
from ppl_models.data.grids.survey import Survey
from ppl_models.data.grids.times import spanned_cycles
from ppl_models.data.io.conventions import georeference, grid_mapping
from ppl_models.data.io.netcdf import Source
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn

_SHORTEST_SIDE = 4  # cells, which is the stride of the default network
_SLOPE_FRAMES, _SLOPE_REACH = 128, 48  # up to two million pairs of cells, which is ample for a few slopes
_NUMBERS_AT_ONCE = 2**22  # which take 32 MB


@dataclass(frozen=True)
class TrainingFields:
    """`sources` give the targets, and `varying` the side inputs that are not static."""

    encoding: FieldEncoding
    background: Background
    sources: ContextSources
    varying: dict[str, Layer]
    training: Split
    validation: Split
    held_out: str
    values: int
    fingerprint: str

    def read(self, keys: Sequence[Key], box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The encoded targets and side inputs."""
        encoding, static = self.encoding, iter(np.moveaxis(cut(self.background.static, box, np.nan), -1, 0))
        y = encoded(encoding.targets, box, encoding.lattice, self.sources.fine, keys)
        side = np.empty((len(keys), *box.shape, len(encoding.inputs)), "f4")
        for index, variable in enumerate(encoding.inputs):
            side[..., index] = (
                next(static)
                if variable.is_static
                else variable.to_model(self.varying[variable.name].read(keys, box, encoding.lattice))
            )
        return y, side

    def others(self, keys: Sequence[Key], box: Box) -> np.ndarray | None:
        return self.sources.others(keys, partial(encoded, self.encoding.targets, box, self.encoding.lattice))


def training_fields(
    sources: Sequence[Source],
    names: tuple[Sequence[str], Sequence[str], Sequence[str]],
    model: ModelTraits,
    settings: DataSettings,
    *,
    share: float,
    earlier: FieldEncoding | None = None,
) -> TrainingFields:
    """`names` are those of the targets, the side inputs and, if they were given, the grid's axes.

    A variable that is as it was in an `earlier` encoding keeps that one's scaling.
    """
    coarser = dict(list(by_step(sources, names[0], names[2]).items())[1:])
    if coarser and not model.takes_others:
        raise InputError("The data hold the target on several grids, and a preset takes one. Leave it out.")
    fine = without(sources, [source for group in coarser.values() for source in group])
    targets, lattice, box = _targets(fine, *names)
    standardize = settings.standardize
    if box.size > MOST_CELLS:
        raise InputError(
            f"A frame has {box.size:,} cells, and the limit is {MOST_CELLS:,}. Cut out a region."
        )
    sides = [side_layer(name, fine, sources, lattice, settings) for name in names[1]]
    reference, *_ = require_aligned([*targets, *sides], lattice)
    training, validation, held_out = split_frames(targets[0], box, share)
    surveys = [Survey.of(layer, training.keys, box, lattice, training.visible) for layer in targets]
    later = [Survey.of(layer, validation.keys, box, lattice, validation.scored) for layer in targets]
    for survey, other in zip(surveys, later, strict=True):
        survey.refuse_codes(settings.real_values)
        other.refuse_codes(settings.real_values, survey.sample[:: len(survey.sample) // 1000 + 1].tolist())
        require_values(survey, other, held_out)
    training, validation = filled(training, surveys), filled(validation, later)

    for survey in surveys:
        if model.likelihood is None and survey.has_stray_negatives:
            raise InputError(
                f"{survey.layer.title} is often zero and nearly never below, as rain is, but goes down to "
                f"{survey.low:g}. If such values mean missing, list them in data.na_values or make them NaN. "
                "If they are real, add --set model.likelihood=gaussian."
            )
    is_rain = (
        model.support == "nonnegative"
        if model.likelihood
        else all(survey.looks_like_rain for survey in surveys)
    )
    known = (*earlier.targets, *earlier.inputs) if earlier else ()
    variables = [one.variable(standardize=standardize, is_rain=is_rain).scaled_as(known) for one in surveys]
    for variable, survey, other in zip(variables, surveys, later, strict=True):
        variable.to_model(np.array([survey.low, other.low]))  # Negative rain is refused before any training.
    found = [
        side_input(layer, surveys[0], training, validation, lattice, box, settings, known) for layer in sides
    ]

    means = [None if model.climatology is False else survey.usual() for survey in surveys]
    maps = [(mean - v.centre) / v.scale for mean, v in zip(means, variables, strict=True) if mean is not None]
    calendar, others = targets[0].parts[0].calendar, context_sets(list(coarser), model.lags, model.lead)
    readers = {
        step: coarser_readers(group, variables, lattice, settings.real_values)
        for step, group in coarser.items()
    }
    for layer in (layer for group in readers.values() for layer in group if layer):
        require_aligned([targets[0], layer], lattice)
        require_shared(layer, targets[0], training.keys, lattice)
    background = Background(
        climatology=_stacked(maps if len(maps) == len(means) else [], box),
        static=_stacked([static for _, static, _ in found if static is not None], box),
        domain=np.stack(
            [survey.domain() | (other.count > 0) for survey, other in zip(surveys, later, strict=True)], -1
        ),
        positions=reference.positions if reference.box == box else np.zeros((*box.shape, 0), "f4"),
        bias=np.zeros((*box.shape, len(others) * len(targets)), "f4"),
    )
    cycles = spanned_cycles(training.keys, calendar) if background.climatology.size else ()
    encoding = FieldEncoding(
        lattice=lattice,
        shape=box.shape,
        dims=tuple(dim for dim, _ in training.keys[0]),
        targets=tuple(variables),
        inputs=tuple(variable for variable, _, _ in found),
        likelihood=model.likelihood or (RAIN if is_rain else "gaussian"),
        rounding=min(
            survey.rounding / variable.scale for survey, variable in zip(surveys, variables, strict=True)
        ),
        calendar=calendar,
        interval=frame_interval(targets[0], model),
        others=others,
        lead=max(model.lead, 0),
        cycles=earlier.cycles if earlier else cycles,
        georeference=georeference(targets[0].parts[0].array, lattice.names),
    )
    if earlier and any(one.lag for one in others) and earlier.interval != encoding.interval:
        warn(
            "These frames lie otherwise apart than the earlier ones, and the lags and the lead count in them."
        )
    digests = [survey.digest for survey in (*surveys, *later)] + [digest for _, _, digest in found]
    data = TrainingFields(
        encoding,
        background,
        ContextSources(encoding, targets, dict(readers)),
        {layer.name: layer for layer in sides},
        training,
        validation,
        held_out,
        values=int(sum(survey.count.sum() for survey in surveys)),
        fingerprint=hashlib.sha256(repr([encoding, digests]).encode()).hexdigest()[:16],
    )
    data = _with_bias(data) if coarser else data
    return replace(data, encoding=encoding.model_copy(update={"slopes": _slopes(data)})) if sides else data


def _with_bias(data: TrainingFields) -> TrainingFields:
    """Of each coarser grid. Rain is left as it is, since a shift could make it negative."""
    keys, box, sets = data.training.keys, data.encoding.box, data.encoding.others
    (total, count), digest = np.zeros((2, *data.background.bias.shape)), 0
    for start in range(0, len(keys), size := max(_NUMBERS_AT_ONCE // total.size, 1)):
        some = keys[start : start + size]
        errors = np.tile(data.read(some, box)[0], len(sets)) - data.others(some, box)
        total, count = total + np.nansum(errors, axis=0), count + np.sum(~np.isnan(errors), axis=0)
        digest = zlib.crc32(np.nan_to_num(errors).tobytes(), digest)
    is_shifted = np.repeat([one.step is not None for one in sets], len(data.encoding.targets))
    is_shifted &= bool(data.background.climatology.size) and not data.encoding.is_rain
    background = data.background._replace(bias=(is_shifted * total / np.maximum(count, 1)).astype("f4"))
    return replace(data, background=background, fingerprint=f"{int(data.fingerprint, 16) ^ digest:016x}")


def _slopes(data: TrainingFields) -> tuple[Slopes, ...]:
    """On some frames, in a window around the middle of the cells that have values."""
    keys, land = data.training.keys, np.argwhere(data.background.domain.any(axis=-1))
    middle = land[np.abs(land - land.mean(axis=0)).sum(axis=1).argmin()]
    box = Box(*(range(cell, cell + 1) for cell in middle)).grown(_SLOPE_REACH) & data.encoding.box
    y, side = data.read(keys[:: len(keys) // _SLOPE_FRAMES + 1], box)
    y[:, ~data.training.visible[box.within(data.encoding.box)[1:]]] = np.nan
    return tuple(
        Slopes.of(values, side, is_relative=data.encoding.is_rain) for values in np.moveaxis(y, -1, 0)
    )


def _targets(
    sources: Sequence[Source], targets: Sequence[str], inputs: Sequence[str], coords: Sequence[str]
) -> tuple[list[Layer], Lattice, Box]:
    if not targets:
        raise InputError("Nothing was given to predict. Name a variable, as in target='t2m'.")
    if both := set(targets) & set(inputs):
        raise InputError(f"{listing(sorted(both))} is both a target and an input. Leave it out of one.")
    first = Layer.require(targets[0], sources, coords, "target")
    part = first.parts[0]
    if min(map(len, part.axes)) < _SHORTEST_SIDE:
        raise InputError(
            f"{first.title} has a grid of {' × '.join(str(len(axis)) for axis in part.axes)} cells along "
            f"{listing(part.grid)}, and each side needs {_SHORTEST_SIDE}. Name the grid's axes with "
            "--coords, or for series give --series too."
        )
    lattice = Lattice(
        names=part.grid,
        origin=tuple(min(part.axes[axis][0] for part in first.parts) for axis in (0, 1)),
        step=part.step,
        middle=part.middle,
        mapping=grid_mapping(part.array),
    )
    layers = [
        first,
        *(Layer.require(name, sources, part.grid, "target", part.middle) for name in targets[1:]),
    ]
    return layers, lattice, first.box(lattice)


def _stacked(maps: Sequence[np.ndarray], box: Box) -> np.ndarray:
    return np.moveaxis(np.array(maps, "f4").reshape(len(maps), *box.shape), 0, -1)
