"""The tasks of a query on a grid, a few frames at a time, whether the targets are a field or places."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ppl_models.data.columns.targets import Numbers
from ppl_models.data.grids.dimensions import TIME, Key
from ppl_models.data.grids.lattice import Box
from ppl_models.data.grids.scene import Scene
from ppl_models.data.preprocessor import Request
from ppl_models.data.query import (
    SUMMARIES,
    TEST,
    TRAINING,
    UNKNOWN,
    Batch,
    Columns,
    PredictFn,
    Probed,
    Query,
    in_user_units,
)
from ppl_models.data.task import Cells, Seed, Task
from ppl_models.errors import InputError, warn

_CELLS_AT_ONCE = 2**19  # The maps of a batch then take tens of megabytes.
_PROBES = 120  # in a frame, which is about as many as two regions of a table have


@dataclass(frozen=True)
class GridQuery(Query):
    """`scored` gathers the frames that `batches` has found something to score in."""

    scene: Scene
    request: Request
    training_times: np.ndarray
    scored: list[Key] = field(default_factory=list)

    @property
    def target(self) -> Numbers:
        return self.scene.encoding.target

    @cached_property
    def box(self) -> Box:
        """The cells of each task."""
        return self.scene.surroundings(self.request.model.reach, self.request.model.stride)

    @property
    def summaries(self) -> list[str]:
        return [*SUMMARIES, *self.request.model.extra_summaries]

    def contexts(self) -> Iterator[tuple[Sequence[Key], Cells]]:
        """Some frames and their context. The count is a power of four, so that few sizes are compiled."""
        keys = self.scene.keys
        size = 4 ** int(np.log2(max(_CELLS_AT_ONCE // self.box.size, 1)) / 2) if keys else 1
        for start in range(0, len(keys), size):
            yield keys[start : start + size], self.scene.context_cells(keys[start : start + size], self.box)

    def maps(
        self, predict: PredictFn, keys: Sequence[Key], context: Cells, asked: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Each summary and draw in the user's units, NaN where it is not `asked` for or cannot be given."""
        batch, live = self._batch(keys, context, asked)
        prediction, blank = predict(batch), np.broadcast_to(np.nan, live.size)
        summaries = {name: prediction.summaries.get(name, blank) for name in self.summaries}
        # Rain that was measured is its own mean and interval, which a narrow gamma would only come near.
        exact = (
            ("mean", "lower", "upper")
            if self.scene.encoding.is_rain and self.request.model.trusts_context
            else ()
        )
        for name, values in prediction._replace(summaries=summaries).items():
            values = values.reshape(live.shape)
            values = np.where(context.exact & live, context.y, values) if name in exact else values
            yield name, in_user_units(self.target, name, values)

    def batches(self) -> Iterator[Batch]:
        has_context = bool(self.scene.context.readers)
        if not has_context:
            warn("There is no context, so a random half of each frame is that, and the other half is scored.")
        for keys, context in self.contexts():
            truth, offset = self.scene.true_values(keys, self.box, context.side)
            known, given = ~np.isnan(truth), context.live
            if not has_context:
                rngs = [np.random.default_rng(self._seed(key).value()) for key in keys]
                given = known & np.stack([rng.random((*self.box.shape, 1)) < 0.5 for rng in rngs])
            if offset is not None and self.scene.takes_stations:  # Stations that are scored are fed back too.
                own = np.nan if context.offset is None else context.offset
                context = context._replace(offset=np.where(np.tile(context.live, 2), own, offset))
            context = context._replace(y=np.where(context.live, context.y, truth), live=given)
            batch, live = self._batch(keys, context, known & (~given | self.request.seen_cells), offset)
            self.scored.extend(key for key, frame in zip(keys, live, strict=True) if frame.any())
            yield batch
        if not self.scored:
            raise InputError(
                "There is nothing to score: every target is NaN, or is in the context. Give the true values "
                "of cells that the context lacks."
            )

    def basis(self) -> str:
        times = pd.Series([dict(key).get(TIME) for key in self.scored])
        if (self.scene.box & self.scene.encoding.home).size and times.isin(self.training_times).mean() > 0.5:
            return TRAINING
        return TEST if times.notna().any() and len(self.training_times) else UNKNOWN

    def candidates(self) -> list[np.ndarray]:
        """A cell that the context holds is no candidate."""
        if not (scene := self.scene).keys:
            return []
        lacks = np.array([~scene.context_cells([key], scene.box).live[0].all(axis=-1) for key in scene.keys])
        rows = np.flatnonzero(self._by_row(lacks))
        frames = self._by_row(np.broadcast_to(np.arange(len(lacks))[:, None, None], lacks.shape))[rows]
        return [rows[group] for group in pd.Series(rows).groupby(frames).indices.values()]

    def sites(self) -> tuple[np.ndarray, np.ndarray]:
        """A site is a cell."""
        return np.divmod(self.cell_of_each_row(), self.scene.box.size)

    def probed(self, *, at_rows: bool) -> list[Probed]:
        """A cell that the context holds is no probe."""
        scene, found, start = self.scene, [], 0
        is_asked = np.full((len(scene.keys), *scene.box.shape, 1), not at_rows)
        is_asked.flat[self.cell_of_each_row()] = True

        def to_user(cells: np.ndarray) -> Columns:
            lines = zip(scene.lattice.names, scene.lattice.coordinates(self.box), cells.T, strict=True)
            return {name: line[along] for name, line, along in lines}

        for keys, context in self.contexts():
            asked = np.zeros_like(context.live)
            asked[scene.box.within(self.box)] = is_asked[start : (start := start + len(keys))]
            batch, _ = self._batch(keys, context, asked & scene.domain(context, self.box) & ~context.live)
            for name, task in zip(batch.names, batch.tasks, strict=True):
                x, given = np.argwhere(task.target.live)[:, :2], np.argwhere(task.context.live.any(axis=-1))
                if len(x) and len(given):
                    probed = Probed.of(name, task, x, given, to_user)
                    found.append(probed if at_rows else probed.thinned(_PROBES))
        return found

    def whole(self) -> tuple[Task[Cells], np.ndarray]:
        """All the frames as one batch, and the index of each row's cell among all of theirs."""
        context = self.scene.context_cells(self.scene.keys, self.box)
        known = context.exact if self.request.model.trusts_context else None
        cells = np.arange(context.y[..., 0].size).reshape(context.y.shape[:3])[
            self.scene.box.within(self.box)
        ]
        index = cells.ravel()[self.cell_of_each_row()].reshape(getattr(self.scene.targets, "shape", -1))
        return Task(
            (context,), context._replace(live=np.ones_like(context.live), known=known, offset=None)
        ), index

    def cell_of_each_row(self) -> np.ndarray:
        """As an index into frames × the targets' cells, laid end to end."""
        shape = len(self.scene.keys), *self.scene.box.shape
        return self._by_row(np.arange(math.prod(shape)).reshape(shape))

    @abstractmethod
    def _by_row(self, maps: np.ndarray) -> np.ndarray:
        """From frames × the targets' cells to a value for each row."""

    def _batch(
        self, keys: Sequence[Key], context: Cells, asked: np.ndarray, offset: np.ndarray | None = None
    ) -> tuple[Batch, np.ndarray]:
        """The frames' tasks, and which of their values are live. The targets lie at any `offset`."""
        target = context._replace(
            live=self.scene.predictable(context, asked, everywhere=self.request.everywhere), offset=offset
        )
        corner = self.box.rows.start, self.box.columns.start
        tasks = [
            Task((context.at(index),), target.at(index), self._seed(key), corner)
            for index, key in enumerate(keys)
        ]
        return Batch(tasks, [dict(key) for key in keys]), target.live

    def _seed(self, key: Key) -> Seed:
        return Seed(self.request.seed, repr(key))
