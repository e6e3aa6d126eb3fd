"""What a frame is told of its targets beside its own cells: earlier frames, and coarser grids."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_models.data.grids.dimensions import TIME, Key
from ppl_models.data.grids.encoding import ContextSet, FieldEncoding, Variable
from ppl_models.data.grids.lattice import Box, Lattice
from ppl_models.data.grids.layers import Layer
from ppl_models.data.grids.resampling import Resampled, Step
from ppl_models.data.grids.stations import Stations
from ppl_models.data.grids.times import Interval, Timeline
from ppl_models.data.io.netcdf import Source
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.errors import InputError

_FEWEST_PAIRS = 6  # of frames so far apart, since some of them are held out

Reader = Layer | Stations
# One for each target, or None where it is not given. Those of a field may be followed by those of stations.
Readers = Sequence[Reader | None]
Read = Callable[[Readers, Sequence[Key]], np.ndarray]  # gives frames × rows × columns × targets


@dataclass(frozen=True)
class ContextSources:
    """The readers of the targets on their own grid or at stations, and those of each `coarser` spacing."""

    encoding: FieldEncoding
    fine: Readers
    coarser: dict[Step, Readers]

    @property
    def readers(self) -> list[Reader]:
        return [reader for group in (self.fine, *self.coarser.values()) for reader in group if reader]

    @cached_property
    def timeline(self) -> Timeline | None:
        """Of the targets' own frames for a forecast, since it counts from those, and otherwise of all."""
        fine = [reader for reader in self.fine if reader]
        readers = fine if fine and self.encoding.lead else self.readers
        times = [time for reader in readers for time in reader.match.labels.get(TIME, ())]
        if not (times and self.encoding.interval):
            return None
        interval = self.encoding.interval.model_copy(
            update={} if self.takes_earlier else {"in_months": False}
        )
        return Timeline(times, calendar_of(readers[0]), interval)

    @property
    def takes_earlier(self) -> bool:
        return any(one.lag for one in self.encoding.others)

    def frames(self, of: ContextSet, keys: Sequence[Key]) -> tuple[Readers, Sequence[Key]]:
        """Where a set has its values for some frames."""
        readers = self.fine if of.step is None else self.coarser.get(of.step, ())
        if not of.lag or not any(readers):
            return readers, keys
        timeline = self.timeline
        assert timeline is not None
        times = [timeline.earlier(dict(key)[TIME], of.lag) or "" for key in keys]
        return readers, [
            tuple((dict(key) | {TIME: time}).items()) for key, time in zip(keys, times, strict=True)
        ]

    def others(self, keys: Sequence[Key], read: Read) -> np.ndarray | None:
        """The encoded values of each further set in turn, along the last axis."""
        parts = [read(*self.frames(one, keys)) for one in self.encoding.others]
        return np.concatenate(parts, axis=-1) if parts else None


def calendar_of(reader: Reader | None) -> str | None:
    return reader.parts[0].calendar if isinstance(reader, Layer) else "standard"


def context_sets(steps: Sequence[Step], lags: int, lead: int) -> tuple[ContextSet, ...]:
    """Those at the target's own time come first, and then the nearest, as a network builds on the first."""
    earlier = sorted(set(range(lead, lead + lags + 1)) - {0}, key=lambda lag: (abs(lag), -lag))
    return (*(ContextSet(step=step) for step in steps), *(ContextSet(lag=lag) for lag in earlier))


def coarser_readers(
    sources: Sequence[Source], targets: Sequence[Variable], lattice: Lattice, real_values: Sequence[float]
) -> list[Layer | None]:
    readers = []
    for variable in targets:
        if layer := Layer.find(variable.name, sources, lattice.names, lattice.middle):
            variable.require_units(layer.units, layer.title)
        readers.append(layer and Resampled.of(layer, real_values))
    return readers


def encoded(
    targets: Sequence[Variable], box: Box, lattice: Lattice, readers: Readers, keys: Sequence[Key]
) -> np.ndarray:
    """Frames × rows × columns × targets."""
    values = np.full((len(keys), *box.shape, len(targets)), np.nan, "f4")
    for index, (variable, reader) in enumerate(zip(targets, readers, strict=True)):
        if reader is not None:
            values[..., index] = variable.to_model(reader.read(keys, box, lattice))
    return values


def frame_interval(layer: Layer, model: ModelTraits) -> Interval | None:
    times, calendar = layer.match.labels.get(TIME, set()), layer.parts[0].calendar
    interval, furthest = Interval.between(times, calendar), model.lags + max(model.lead, 0)
    timeline = Timeline(times, calendar, interval) if interval and furthest else None
    pairs = sum(bool(timeline.earlier(time, furthest)) for time in times) if timeline else 0
    if furthest and pairs < _FEWEST_PAIRS:
        raise InputError(
            f"model.lags and model.lead reach over {furthest:,} frame(s), and {layer.title} has too few that "
            "follow each other at even times. Give more, along a dimension of dates, or lower those settings."
        )
    return interval


def require_shared(coarser: Layer, target: Layer, keys: Sequence[Key], lattice: Lattice) -> None:
    if (
        not any(map(coarser.has, keys))
        or not (lattice.joined(coarser.box(lattice)) & target.box(lattice)).size
    ):
        raise InputError(
            f"{coarser.title} has a coarser grid than {target.title}, so it would be a context, but they "
            "share no frame or no place. Give one that covers the target's, or leave it out."
        )
