"""How one column of numbers or labels becomes features."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns import MISSING_CATEGORY, as_labels, as_numbers, as_text, holds_numbers, warn
from ppl_models.data.images import Image, holds_images
from ppl_models.data.labels import distinct_labels, label_codes, warn_of_spellings
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing

MOST_CATEGORIES = 2000
_MOST_UNASKED = 300  # categories in a column that data.categorical does not list

# Standardised values are rounded to this many decimals. A change of units then leaves the very same
# numbers, which matters because a sampler amplifies a difference in the last bit.
_DECIMALS = 8


class Numeric(BaseModel, frozen=True):
    """A number, centred and scaled. Where training rows lack it, a second feature marks the gaps."""

    kind: Literal["numeric"] = "numeric"
    name: str
    centre: float
    scale: float
    fill: float
    has_gaps: bool
    standardized: bool

    @classmethod
    def from_values(cls, name: str, values: np.ndarray, standardize: bool) -> Self:
        mean = float(np.nanmean(values))
        spread = float(np.nanstd(values)) if np.nanmin(values) < np.nanmax(values) else 1.0
        centre, scale = (mean, spread) if standardize else (0.0, 1.0)
        gaps = bool(np.isnan(values).any())
        return cls(name=name, centre=centre, scale=scale, fill=mean, has_gaps=gaps, standardized=standardize)

    @property
    def features(self) -> list[str]:
        return [self.name, f"{self.name} {MISSING_CATEGORY}"] if self.has_gaps else [self.name]

    def to_model(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.scale).round(_DECIMALS) if self.standardized else values

    def to_user(self, values: np.ndarray) -> np.ndarray:
        return values * self.scale + self.centre

    def encode(self, column: pd.Series) -> np.ndarray:
        values = as_numbers(column)
        gaps = np.isnan(values)
        if gaps.any() and not self.has_gaps:
            warn(
                f"{gaps.sum()} row(s) lack {self.name!r}, which no training row did. Its mean stands in, "
                "and those rows' intervals do not allow for the guess."
            )
        filled = self.to_model(np.where(gaps, self.fill, values))
        return np.column_stack([filled, gaps] if self.has_gaps else [filled])

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.where(self.has_gaps & (block[:, -1] > 0.5), np.nan, self.to_user(block[:, 0]))


class Categorical(BaseModel, frozen=True):
    """One 0/1 feature for each category. A missing value is a category of its own."""

    kind: Literal["categorical"] = "categorical"
    name: str
    categories: tuple[str, ...]

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {category}" for category in self.categories]

    def encode(self, column: pd.Series) -> np.ndarray:
        codes = label_codes(column, self.categories)
        if (unseen := codes < 0).any():
            warn(
                f"{unseen.sum()} row(s) have a category of {self.name!r} unseen in training: "
                f"{listing(as_labels(column[unseen]).unique())}. They are predicted as belonging "
                "to none of the known categories; do not rely on their intervals."
            )
        return (codes[:, None] == np.arange(len(self.categories))).astype(float)

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.array(self.categories, dtype=object)[block.argmax(axis=1)]


Feature = Numeric | Categorical | Image


def learn_input(column: pd.Series, settings: DataSettings) -> Feature | None:
    """None for a column that does not vary."""
    name = str(column.name)
    if holds_images(column):
        return Image.from_column(column, settings.standardize)
    if name not in settings.categorical and holds_numbers(column):
        values = as_numbers(column)
        if len(np.unique(values)) > 1:
            return Numeric.from_values(name, values, settings.standardize)
    else:
        is_listed = name in settings.categorical
        categories = distinct_labels(column, exact=is_listed)
        count = f"Column {name!r} has {len(categories):,} different labels in {len(column):,} rows"
        if not is_listed and len(categories) > min(max(10, len(column) / 2), _MOST_UNASKED):
            raise InputError(
                f"{count}, so it looks like an identifier or free text. Leave it out with --inputs, or if "
                "they are categories, list it in data.categorical."
            )
        if len(categories) > MOST_CATEGORIES:
            raise InputError(f"{count}, and the limit is {MOST_CATEGORIES:,}. Merge the rare ones.")
        if not is_listed:
            warn_of_spellings(column, categories)
            _warn_of_numbers(name, categories)
        if len(categories) > 1:
            return Categorical(name=name, categories=categories)
    state = "empty" if as_text(column).isna().all() else "the same"
    warn(f"Left out {name!r}, which is {state} in every training row.")
    return None


def _warn_of_numbers(name: str, categories: Sequence[str]) -> None:
    labels = pd.Index(categories).drop(MISSING_CATEGORY, errors="ignore")
    words = labels[pd.to_numeric(labels, errors="coerce").isna()]
    if len(labels) > 2 * len(words) > 0:
        warn(
            f"Column {name!r} holds numbers but for {listing(words)}, which fill most of it, so it is taken "
            "for categories. If those mean missing, set data.na_values; if not, list it in data.categorical."
        )
