"""Refusing a scene whose sources do not meet in time or in space, and warning of what it leaves unused."""

from itertools import cycle

from ppl_models.data.grids.dimensions import TIME, describe
from ppl_models.data.grids.encoding import ContextSet
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.scene import NEARBY, Scene
from ppl_models.data.grids.stations import Stations
from ppl_models.data.grids.times import is_time
from ppl_models.errors import InputError, warn


def review(scene: Scene) -> None:
    if unused := scene.unused_times:
        warn(
            f"The context has {len(unused):,} time(s) that the targets lack, such as {unused[0]}. This run "
            "predicts each frame from its own time alone; to use earlier ones, fit with --set model.lags=2."
        )
    for variable, reader in zip(cycle(scene.encoding.targets), scene.context.fine):
        if isinstance(reader, Stations):
            near = scene.lattice.joined(Box.around([scene.box, scene.encoding.box]).grown(NEARBY))
            reader.review(scene.keys, near, scene.lattice, (variable.high - variable.low) / 10)
    overlaps = scene.lattice == scene.encoding.lattice and (scene.box & scene.encoding.home).size
    if scene.background.climatology.size and overlaps and not scene.is_at_home:
        warn(
            "Some targets lie off the training grid, so no cell's mean in training is used, and those on it "
            "are predicted less well. Predict the two apart."
        )


def require_overlap(scene: Scene) -> None:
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
    if scene.context.takes_earlier:
        _require_times(scene)
    sets = [ContextSet()] * (not scene.encoding.lead) + list(scene.encoding.others)
    used = [scene.context.frames(one, scene.keys) for one in sets] + [(timed, scene.keys)]
    for reader in (*scene.context.readers, *timed):
        keys = (key for readers, keys in used if any(one is reader for one in readers) for key in keys)
        if reader.frames and not any(map(reader.has, keys)):
            reach = "frame that the run can use" if scene.encoding.others else "frame"
            raise InputError(
                f"{reader.title} has {describe(next(iter(reader.frames)))} and so on, and the targets have "
                f"{describe(scene.keys[0])} and so on. They share no {reach}; give times that match exactly."
            )
    for reader in filter(None, (*scene.context.readers, *scene.sides)):
        turns = scene.lattice.turns(reader.box(scene.lattice))
        if reader.frames and not any((turn & scene.box.grown(NEARBY)).size for turn in turns):
            raise InputError(
                f"{reader.title} lies far from the targets, so the grids do not align. Check that latitude "
                "and longitude are not swapped."
            )


def _require_times(scene: Scene) -> None:
    """Without them, a frame would pass for its own past."""
    interval, frames = (
        scene.encoding.interval,
        [scene.keys, *(one.frames for one in scene.context.fine if one)],
    )
    assert interval is not None
    for time in (dict(key).get(TIME, "") for keys in frames for key in list(keys)[:1]):
        if not is_time(time, "standard" if interval.is_dated else None):
            raise InputError(
                "This run takes earlier frames, so its targets and its context need times like those in "
                "training. Give each a dimension or a column called time."
            )
