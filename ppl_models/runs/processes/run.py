"""The run of a neural process."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.cells import warn
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.io.dataframes import Table, as_frame, is_path
from ppl_models.data.series.encoding import Rows, SeriesEncoding, row_digests, series_digest
from ppl_models.data.series.pairing import Pair, pair_up, split_at_random, without_repeats
from ppl_models.data.tables.duplicates import without_copies
from ppl_models.errors import InputError
from ppl_models.inference.processes.batching import Trained
from ppl_models.runs.check import Check
from ppl_models.runs.config import refuse_settled
from ppl_models.runs.prediction import joined
from ppl_models.runs.processes import storage
from ppl_models.runs.processes.answers import Answers
from ppl_models.runs.processes.config import ProcessConfig
from ppl_models.runs.processes.novelty import familiar, thinned
from ppl_models.runs.processes.prediction import drawn_columns, predicted_columns
from ppl_models.runs.processes.scoring import ProcessScore, score_answers
from ppl_models.runs.run import Run, on_its_device, require_draws, require_level
from ppl_models.runs.score import TEST, TRAINING, UNKNOWN
from ppl_models.settings import flatten


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProcessRun(Run):
    """A trained network, with the `history` of its training and `digests` of the series and rows it saw."""

    trained: Trained
    encoding: SeriesEncoding
    outcome: Check
    history: np.ndarray
    digests: np.ndarray

    def check(self) -> Check:
        return self.outcome

    @on_its_device
    def predict(
        self,
        data: Table,
        *,
        level: float = 0.9,
        context: Table | None = None,
        inference: str | None = None,
        draws: int = 0,
        smooth: bool = False,
        seed: int | None = None,
    ) -> pd.DataFrame:
        require_level(level)
        require_draws(draws, smooth)
        if smooth and not self.config.score.autoregressive:
            raise InputError(
                "Without autoregression every smooth draw is the mean. Leave out one of the two."
            )
        frame, target = self.read(data), self.encoding.target
        pairs = pair_up(self.encoding, self.rows(frame, observed=False), self.context_rows(context))
        if blank := len(frame) - sum(len(pair.rows) for pair in pairs):
            warn(f"{blank} row(s) lack a series or a coordinate, so their predictions are empty.")
        if not self.config.score.extrapolate:
            pairs = familiar(self.trained.plan, self.encoding, pairs)
        answers = self.answers(pairs, inference, seed)
        columns = predicted_columns(answers, target, len(frame), level)
        if draws:
            columns |= drawn_columns(
                answers, target, len(frame), draws, smooth, self.config.score.autoregressive
            )
        answers.warn_if_unconverged()
        if is_path(data):
            numeric = [axis.name for axis in self.encoding.coordinates if not axis.is_date]
            frame = frame.assign(**{name: as_numbers(frame[name]) for name in numeric})
        return joined(frame, columns)

    @on_its_device
    def score(
        self,
        data: Table,
        target: Any = None,
        *,
        context: Table | None = None,
        inference: str | None = None,
        seed: int | None = None,
    ) -> ProcessScore:
        if target is not None:
            raise InputError("A neural process reads its targets from the table. Put them in it.")
        wanted, seen = self.rows(data, observed=True), self.context_rows(context)
        if not wanted.members:
            raise InputError("No row has a series, a place and a target. Give rows where it was measured.")
        if seen is None:
            warn(
                "There is no context, so a random half of each series is that, and the other half is scored."
            )
            wanted, seen = split_at_random(wanted, self._seed(seed))
        pairs = pair_up(self.encoding, wanted, seen)
        pairs = without_repeats(pairs)
        answers = self.answers(pairs, inference, seed)
        score = score_answers(answers, self.encoding.target, self.config, self._basis(wanted, seen))
        answers.warn_if_unconverged()
        return score

    def using(self, settings: Mapping[str, Any]) -> Self:
        overrides = flatten(settings)
        config = ProcessConfig.of(flatten(self.record.config) | overrides)
        refuse_settled(overrides, "score.", "inference.")
        return replace(self, record=self.record.model_copy(update={"config": config.resolved()}))

    @property
    def datatree(self) -> xr.DataTree:
        return storage.to_tree(self)

    def read(self, data: Table) -> pd.DataFrame:
        encoding = self.encoding
        columns = (*encoding.coordinates, *encoding.inputs, *encoding.error_bars, *encoding.target.columns)
        known = [*(column.name for column in columns), *encoding.series]
        return as_frame(data, self.file_settings, known, may_be_empty=True)

    @cached_property
    def config(self) -> ProcessConfig:
        return ProcessConfig.of(flatten(self.record.config))

    def rows(self, data: Table, *, observed: bool) -> Rows:
        return self.encoding.encode(self.read(data), self.file_settings, observed=observed)

    def context_rows(self, context: Table | None) -> Rows | None:
        if context is None:
            return None
        encoding, settings = self.encoding, self.file_settings
        try:
            places = [*encoding.series, *(axis.name for axis in encoding.coordinates)]
            frame = without_copies(self.read(context), encoding.target.names, places, settings)
            return encoding.encode(frame, settings, observed=True)
        except InputError as error:
            raise InputError(f"In the context: {error}") from None

    def answers(self, pairs: list[Pair], inference: str | None, seed: int | None) -> Answers:
        method = self.config.method(inference)
        self.warn_if_unconverged()
        pairs = thinned(self.trained.plan, pairs)
        return Answers(self.trained, self.encoding, pairs, method, self.config.prior_share, self._seed(seed))

    def __repr__(self) -> str:
        state = "converged" if self.outcome.converged else "NOT converged"
        return f"<Run of {self.trained.plan.describe()} for {self.encoding.target.name!r}, {state}>"

    @property
    def _subject(self) -> str:
        return f"This {self.trained.plan.name}"

    def _basis(self, wanted: Rows, seen: Rows) -> str:
        digests = [
            series_digest(wanted.points.at(rows), seen.points.at(seen.members.get(name, rows[:0])))
            for name, rows in wanted.members.items()
        ]
        is_known = max(np.isin(own, self.digests).mean() for own in (digests, row_digests(wanted))) > 0.5
        return TRAINING if is_known else TEST if len(self.digests) or not self.record.rows else UNKNOWN

    def _without_rows(self) -> Self:
        return replace(self, digests=self.digests[:0])
