"""How one column of numbers or labels becomes features."""

import zlib
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.cells import MISSING_CATEGORY, as_labels, folded, is_missing
from ppl_models.data.columns.images import Image, holds_images
from ppl_models.data.columns.labels import distinct_labels, label_codes, warn_of_spellings
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_quantities, holds_numbers, require_unit
from ppl_models.data.columns.rounding import is_constant
from ppl_models.data.columns.warps import UNBOUNDED, Warp
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn

MOST_CATEGORIES = 2000  # Each is a dense feature, which costs memory in every row.
_NEW_CATEGORY = "(new)"
_MOST_UNLISTED = 300  # More labels are taken for identifiers, unless data.categorical lists the column.

# Standardised values are rounded to this many decimals. A change of units then leaves the very same
# numbers, which matters because a sampler amplifies a difference in the last bit.
_DECIMALS = 8


class Numeric(BaseModel, frozen=True):
    """A number, centred, scaled and perhaps warped. If training rows lack it, a second feature marks that.

    `unit` is what was typed beside the numbers in training, or None if that is not known. `sd` is that of the
    training values, where the `scale` is something else.
    """

    kind: Literal["numeric"] = "numeric"
    name: str
    centre: float
    scale: float
    fill: float
    has_gaps: bool
    standardized: bool
    unit: str | None = None
    warp: Warp | None = None
    sd: float | None = None

    @classmethod
    def from_column(cls, column: pd.Series, settings: DataSettings) -> Self | None:
        """Learn the scaling of a column, or return None if it does not vary."""
        name, (values, unit) = str(column.name), as_quantities(column)
        gaps = np.isnan(values)
        if gaps.all() or ((is_flat := is_constant(values)) and not gaps.any()):
            return None
        refuse_codes(values, f"Column {name!r}", settings.real_values)
        mean = float(values[~gaps].mean())
        spread = (abs(mean) if abs(mean) > 1e-12 else 1.0) if is_flat else float(values[~gaps].std())
        centre, scale = (mean, spread) if settings.standardize else (0.0, 1.0)
        about = {"has_gaps": gaps.any(), "standardized": settings.standardize, "unit": unit}
        return cls(name=name, centre=centre, scale=scale, fill=mean, **about)

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} {MISSING_CATEGORY}"] if self.has_gaps else [self.name]

    def to_model(self, values: np.ndarray) -> np.ndarray:
        if self.warp:
            return self.warp(self.scaled(values)).round(_DECIMALS)
        return ((values - self.centre) / self.scale).round(_DECIMALS) if self.standardized else values

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return (self.warp.inverse(values) if self.warp else values) * self.scale + self.centre

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """What a warp takes. It is rounded to significant digits, since a logarithm needs small values."""
        mantissa, exponent = np.frexp((values - self.centre) / self.scale)
        return np.ldexp(mantissa.round(_DECIMALS + 2), exponent)

    def measured_from(self, bounds: tuple[float, float]) -> tuple[Self, tuple[float, float]]:
        """Scaled so that any `bounds`, of which the lower is zero, become exactly 0 and 1; and those."""
        low, high = bounds
        if low == -UNBOUNDED:
            return self, bounds
        scaling = {"centre": 0.0} | ({} if high == UNBOUNDED else {"scale": high, "sd": self.scale})
        return self.model_copy(update=scaling), (0.0, high if high == UNBOUNDED else 1.0)

    def unscaled(self) -> Self:
        return self.model_copy(update={"centre": 0.0, "scale": 1.0, "standardized": False, "sd": self.scale})

    def read(self, column: pd.Series, real_values: Sequence[float]) -> np.ndarray:
        """A column's values in the user's units, with NaN where missing."""
        values, unit = as_quantities(column)
        if self.unit is not None:
            require_unit(self.name, unit, self.unit)
        usual = self.fill + 2 * (self.sd or self.scale * self.standardized) * np.array([-1, 1])
        refuse_codes(values, f"Column {self.name!r}", real_values, usual.tolist())
        return values

    def encode(self, column: pd.Series, real_values: Sequence[float] = ()) -> np.ndarray:
        """A gap stays NaN unless training rows had some too."""
        values = self.read(column, real_values)
        if not self.has_gaps:
            return self.to_model(values)[:, None]
        gaps = np.isnan(values)
        return np.column_stack([self.to_model(np.where(gaps, self.fill, values)), gaps])

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.where(self.has_gaps & (block[:, -1] > 0.5), np.nan, self.to_user(block[:, 0]))


class Categorical(BaseModel, frozen=True):
    """One 0/1 feature for each category. A missing value is a category of its own.

    If it `takes_new` ones, a last feature stands for any other. That is 0 in every training row, so its
    weights keep their prior, whose scale the known categories have set. For a new category it is 1, plus a
    trace by which joint draws tell one such category from another. An approximation may shrink those weights
    to nothing, and then it `averages_new` ones over the known, as if they were blank.
    """

    kind: Literal["categorical"] = "categorical"
    name: str
    categories: tuple[str, ...]
    takes_new: bool = False
    averages_new: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.categories, _NEW_CATEGORY) if self.takes_new else self.categories

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {category}" for category in self.labels]

    def encode(self, column: pd.Series, real_values: Sequence[float] = ()) -> np.ndarray:
        """A gap is NaN unless training rows had some too, and so is a new category that it does not take."""
        codes, takes_new = label_codes(column, self.categories), self.takes_new and not self.averages_new
        unseen = as_labels(column[codes < 0]).unique() if (codes < 0).any() else ()
        if unseen := [label for label in unseen if label != MISSING_CATEGORY]:
            basis = "allow for an effect like those of" if takes_new else "average over"
            warn(
                f"Column {self.name!r} has categories unseen in training: {listing(unseen)}. Their rows' "
                f"predictions {basis} the known ones."
            )
        block = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(self.labels)))
        if unseen and takes_new:
            is_new = (codes < 0) & ~is_missing(column)
            traces = [zlib.crc32(folded(label).encode()) for label in as_labels(column[is_new])]
            block[is_new], block[is_new, -1] = 0, 1 + np.multiply(traces, 2.0**-52)
        return block

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.array(self.labels, dtype=object)[block.argmax(axis=1)]


Feature = Numeric | Categorical | Image


def learn_input(column: pd.Series, settings: DataSettings) -> Feature | None:
    """How to encode a column of training rows, or None, with a warning, if it does not vary."""
    name = str(column.name)
    if holds_images(column):
        return Image.from_column(column, settings.standardize)
    is_numeric = name not in settings.categorical and holds_numbers(column)
    feature = Numeric.from_column(column, settings) if is_numeric else _categorical(column, settings)
    if feature is None:
        state = "empty" if is_missing(column).all() else "the same"
        warn(f"Left out {name!r}, which is {state} in every training row.")
    return feature


def _categorical(column: pd.Series, settings: DataSettings) -> Categorical | None:
    is_listed = (name := str(column.name)) in settings.categorical
    categories = distinct_labels(column, exact=is_listed)
    count = f"Column {name!r} has {len(categories):,} different labels in {len(column):,} rows"
    if not is_listed and len(categories) > min(max(10, len(column) / 2), _MOST_UNLISTED):
        raise InputError(
            f"{count}, so it looks like an identifier or free text. Leave it out with --inputs, or if they "
            "are categories, list it in data.categorical."
        )
    if len(categories) > MOST_CATEGORIES:
        raise InputError(f"{count}, and the limit is {MOST_CATEGORIES:,}. Merge the rare ones.")
    if not is_listed:
        warn_of_spellings(column, categories)
        _warn_of_numbers(name, categories)
    return Categorical(name=name, categories=categories) if len(categories) > 1 else None


def _warn_of_numbers(name: str, categories: Sequence[str]) -> None:
    labels = pd.Index(categories).drop(MISSING_CATEGORY, errors="ignore")
    words = labels[pd.to_numeric(labels, errors="coerce").isna()]
    if len(labels) > 2 * len(words) > 0:
        warn(
            f"Column {name!r} holds numbers but for {listing(words)}, which fill most of it, so it is taken "
            "for categories. If those mean missing, set data.na_values; if not, list it in data.categorical."
        )
