"""How the target columns become the array `y`, and how results return to the user's units."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.cells import as_labels, folded
from ppl_models.data.columns.features import MOST_CATEGORIES, Numeric
from ppl_models.data.columns.images import holds_images
from ppl_models.data.columns.labels import distinct_labels, label_codes, warn_of_spellings
from ppl_models.data.columns.numbers import holds_numbers
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing


class Numbers(BaseModel, frozen=True):
    """One target gives a vector, and several a rows × targets array. `counts` are never rescaled."""

    kind: Literal["numbers"] = "numbers"
    columns: tuple[Numeric, ...]
    counts: bool = False

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def outputs(self) -> list[str]:
        """What lies along the last axis of the function, if it has one."""
        return self.names if len(self.columns) > 1 else []

    @property
    def scale(self) -> np.ndarray:
        return np.squeeze([column.scale for column in self.columns])

    @property
    def log_unit(self) -> float:
        """What to take from a row's log density to have it in the user's units."""
        return float(np.log(self.scale).sum())

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + np.squeeze([column.centre for column in self.columns])

    def encode(self, frame: pd.DataFrame, real_values: Sequence[float] = ()) -> np.ndarray:
        y = np.hstack([column.encode(frame[column.name], real_values) for column in self.columns])
        if self.counts and (other := (y < 0) | (y % 1 != 0)).any():
            raise InputError(
                f"Poisson counts are whole numbers from 0 up, and {self.name!r} has {y[other][0]:g}. "
                "Give counts, or choose another model.likelihood."
            )
        return y if self.outputs else y[:, 0]


class Classes(BaseModel, frozen=True):
    """`y` is each row's position in `outputs`. `typed` labels are numbers or booleans, not text."""

    kind: Literal["classes"] = "classes"
    name: str
    outputs: tuple[str, ...]
    typed: bool = False

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def scale(self) -> np.ndarray:
        return np.ones(())

    @property
    def log_unit(self) -> float:
        return 0.0

    @property
    def labels(self) -> np.ndarray:
        if not self.typed:
            return np.array(self.outputs, dtype=object)
        return np.array([False, True]) if self.outputs == ("false", "true") else pd.to_numeric(self.outputs)

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return values

    def encode(self, frame: pd.DataFrame, real_values: Sequence[float] = ()) -> np.ndarray:
        codes = label_codes(frame[self.name], self.outputs)
        if (codes < 0).any():
            unseen = as_labels(frame[self.name][codes < 0]).unique()
            raise InputError(
                f"No training row had the class {listing(unseen)} of {self.name!r}, so "
                f"it has no probability. The classes are {listing(self.outputs)}. Leave those rows out."
            )
        return codes


def learn_target(
    frame: pd.DataFrame, names: Sequence[str], settings: DataSettings, support: str | None
) -> Numbers | Classes:
    """`support` is that of the likelihood, if one was chosen. Otherwise text means classes."""
    if images := [name for name in names if holds_images(frame[name])]:
        raise InputError(f"The target {listing(images)} holds images. Choose numbers or labels.")
    labelled = [name for name in names if name in settings.categorical or not holds_numbers(frame[name])]
    if not labelled and support != "classes":
        counts = support == "counts"
        columns = tuple(_numeric(frame[name], settings, counts) for name in names)
        return Numbers(columns=columns, counts=counts)
    if len(names) > 1:
        raise InputError("Several targets must all be numbers. Fit classes one by one.")
    if support not in (None, "classes"):
        raise InputError(
            f"The target {names[0]!r} holds labels ({listing(as_labels(frame[names[0]]).unique(), 3)}), "
            "and this model predicts numbers. Choose a numeric target, or the categorical likelihood."
        )
    return _classes(frame[names[0]], names[0] in settings.categorical)


def _numeric(column: pd.Series, settings: DataSettings, counts: bool) -> Numeric:
    scaling = settings.model_copy(update={"standardize": settings.standardize and not counts})
    if (numeric := Numeric.from_column(column, scaling)) is None:
        raise InputError(
            f"The target {column.name!r} is constant ({column.iloc[0]} in every row). Choose one that varies."
        )
    return numeric


def _classes(column: pd.Series, is_listed: bool) -> Classes:
    labels = pd.Series(distinct_labels(column, exact=is_listed))
    if len(labels) == 1:
        raise InputError(f"The target {column.name!r} has one class, {labels[0]!r}. Choose one that varies.")
    if len(labels) > min(max(10, len(column) / 2), MOST_CATEGORIES):
        raise InputError(
            f"The target {column.name!r} has {len(labels)} different labels in {len(column)} rows, which is "
            "too many for classes. Merge them, or give it as plain numbers."
        )
    if not is_listed:
        warn_of_spellings(column, list(labels))
    numbers = pd.to_numeric(labels, errors="coerce")
    ordered = labels[(numbers if numbers.notna().all() else labels.map(folded)).argsort().to_numpy()]
    return Classes(name=str(column.name), outputs=tuple(ordered), typed=pd.api.types.is_numeric_dtype(column))
