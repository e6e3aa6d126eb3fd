"""From the files and tables that a user gives to a scene, refusing those that do not fit together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import warn
from ppl_models.data.grids.alignment import Georeference, require_aligned
from ppl_models.data.grids.dimensions import describe
from ppl_models.data.grids.encoding import Background, FieldEncoding, Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.stations import Places, Stations, table_of_places
from ppl_models.data.grids.template import Template
from ppl_models.data.io.dataframes import require_columns
from ppl_models.data.io.netcdf import Source, is_field, opened
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing
from ppl_models.files import several


@contextmanager
def staged(
    encoding: FieldEncoding,
    background: Background,
    settings: DataSettings,
    data: Any,
    context: Any,
    *,
    scored: bool,
    extrapolates: bool,
) -> Iterator[Scene]:
    """Each of `data` and `context` is a field or a table, or a list. Any field may hold side inputs."""
    (fields, table), (seen_fields, seen_table) = (_sorted(own, encoding, settings) for own in (data, context))
    if table is None and not fields:
        raise InputError("Nothing was given to predict at. Give a field, or a table of places.")
    how = encoding.names[0], settings.na_values
    with opened(fields, "targets", *how) as sources, opened(seen_fields, "context", *how) as seen_sources:
        wanted = Template.of(sources, encoding) if table is None else Places.of(table, encoding, settings)
        stations = None if seen_table is None else Places.of(seen_table, encoding, settings)
        places = wanted if isinstance(wanted, Places) else None
        truth = _readers(encoding, sources, places, "targets") if scored else []
        seen = [None] * len(encoding.targets)
        if stations or seen_sources:
            seen = _readers(encoding, seen_sources, stations, "context")
        sides = [_side(own, encoding, sources, seen_sources) for own in encoding.inputs]
        grids = [
            own for own in (getattr(wanted, "layer", None), *truth, *seen, *sides) if isinstance(own, Layer)
        ]
        lattice = _lattice(encoding, background, grids)
        scene = Scene(
            encoding, background, wanted, truth, seen, sides, lattice, settings.real_values, extrapolates
        )
        if scene.keys:
            _require_overlap(scene)
            _review(scene)
        yield scene
        for remark, count in scene.remarks.items():
            if count:
                warn(remark.format(count))


def _sorted(
    given: Any, encoding: FieldEncoding, settings: DataSettings
) -> tuple[list[Any], pd.DataFrame | None]:
    kinds = [(own, is_field(own)) for own in several(given)]
    tables = [table_of_places(own, encoding, settings) for own, is_grid in kinds if not is_grid]
    table = None if not tables else tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True)
    return [own for own, is_grid in kinds if is_grid], table


def _review(scene: Scene) -> None:
    for variable, reader in zip(scene.encoding.targets, scene.context, strict=True):
        if isinstance(reader, Stations):
            near = scene.lattice.joined(Box.around([scene.box, scene.encoding.box]).grown(64))
            reader.review(scene.keys, near, scene.lattice, (variable.high - variable.low) / 10)
    overlaps = scene.lattice == scene.encoding.lattice and (scene.box & scene.encoding.home).size
    if scene.background.usual.size and overlaps and not scene.is_at_home:
        warn(
            "Some targets lie off the training grid, so no cell's mean in training is used, and those on it "
            "are predicted less well. Predict the two apart."
        )


def _readers(encoding: FieldEncoding, sources: list[Source], places: Places | None, role: str) -> list[Any]:
    """A table gives the values if there is one. Any target may be absent, but not all."""
    names = encoding.lattice.names
    if places is not None:
        table = places.table
        require_columns(
            table, [next((own for own in encoding.names if own in table), encoding.names[0])], "target"
        )
        if role == "context" and any(own in source.dataset for source in sources for own in encoding.names):
            raise InputError("The context has the target both in a field and in a table. Give one of them.")
        return [
            Stations(places, places.side_input(own), f"The table of {role}") if own.name in table else None
            for own in encoding.targets
        ]
    layers = [Layer.find(own, sources, names, encoding.lattice.middle) for own in encoding.names]
    if not any(layers):
        Layer.require(encoding.names[0], sources, names, "target")
    for variable, layer in zip(encoding.targets, layers, strict=True):
        if layer:
            variable.require_units(layer.units, layer.title)
    return layers


def _side(variable: Variable, encoding: FieldEncoding, *groups: list[Source]) -> Layer | None:
    """A static input that is not given is the one from training."""
    for sources in groups:
        if layer := Layer.find(variable.name, sources, encoding.lattice.names, encoding.lattice.middle):
            variable.require_units(layer.units, layer.title)
            return layer
    if not variable.is_static:
        known = [name for sources in groups for own in sources for name in own.dataset.data_vars]
        raise InputError(
            f"The input {variable.name!r} is needed as a field, and the files hold "
            f"{listing(dict.fromkeys(known)) or 'none'}. Add the netCDF file that has it."
        )
    return None


def _lattice(encoding: FieldEncoding, background: Background, grids: Sequence[Layer]) -> Lattice:
    """That of training, or if the first grid lies between its cells, one of the same spacing."""
    lattice = encoding.lattice
    if grids and not lattice.holds(axes := grids[0].parts[0].axes):
        for name, step, own in zip(lattice.names, lattice.step, axes, strict=True):
            if len(own) > 1 and not np.isclose(np.ptp(own) / (len(own) - 1), step, rtol=2e-3):
                raise InputError(
                    f"The grids do not align: {grids[0].title} has a cell every {own[1] - own[0]:g} along "
                    f"{name}, and the model was trained on one every {step:g}. Regrid it, or give its points "
                    "as a CSV file."
                )
        steps = [
            np.ptp(own) / (len(own) - 1) if len(own) > 1 else step
            for own, step in zip(axes, lattice.step, strict=True)
        ]
        lattice = lattice.model_copy(update={"origin": tuple(own[0] for own in axes), "step": tuple(steps)})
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
        own for own, v in zip(scene.sides, scene.encoding.inputs, strict=True) if own and not v.is_static
    ]
    for reader in filter(None, (*scene.context, *timed)):
        if reader.frames and not any(map(reader.has, scene.keys)):
            raise InputError(
                f"{reader.title} has {describe(next(iter(reader.frames)))} and so on, and the targets have "
                f"{describe(scene.keys[0])} and so on. They share no frame; give times that match exactly."
            )
    for reader in filter(None, (*scene.context, *scene.sides)):
        turns = scene.lattice.turns(reader.box(scene.lattice))
        if reader.frames and not any((own & scene.box.grown(64)).size for own in turns):
            raise InputError(
                f"{reader.title} lies far from the targets, so the grids do not align. Check that latitude "
                "and longitude are not swapped."
            )
