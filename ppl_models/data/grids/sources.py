"""From the files and tables that a user gives to a scene, with every grid in its place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.contexts import sort_sources
from ppl_models.data.grids.alignment import Georeference, require_aligned
from ppl_models.data.grids.context_sets import ContextSources, Reader, coarser_readers
from ppl_models.data.grids.dimensions import TIME, holds_dates
from ppl_models.data.grids.encoding import Background, FieldEncoding, Variable
from ppl_models.data.grids.lattice import Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Resampled, Step, by_step, same_step, without
from ppl_models.data.grids.scene import Scene
from ppl_models.data.grids.scene_checks import require_overlap, review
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
    if places is None and not (fields or stations or context_fields):
        raise InputError("Nothing was given to predict at. Give a field, or a table of places.")
    how = encoding.names[0], settings.na_values
    with (
        opened(fields, "targets", *how) as sources,
        opened(context_fields, "context", *how) as context_sources,
    ):
        context = _context(encoding, context_sources, stations, settings)
        fine = [source for source in sources if _is_fine(source, encoding)] or sources
        targets = places or _template(fine, context_sources, context)
        truth = _readers(encoding, fine, places, "targets") if request.is_scored else []
        sides = [
            _side(variable, encoding, settings, sources, context_sources) for variable in encoding.inputs
        ]
        readers = (getattr(targets, "layer", None), *truth, *context.readers, *sides)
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
            request.model.takes_stations,
        )
        if scene.keys:
            require_overlap(scene)
            review(scene)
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


def _context(
    encoding: FieldEncoding, sources: list[Source], stations: Places | None, settings: DataSettings
) -> ContextSources:
    """A field is one of the coarser sets if it has that one's spacing."""
    coarser, fine = {}, sources
    for step, group in by_step(sources, encoding.names, encoding.lattice.names).items():
        if known := _coarser_step(step, encoding):
            coarser[known] = coarser_readers(group, encoding.targets, encoding.lattice, settings.real_values)
            fine = without(fine, group)
    holds_target = any(name in source.dataset for source in fine for name in encoding.names)
    readers = _readers(encoding, [], stations, "context") if stations else []
    if holds_target or (fine and not coarser and not stations):
        readers = _readers(encoding, fine, None, "context") + readers
    usable = [*encoding.names, *(variable.name for variable in encoding.inputs)]
    for source in sources:
        if not any(name in source.dataset.variables for name in usable):
            raise InputError(
                f"{source.name} holds {listing(source.dataset.data_vars)}, and this run takes only "
                f"{listing(usable)}. Leave it out of the context, or fit with it among the --inputs."
            )
    return ContextSources(encoding, readers, dict(coarser))


def _template(sources: list[Source], context_sources: list[Source], context: ContextSources) -> Template:
    """A map with no time stands for each time that the context tells of, or for a forecast, leads to.

    With no map, it is that of the context, or else the training grid.
    """
    encoding = context.encoding
    holders = [one for one in context_sources if any(name in one.dataset for name in encoding.names)]
    first = sources or [source for source in holders if _is_fine(source, encoding)][:1] or [_blank(encoding)]
    template = Template.of(first, encoding.names, encoding.lattice.names, encoding.lattice.middle)
    dataset = first[0].dataset
    is_static = any(side.is_static and side.name == template.layer.name for side in encoding.inputs)
    if sources and TIME in template.layer.match.labels and not is_static:
        return template
    for dim in dataset.dims if sources else ():
        if dim not in template.dims and holds_dates(dataset[dim]):
            return template.at_times(dataset[dim].to_numpy())
    timeline = context.timeline
    if timeline and len(timeline.times) > (bool(sources) and not encoding.others):
        lead = encoding.lead if any(context.fine) else 0  # A coarser field is of its target's own time.
        return template.at_times(timeline.later(lead))
    return template


def _blank(encoding: FieldEncoding) -> Source:
    about, axes = (
        encoding.georeference,
        zip(encoding.lattice.names, encoding.lattice.coordinates(encoding.box), strict=True),
    )
    coords: dict[str, tuple] = {name: ((), 0, attributes) for name, attributes in about.items()}
    coords |= {name: (name, values, about.get(name)) for name, values in axes}
    return Source("the training grid", xr.Dataset(coords=coords))


def _coarser_step(step: Step, encoding: FieldEncoding) -> Step | None:
    """That of the run's coarser set with this spacing, unless the target's own grid might have it too."""
    known = [one.step for one in encoding.others if one.step and same_step(step, one.step)]
    return known[0] if known and not same_step(step, encoding.lattice.step) else None


def _is_fine(source: Source, encoding: FieldEncoding) -> bool:
    steps = by_step([source], encoding.names, encoding.lattice.names) if encoding.others else ()
    return not any(_coarser_step(step, encoding) for step in steps)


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


def _side(
    variable: Variable, encoding: FieldEncoding, settings: DataSettings, *groups: list[Source]
) -> Layer | None:
    """A static input that is not given is the one from training. A coarser context may have its own copy."""
    step = variable.step or encoding.lattice.step
    for sources in groups:
        spacings = by_step(sources, [variable.name], encoding.lattice.names)
        copies = [s for other in spacings if not same_step(other, step) for s in spacings[other]]
        sources = without(sources, [source for source in copies if not _is_fine(source, encoding)])
        if layer := Layer.find(variable.name, sources, encoding.lattice.names, encoding.lattice.middle):
            variable.require_units(layer.units, layer.title)
            if variable.step and not same_step(given := layer.parts[0].step, step):
                raise InputError(
                    f"{layer.title} has cells of {given[0]:g} × {given[1]:g}, and had cells of {step[0]:g} × "
                    f"{step[1]:g} in training. Give it as it was then."
                )
            return Resampled.of(layer, settings.real_values) if variable.step else layer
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
    if grids and not isinstance(grids[0], Resampled) and not lattice.holds(axes := grids[0].parts[0].axes):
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
