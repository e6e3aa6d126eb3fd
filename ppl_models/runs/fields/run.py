"""The run of a neural process on a grid, and its file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.grids.encoding import Background, FieldEncoding
from ppl_models.data.grids.staging import staged
from ppl_models.data.grids.stations import Places, table_of_places
from ppl_models.data.io.dataframes import Table, is_path
from ppl_models.data.io.netcdf import is_gridded
from ppl_models.errors import InputError
from ppl_models.files import several
from ppl_models.inference.fields.tiling import TrainedField
from ppl_models.models.fields.architecture import FieldArchitecture
from ppl_models.runs.check import Check
from ppl_models.runs.config import refuse_settled
from ppl_models.runs.fields.answers import Answers
from ppl_models.runs.fields.config import FieldConfig, require_encoder
from ppl_models.runs.fields.filling import filled
from ppl_models.runs.fields.places import at_places
from ppl_models.runs.fields.scoring import FieldScore, score_frames
from ppl_models.runs.prediction import joined
from ppl_models.runs.processes.storage import read_trained, trained_tree
from ppl_models.runs.run import Run, on_its_device, require_draws, require_level
from ppl_models.settings import flatten

KIND = "field_process"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FieldRun(Run):
    """A trained network, with the `history` of its training and the `times` of the frames that it saw."""

    on_grid = True

    trained: TrainedField
    encoding: FieldEncoding
    background: Background
    outcome: Check
    history: np.ndarray
    times: np.ndarray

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
    ) -> Any:
        require_level(level)
        require_draws(draws, smooth)
        with self.answers(data, context, inference, seed) as answers:
            if not isinstance(wanted := answers.scene.wanted, Places):
                return filled(answers, wanted, level, draws, smooth)
            table = wanted.table
            if any(is_path(own) and not is_gridded(own) for own in several(data)):
                table = table.assign(**{name: as_numbers(table[name]) for name in wanted.columns})
            return joined(table, at_places(answers, wanted, level, draws, smooth))

    @on_its_device
    def score(
        self,
        data: Table,
        target: Any = None,
        *,
        context: Table | None = None,
        inference: str | None = None,
        seed: int | None = None,
    ) -> FieldScore:
        if target is not None:
            raise InputError("A neural process reads its targets from the data. Put them in it.")
        with self.answers(data, context, inference, seed, scored=True) as answers:
            return score_frames(answers, self.times)

    @contextmanager
    def answers(
        self, data: Any, context: Any, inference: str | None, seed: int | None, *, scored: bool = False
    ) -> Iterator[Answers]:
        require_encoder(inference)
        with staged(
            self.encoding,
            self.background,
            self.file_settings,
            data,
            context,
            scored=scored,
            extrapolates=self.config.score.extrapolate,
        ) as scene:
            self.warn_if_unconverged()
            yield Answers(self.trained, scene, self.config, self._seed(seed))

    def using(self, settings: Mapping[str, Any]) -> Self:
        config = FieldConfig.of(flatten(self.record.config) | flatten(settings))
        refuse_settled(flatten(settings), "score.")
        return replace(self, record=self.record.model_copy(update={"config": config.resolved()}))

    def read(self, data: Table) -> Any:
        """Tables are read, and fields are left for later."""
        return [
            own if is_gridded(own) else table_of_places(own, self.encoding, self.file_settings)
            for own in several(data)
        ]

    @cached_property
    def config(self) -> FieldConfig:
        return FieldConfig.of(flatten(self.record.config))

    @property
    def datatree(self) -> xr.DataTree:
        maps = {
            name: (("row", "column", f"{name}_channel"), own)
            for name, own in self.background._asdict().items()
            if own.size or name != "positions"
        }
        return trained_tree(
            self, KIND, xr.Dataset(maps | {"trained_on": ("frame", self.times.astype(object))})
        )

    @classmethod
    def from_tree(cls, tree: xr.DataTree, path: str) -> Self:
        plan, constants = FieldArchitecture.model_validate_json(tree.attrs["model"]), tree["constant_data"]
        network, common = read_trained(tree, plan.assemble(0))
        maps = {"positions": constants.dataset["domain"][..., :0], **constants.data_vars}
        return cls(
            trained=TrainedField(plan, network),
            encoding=FieldEncoding.model_validate_json(tree.attrs["encoding"]),
            background=Background(*(maps[name].to_numpy() for name in Background._fields)),
            times=constants["trained_on"].to_numpy().astype(str),
            path=path,
            **common,
        )

    def __repr__(self) -> str:
        state = "converged" if self.outcome.converged else "NOT converged"
        return f"<Run of {self.trained.plan.describe()} for {','.join(self.encoding.names)!r}, {state}>"

    @property
    def _subject(self) -> str:
        return f"This {self.trained.plan.name}"
