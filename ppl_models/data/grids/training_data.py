"""From the user's files to the frames that a process trains on, and those that are held out."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ppl_models.data.grids.alignment import require_aligned
from ppl_models.data.grids.dimensions import TIME, Key, describe, in_time
from ppl_models.data.grids.encoding import RAIN, Background, FieldEncoding, Variable, cut
from ppl_models.data.grids.lattice import MOST_CELLS, Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.slopes import Slopes
from ppl_models.data.grids.survey import Survey
from ppl_models.data.io.conventions import grid_mapping
from ppl_models.data.io.netcdf import Source
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn

_FEWEST_FRAMES = 6  # With fewer, patches of the grid are held out instead.
_BLOCKS = 6  # of held-out times, so that a year of frames has some in every season
_SHORTEST_SIDE = 4  # cells, which is the stride of the default network
_SLOPE_FRAMES, _SLOPE_REACH = 128, 48  # up to two million pairs of cells, which is ample for a few slopes


class Split(NamedTuple):
    """Some frames, the cells whose values may be in a context, and those among them that are predicted."""

    keys: list[Key]
    visible: np.ndarray
    scored: np.ndarray


@dataclass(frozen=True)
class TrainingFields:
    """`varying` holds the side inputs that are not static."""

    encoding: FieldEncoding
    background: Background
    targets: Sequence[Layer]
    varying: dict[str, Layer]
    training: Split
    validation: Split
    held_out: str
    values: int
    fingerprint: str

    def read(self, keys: Sequence[Key], box: Box) -> tuple[np.ndarray, np.ndarray]:
        """The encoded targets and side inputs."""
        encoding, static = self.encoding, iter(np.moveaxis(cut(self.background.static, box, np.nan), -1, 0))
        y, side = (
            np.empty((len(keys), *box.shape, len(group)), "f4")
            for group in (encoding.targets, encoding.inputs)
        )
        for index, (target, layer) in enumerate(zip(encoding.targets, self.targets, strict=True)):
            y[..., index] = target.to_model(layer.read(keys, box, encoding.lattice))
        for index, variable in enumerate(encoding.inputs):
            side[..., index] = (
                next(static)
                if variable.is_static
                else variable.to_model(self.varying[variable.name].read(keys, box, encoding.lattice))
            )
        return y, side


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
    targets, lattice, box = _targets(sources, *names)
    standardize = settings.standardize
    if box.size > MOST_CELLS:
        raise InputError(
            f"A frame has {box.size:,} cells, and the limit is {MOST_CELLS:,}. Cut out a region."
        )
    sides = [Layer.require(name, sources, lattice.names, "input", lattice.middle) for name in names[1]]
    reference, *_ = require_aligned([*targets, *sides], lattice)
    training, validation, held_out = _split(targets[0], box, share)
    surveys = [Survey.of(layer, training.keys, box, lattice, training.visible) for layer in targets]
    later = [Survey.of(layer, validation.keys, box, lattice, validation.scored) for layer in targets]
    for survey, other in zip(surveys, later, strict=True):
        survey.refuse_codes(settings.real_values)
        other.refuse_codes(settings.real_values, survey.sample[:: len(survey.sample) // 1000 + 1].tolist())
        _require_values(survey, other, held_out)
    training, validation = _filled(training, surveys), _filled(validation, later)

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
    found = [_side(layer, surveys[0], training, validation, lattice, box, settings, known) for layer in sides]

    means = [None if model.climatology is False else survey.usual() for survey in surveys]
    maps = [(mean - v.centre) / v.scale for mean, v in zip(means, variables, strict=True) if mean is not None]
    background = Background(
        climatology=_stacked(maps if len(maps) == len(means) else [], box),
        static=_stacked([static for _, static, _ in found if static is not None], box),
        domain=np.stack(
            [survey.domain() | (other.count > 0) for survey, other in zip(surveys, later, strict=True)], -1
        ),
        positions=reference.positions if reference.box == box else np.zeros((*box.shape, 0), "f4"),
    )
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
        calendar=targets[0].parts[0].calendar,
    )
    digests = [survey.digest for survey in (*surveys, *later)] + [digest for _, _, digest in found]
    data = TrainingFields(
        encoding,
        background,
        targets,
        {layer.name: layer for layer in sides},
        training,
        validation,
        held_out,
        values=int(sum(survey.count.sum() for survey in surveys)),
        fingerprint=hashlib.sha256(repr([encoding, digests]).encode()).hexdigest()[:16],
    )
    return replace(data, encoding=encoding.model_copy(update={"slopes": _slopes(data)})) if sides else data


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
        step=tuple(np.ptp(axis) / (len(axis) - 1) for axis in part.axes),
        middle=part.middle,
        mapping=grid_mapping(part.array),
    )
    layers = [
        first,
        *(Layer.require(name, sources, part.grid, "target", part.middle) for name in targets[1:]),
    ]
    return layers, lattice, first.box(lattice)


def _split(layer: Layer, box: Box, share: float) -> tuple[Split, Split, str]:
    """A block at the end of each of a few stretches of time, so that every season has one."""
    keys, everywhere = list(layer.frames), np.ones(box.shape, bool)
    if is_dated := TIME in layer.match.labels:
        keys.sort(key=lambda key: in_time(dict(key)[TIME]))
        turns = pd.factorize(np.array([dict(key)[TIME] for key in keys]))[0]
    else:
        turns = np.arange(len(keys))
    if (count := turns.max() + 1) < _FEWEST_FRAMES:
        side = int(np.clip(min(box.shape) // 6, 2, 8))
        rows, columns = np.indices(box.shape) // side
        held = (2 * rows + columns + 1) % max(round(1 / share), 2) == 0
        return Split(keys, ~held, ~held), Split(keys, everywhere, held), "held-out patches"
    stretches = np.array_split(np.arange(count), int(np.clip(count * share / 2, 1, _BLOCKS)))
    held = np.isin(
        turns, np.hstack([days[-np.clip(round(share * len(days)), 1, len(days) - 1) :] for days in stretches])
    )
    training, validation = (
        Split([keys[index] for index in np.flatnonzero(part)], everywhere, everywhere)
        for part in (~held, held)
    )
    return training, validation, "held-out times" if is_dated else "held-out frames"


def _require_values(survey: Survey, held: Survey, held_out: str) -> None:
    title = survey.layer.title
    if not survey.count.any() and not held.count.any():
        raise InputError(f"{title} is all NaN. Give a field with values in it.")
    if not survey.count.any() or not held.count.any():
        raise InputError(
            f"{title} has values only {'in' if held.count.any() else 'outside'} the {held_out}. Leave out "
            "its empty parts, or change train.validation_share."
        )
    if survey.is_flat:
        raise InputError(f"{title} is {survey.low:g} everywhere, so there is nothing to learn. Check it.")


def _filled(split: Split, surveys: Sequence[Survey]) -> Split:
    filled = np.any([survey.filled for survey in surveys], axis=0)
    return split._replace(keys=[split.keys[index] for index in np.flatnonzero(filled)])


def _side(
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
    variable = survey.variable(
        standardize=settings.standardize, is_static=is_static, has_gaps=not covered.all()
    ).scaled_as(known)
    return (
        variable,
        variable.to_model(layer.read(keys, box, lattice)[0]) if is_static else None,
        survey.digest,
    )


def _stacked(maps: Sequence[np.ndarray], box: Box) -> np.ndarray:
    return np.moveaxis(np.array(maps, "f4").reshape(len(maps), *box.shape), 0, -1)
