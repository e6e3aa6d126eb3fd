"""From the files and tables that a user gives to a scene, refusing those that do not fit together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from ppl_models.data.contexts import sort_sources
from ppl_models.data.grids.alignment import Georeference, require_aligned
from ppl_models.data.grids.dimensions import describe
from ppl_models.data.grids.encoding import Background, FieldEncoding, Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.scene import NEARBY, Reader, Scene
from ppl_models.data.grids.stations import Places, Stations, table_of_places
from ppl_models.data.grids.template import Template
from ppl_models.data.io.dataframes import Table, require_columns
from ppl_models.data.io.netcdf import Source, opened
from ppl_models.data.preprocessor import Request
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn


@contextmanager
def open_scene(encoding: FieldEncoding, background: Background, request: Request) -> Iterator[Scene]:
    """Each of the data and the context is a field or a table, or a list. Any field may hold side inputs."""
    settings = request.settings
    (places, fields), (stations, context_fields) = (
        _sorted(given, encoding, settings) for given in (request.data, request.context)
    )
    if places is None and not fields:
        raise InputError("Nothing was given to predict at. Give a field, or a table of places.")
    how = encoding.names[0], settings.na_values
    with (
        opened(fields, "targets", *how) as sources,
        opened(context_fields, "context", *how) as context_sources,
    ):
        targets = places or Template.of(sources, encoding)
        truth = _readers(encoding, sources, places, "targets") if request.is_scored else []
        context: list[Reader | None] = [None] * len(encoding.targets)
        if stations or context_sources:
            context = _readers(encoding, context_sources, stations, "context")
        sides = [_side(variable, encoding, sources, context_sources) for variable in encoding.inputs]
        readers = (getattr(targets, "layer", None), *truth, *context, *sides)
        lattice = _lattice(encoding, background, [reader for reader in readers if isinstance(reader, Layer)])
        scene = Scene(
            encoding,
            background,
            targets,
            truth,
            context,
            sides,
            lattice,
            settings.real_values,
            request.extrapolate,
        )
        if scene.keys:
            _require_overlap(scene)
            _review(scene)
        yield scene
        for remark, count in scene.remarks.items():
            if count:
                warn(remark.format(count))


def _sorted(
    given: object, encoding: FieldEncoding, settings: DataSettings
) -> tuple[Places | None, list[Table]]:
    """All the tables as one set of places, and the fields."""
    tables, fields = sort_sources(given)
    if not (frames := [table_of_places(table, encoding, settings) for table in tables]):
        return None, fields
    return Places.of(
        frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True), encoding, settings
    ), fields


def _review(scene: Scene) -> None:
    for variable, reader in zip(scene.encoding.targets, scene.context, strict=True):
        if isinstance(reader, Stations):
            near = scene.lattice.joined(Box.around([scene.box, scene.encoding.box]).grown(NEARBY))
            reader.review(scene.keys, near, scene.lattice, (variable.high - variable.low) / 10)
    overlaps = scene.lattice == scene.encoding.lattice and (scene.box & scene.encoding.home).size
    if scene.background.climatology.size and overlaps and not scene.is_at_home:
        warn(
            "Some targets lie off the training grid, so no cell's mean in training is used, and those on it "
            "are predicted less well. Predict the two apart."
        )


def _readers(
    encoding: FieldEncoding, sources: list[Source], places: Places | None, role: str
) -> list[Reader | None]:
    """A table gives the values if there is one. Any target may be absent, but not all."""
    names = encoding.lattice.names
    if places is not None:
        table = places.table
        require_columns(
            table, [next((name for name in encoding.names if name in table), encoding.names[0])], "target"
        )
        if role == "context" and any(name in source.dataset for source in sources for name in encoding.names):
            raise InputError("The context has the target both in a field and in a table. Give one of them.")
        return [
            Stations(places, places.side_input(target), f"The table of {role}")
            if target.name in table
            else None
            for target in encoding.targets
        ]
    layers = [Layer.find(name, sources, names, encoding.lattice.middle) for name in encoding.names]
    if not any(layers):
        Layer.require(encoding.names[0], sources, names, "target")
    for variable, layer in zip(encoding.targets, layers, strict=True):
        if layer:
            variable.require_units(layer.units, layer.title)
    return [*layers]


def _side(variable: Variable, encoding: FieldEncoding, *groups: list[Source]) -> Layer | None:
    """A static input that is not given is the one from training."""
    for sources in groups:
        if layer := Layer.find(variable.name, sources, encoding.lattice.names, encoding.lattice.middle):
            variable.require_units(layer.units, layer.title)
            return layer
    if not variable.is_static:
        known = [name for sources in groups for source in sources for name in source.dataset.data_vars]
        raise InputError(
            f"The input {variable.name!r} is needed as a field, and the files hold "
            f"{listing(dict.fromkeys(known)) or 'none'}. Add the netCDF file that has it."
        )
    return None


def _lattice(encoding: FieldEncoding, background: Background, grids: Sequence[Layer]) -> Lattice:
    """That of training, or if the first grid lies between its cells, one of the same spacing."""
    lattice = encoding.lattice
    if grids and not lattice.holds(axes := grids[0].parts[0].axes):
        for name, step, axis in zip(lattice.names, lattice.step, axes, strict=True):
            if len(axis) > 1 and not np.isclose(np.ptp(axis) / (len(axis) - 1), step, rtol=2e-3):
                raise InputError(
                    f"The grids do not align: {grids[0].title} has a cell every {axis[1] - axis[0]:g} along "
                    f"{name}, and the model was trained on one every {step:g}. Regrid it, or give its points "
                    "as a CSV file."
                )
        steps = [
            np.ptp(axis) / (len(axis) - 1) if len(axis) > 1 else step
            for axis, step in zip(axes, lattice.step, strict=True)
        ]
        lattice = lattice.model_copy(update={"origin": tuple(axis[0] for axis in axes), "step": tuple(steps)})
    trained = Georeference("training", encoding.box, lattice.mapping, background.positions)
    is_elsewhere = any(map(trained.difference, require_aligned(grids, lattice)))
    return lattice.model_copy(update={"is_elsewhere": is_elsewhere})


def _require_overlap(scene: Scene) -> None:
    is_known = scene.lattice == scene.encoding.lattice and (scene.box & scene.encoding.home).size
    for variable, layer in zip(scene.encoding.inputs, scene.sides, strict=True):
        if layer is None and not is_known:
            raise InputError(
                f"The input {variable.name!r} is known only on the training grid, and the targets lie "
                "elsewhere. Add the netCDF file that has it there."
            )
    timed = [
        layer
        for layer, side in zip(scene.sides, scene.encoding.inputs, strict=True)
        if layer and not side.is_static
    ]
    for reader in filter(None, (*scene.context, *timed)):
        if reader.frames and not any(map(reader.has, scene.keys)):
            raise InputError(
                f"{reader.title} has {describe(next(iter(reader.frames)))} and so on, and the targets have "
                f"{describe(scene.keys[0])} and so on. They share no frame; give times that match exactly."
            )
    for reader in filter(None, (*scene.context, *scene.sides)):
        turns = scene.lattice.turns(reader.box(scene.lattice))
        if reader.frames and not any((turn & scene.box.grown(NEARBY)).size for turn in turns):
            raise InputError(
                f"{reader.title} lies far from the targets, so the grids do not align. Check that latitude "
                "and longitude are not swapped."
            )
