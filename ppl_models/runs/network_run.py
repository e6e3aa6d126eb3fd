"""The run of a Bayesian network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.images import holds_images
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.io.dataframes import (
    Table,
    as_frame,
    in_blocks,
    is_path,
    is_unnamed,
    target_values,
)
from ppl_models.data.tables.encoding import Encoding
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError, listing
from ppl_models.predictors.posterior import Posterior
from ppl_models.runs import storage
from ppl_models.runs.check import Check, check_run
from ppl_models.runs.prediction import joined, predicted_columns
from ppl_models.runs.run import Run, on_its_device, require_level
from ppl_models.runs.score import Score, score_rows
from ppl_models.settings import flatten


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkRun(Run):
    """A posterior, with its draws of the `function` at the probes, and perhaps its encoded training rows.

    `imputed` names the inputs whose gaps in training were at random. `stored_warning` is from its file, and
    spares a prediction the time that a check takes.
    """

    posterior: Posterior
    encoding: Encoding
    probes: Probes
    function: np.ndarray
    training: tuple[np.ndarray, np.ndarray] | None
    imputed: tuple[str, ...] = ()
    stored_warning: str | None = None

    @property
    def warning(self) -> str:
        return super().warning if self.stored_warning is None else self.stored_warning

    @on_its_device
    def check(self) -> Check:
        return self._check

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
        refuse_for_network(context=context, inference=inference, draws=draws or smooth or None)
        frame = self.read(data)
        x = self.encoding.encode_inputs(frame)
        self.warn_if_unconverged()
        return self.predicted(frame, x, level, is_text=is_path(data))

    def predictions(self, data: Table, **options: Any) -> Iterator[pd.DataFrame]:
        if is_unnamed(data):
            yield self.predict(data, **options)
            return
        run = self
        for block in in_blocks(data, self.file_settings, self.encoding.names):
            yield run.predict(block, **options)
            if run is self:
                run = replace(self, stored_warning="")

    def predicted(self, frame: pd.DataFrame, x: np.ndarray, level: float, *, is_text: bool) -> pd.DataFrame:
        """For rows that have been read and encoded. A file's cells are text, and its numbers are restored."""
        columns = predicted_columns(self, x, level)
        frame = frame.drop(columns=[name for name in frame.columns if holds_images(frame[name])])
        if is_text:
            numeric = [column.name for column in self.encoding.inputs if isinstance(column, Numeric)]
            for name in set(numeric) - set(self.encoding.dates):
                frame[name] = as_numbers(frame[name])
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
    ) -> Score:
        refuse_for_network(context=context, inference=inference)
        frame = self.read(data)
        if target is not None:
            values, names = target_values(data, frame, target), self.encoding.target.names
            if values.shape[1] != len(names):
                raise InputError(
                    f"The run predicts {listing(names)}. Give {len(names)} value(s) for each row."
                )
            values = values if set(names) == set(values.columns) else values.set_axis(names, axis=1)
            frame = frame.assign(**{name: values[name] for name in names})
        x, y = self.encoding.encode_rows(frame)
        self.warn_if_unconverged()
        return score_rows(self, x, y)

    def using(self, settings: Mapping[str, Any]) -> Self:
        from ppl_models.runs.config import refuse_settled, resolve

        overrides = flatten(settings)
        given = resolve(settings=overrides).data.model_dump(exclude_unset=True)
        refuse_settled(overrides)
        data = self.record.config["data"] | given
        return replace(
            self,
            record=self.record.model_copy(update={"config": self.record.config | {"data": data}}),
            encoding=self.encoding.model_copy(
                update={"date_format": data["date_format"], "real_values": tuple(data["real_values"])}
            ),
        )

    @property
    @on_its_device
    def datatree(self) -> xr.DataTree:
        return storage.to_tree(self)

    def read(self, data: Table) -> pd.DataFrame:
        encoding, first = self.encoding, self.encoding.inputs[0].name
        frame = as_frame(data, self.file_settings, encoding.names)
        if encoding.image and is_unnamed(data):
            frame = frame.rename(columns={"image": first})
        known = {*(column.name for column in encoding.inputs), *encoding.unused, *encoding.target.names}
        if is_unnamed(data) and not set(frame.columns) <= known:
            raise InputError(
                f"An array of {frame.shape[1]} columns does not match the training data's "
                f"{listing(sorted(known - {*encoding.target.names}))}. Give the same columns."
            )
        return frame

    def __repr__(self) -> str:
        state = "converged" if self.check().converged else "NOT converged"
        return f"<Run of {self.label!r} on {self.record.rows} rows of {self.encoding.target.name!r}, {state}>"

    @cached_property
    def _check(self) -> Check:
        return check_run(self)

    def _without_rows(self) -> Self:
        away = self.probes.region != "at_data"
        if self.posterior.needs_rows or not away.any():
            raise InputError(
                f"This run of {self.record.backend!r} needs its training rows to predict or to be checked. "
                "Save it with them."
            )
        return replace(
            self,
            posterior=replace(self.posterior, problems=self.check().problems),
            probes=Probes(self.probes.x[away], self.probes.region[away]),
            function=self.function[:, :, away],
            training=None,
            stored_warning=None,
        )


def refuse_for_network(**arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value is not None]:
        raise InputError(
            f"Only a neural process takes {listing(given)}, and this is a network. Leave it out."
        )
