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
from ppl_models.data.columns.warps import Warp
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn


class Numbers(BaseModel, frozen=True):
    """One target gives a vector, and several a rows × targets array.

    `counts` are never rescaled. If it `has_zeros`, zero has a probability of its own.
    """

    kind: Literal["numbers"] = "numbers"
    columns: tuple[Numeric, ...]
    counts: bool = False
    has_zeros: bool = False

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
    def is_discrete(self) -> bool:
        return self.counts

    @property
    def scale(self) -> np.ndarray:
        return np.squeeze([column.scale for column in self.columns])

    @property
    def sd(self) -> np.ndarray:
        return np.squeeze([column.sd or column.scale for column in self.columns])

    @property
    def typical_unit(self) -> np.ndarray:
        """How many of the user's units an encoded one is, at the middle of any warp."""
        return self.scale / warp.slope(warp.inverse(0 * self.scale)) if (warp := self.warp) else self.scale

    def warp_at(self, positions: np.ndarray, shape: tuple[int, ...]) -> Warp | None:
        """For values of this `shape` at some `positions`, which are rows of a table or single values."""
        if not any(warps := [column.warp for column in self.columns]):
            return None
        return Warp.stacked(warps)[np.arange(shape[1]) if len(shape) > 1 else positions % len(warps)]

    @property
    def warp(self) -> Warp | None:
        """For values with the targets along a last axis, if there are several."""
        warps = [column.warp for column in self.columns]
        return Warp.stacked(warps) if any(warps) and self.outputs else warps[0]

    def log_units(self, y: np.ndarray) -> np.ndarray:
        """What to take from each encoded row's log density to have it in the user's units."""
        logs = np.broadcast_to(np.log(self.scale), y.shape)
        if warp := self.warp:
            is_density = (warp.within_bounds(y) > 0) | (not self.has_zeros)
            logs = (logs - np.log(warp.slope(warp.inverse(y)))) * is_density
        return logs.reshape(len(y), -1).sum(axis=1)

    def rescaled(self, values: np.ndarray) -> np.ndarray:
        """In the user's units, from values that are not warped."""
        return values * self.scale + np.squeeze([column.centre for column in self.columns])

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return self.rescaled(warp.within_bounds(values) if (warp := self.warp) else values)

    def to_model(self, values: np.ndarray) -> np.ndarray:
        scaled = (values - self.rescaled(np.zeros(()))) / self.scale
        return warp(scaled) if (warp := self.warp) else scaled

    def encode(self, frame: pd.DataFrame, real_values: Sequence[float] = ()) -> np.ndarray:
        y = np.hstack([encode_target(column, frame[column.name], real_values) for column in self.columns])
        if self.counts and (other := (y < 0) | (y % 1 > 0)).any():
            raise InputError(
                f"This model takes counts, which are whole numbers from 0 up, and {self.name!r} has "
                f"{y[other][0]:g}. Give counts, or fit with another model.likelihood."
            )
        return y if self.outputs else y[:, 0]


def encode_target(column: Numeric, cells: pd.Series, real_values: Sequence[float]) -> np.ndarray:
    y = column.encode(cells, real_values)
    if (warp := column.warp) and warp.is_bounded:
        least, greatest = warp(np.array([warp.low, warp.high]))
        if count := np.sum((y < least - 1e-6) | (y > greatest + 1e-6)):
            warn(
                f"{count:,} value(s) of {column.name!r} lie outside the bounds that every training row kept "
                "to, so the run takes them to be all but impossible. If they are not, fit again with such "
                "rows, or with model.warp=false."
            )
    return y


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
    def is_discrete(self) -> bool:
        return True

    @property
    def scale(self) -> np.ndarray:
        return np.ones(())

    @property
    def sd(self) -> np.ndarray:
        return self.scale

    @property
    def typical_unit(self) -> np.ndarray:
        return self.scale

    @property
    def warp(self) -> None:
        return None

    def warp_at(self, positions: np.ndarray, shape: tuple[int, ...]) -> None:
        return None

    def log_units(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y))

    @property
    def labels(self) -> np.ndarray:
        if not self.typed:
            return np.array(self.outputs, dtype=object)
        return np.array([False, True]) if self.outputs == ("false", "true") else pd.to_numeric(self.outputs)

    def rescaled(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return values

    def to_model(self, values: np.ndarray) -> np.ndarray:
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
    return learn_classes(frame[names[0]], names[0] in settings.categorical)


def _numeric(column: pd.Series, settings: DataSettings, counts: bool) -> Numeric:
    scaling = settings.model_copy(update={"standardize": settings.standardize and not counts})
    if (numeric := Numeric.from_column(column, scaling)) is None:
        raise InputError(
            f"The target {column.name!r} is constant ({column.iloc[0]} in every row). Choose one that varies."
        )
    return numeric


def learn_classes(column: pd.Series, is_listed: bool) -> Classes:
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
