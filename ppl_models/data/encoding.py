"""The map between a user's table and the arrays that a model sees."""

import hashlib
import warnings
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns import MISSING_CATEGORY, as_labels, as_numbers, as_text, holds_numbers
from ppl_models.data.tables import UNNAMED, DataSettings, require_columns
from ppl_models.errors import DataWarning, InputError, listing

FEWEST_ROWS = 5
MOST_CATEGORIES = 200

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

    def encode(self, column: pd.Series, decimal: str) -> np.ndarray:
        values = as_numbers(column, decimal)
        gaps = np.isnan(values)
        if gaps.any() and not self.has_gaps:
            _warn(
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

    def encode(self, column: pd.Series, decimal: str) -> np.ndarray:
        labels = as_labels(column)
        codes = pd.Index(self.categories).get_indexer(labels)
        if (unseen := codes < 0).any():
            _warn(
                f"{unseen.sum()} row(s) have a category of {self.name!r} unseen in training: "
                f"{listing(labels[unseen].unique())}. They are predicted as belonging to none of the known "
                "categories; do not rely on their intervals."
            )
        return (codes[:, None] == np.arange(len(self.categories))).astype(float)

    def decode(self, block: np.ndarray) -> np.ndarray:
        return np.array(self.categories, dtype=object)[block.argmax(axis=1)]


class Encoding(BaseModel, frozen=True):
    """How each column becomes features. All its statistics come from the training rows.

    `unused` names the training table's other columns.
    """

    inputs: tuple[Numeric | Categorical, ...]
    unused: tuple[str, ...]
    target: Numeric
    decimal: str

    @property
    def features(self) -> list[str]:
        return [feature for column in self.inputs for feature in column.features]

    def encode_inputs(self, frame: pd.DataFrame) -> np.ndarray:
        require_columns(frame, [column.name for column in self.inputs], "input")
        return np.hstack([column.encode(frame[column.name], self.decimal) for column in self.inputs])

    def encode_rows(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets of the rows that have a target."""
        frame = labelled_rows(frame, self.target.name)
        return self.encode_inputs(frame), self.target.encode(frame[self.target.name], self.decimal)[:, 0]

    def decode_inputs(self, x: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({column.name: column.decode(block) for column, block in self._blocks(x)})

    def continuous(self, x: np.ndarray) -> np.ndarray:
        """Which cells of `x` can be moved and still describe a valid row."""
        masks = []
        for column, block in self._blocks(x):
            mask = np.zeros(block.shape, dtype=bool)
            if isinstance(column, Numeric):
                mask[:, 0] = ~np.isnan(column.decode(block))
            masks.append(mask)
        return np.hstack(masks)

    def _blocks(self, x: np.ndarray) -> list[tuple[Numeric | Categorical, np.ndarray]]:
        ends = np.cumsum([len(column.features) for column in self.inputs])
        return list(zip(self.inputs, np.split(x, ends[:-1], axis=1), strict=True))


def labelled_rows(frame: pd.DataFrame, target: str) -> pd.DataFrame:
    """The rows that have a target. The others are counted in a warning."""
    require_columns(frame, [target], "target")
    missing = as_text(frame[target]).isna().to_numpy()
    if missing.all():
        raise InputError(f"No row has a value of the target {target!r}. Give rows where it was measured.")
    if missing.any():
        _warn(f"Dropped {missing.sum()} of {len(frame)} rows, which have no value of the target {target!r}.")
    return frame[~missing]


def learn_encoding(
    frame: pd.DataFrame, target: str, inputs: Sequence[str] | None, settings: DataSettings
) -> Encoding:
    """Check training rows, all of which have a target, and work out how to encode them."""
    if inputs is None:
        inputs = [name for name in frame.columns if name != target and not name.startswith(UNNAMED)]
        if unnamed := [name for name in frame.columns if name != target and name not in inputs]:
            _warn(f"Left out {listing(unnamed)}: a column without a name is taken for row labels.")
    require_columns(frame, list(inputs), "input")
    require_columns(frame, list(settings.categorical), "categorical")
    if target in inputs:
        raise InputError(f"The target {target!r} is also among the inputs. Take it out of --inputs.")
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"Too few rows: {len(frame)} with a target, and a fit needs at least {FEWEST_ROWS}. Add more."
        )
    learned = _learn_target(frame[target], settings)
    columns = [_learn_input(frame[name], settings) for name in dict.fromkeys(inputs)]
    if not any(columns):
        raise InputError(f"No input column varies, so nothing can predict {target!r}. Add one that does.")
    used = tuple(filter(None, columns))
    unused = tuple(frame.columns.drop([target, *(column.name for column in used)]))
    return Encoding(inputs=used, unused=unused, target=learned, decimal=settings.decimal)


def fingerprint(frame: pd.DataFrame, encoding: Encoding) -> str:
    """A digest of the training rows that does not depend on their order or on `data.standardize`."""
    columns = {
        column.name: as_labels(frame[column.name])
        if isinstance(column, Categorical)
        else np.char.mod("%.10g", as_numbers(frame[column.name], encoding.decimal))
        for column in (*sorted(encoding.inputs, key=lambda column: column.name), encoding.target)
    }
    rows = pd.DataFrame(columns).to_csv(index=False, lineterminator="\n").splitlines()
    return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()[:16]


def _learn_target(column: pd.Series, settings: DataSettings) -> Numeric:
    if not holds_numbers(column, settings.decimal):
        raise InputError(
            f"The target {column.name!r} holds labels ({listing(as_labels(column).unique(), 3)}), "
            "and this model predicts numbers. Choose a numeric target."
        )
    values = as_numbers(column, settings.decimal)
    if values.min() == values.max():
        raise InputError(
            f"The target {column.name!r} is constant ({values[0]:g} in every row). Choose one that varies."
        )
    return Numeric.from_values(str(column.name), values, settings.standardize)


def _learn_input(column: pd.Series, settings: DataSettings) -> Numeric | Categorical | None:
    name = str(column.name)
    if name not in settings.categorical and holds_numbers(column, settings.decimal):
        values = as_numbers(column, settings.decimal)
        if len(np.unique(values)) > 1:
            return Numeric.from_values(name, values, settings.standardize)
    else:
        categories = tuple(as_labels(column).unique())
        identifies = name not in settings.categorical and len(categories) > max(10, len(column) / 2)
        if identifies or len(categories) > MOST_CATEGORIES:
            raise InputError(
                f"Column {name!r} has {len(categories)} different labels in {len(column)} rows, so it looks "
                "like an identifier, a date or free text. Leave it out with --inputs, or recode it."
            )
        plain = pd.Index(categories).str.casefold().str.replace(r"[\s.,]", "", regex=True)
        if plain.has_duplicates and name not in settings.categorical:
            _warn(
                f"Column {name!r} has labels that differ only in case or punctuation, and are kept apart: "
                f"{listing(pd.Index(categories)[plain.duplicated(keep=False)])}. If they are one, spell them "
                "alike; if not, list the column in data.categorical."
            )
        if len(categories) > 1:
            return Categorical(name=name, categories=categories)
    _warn(f"Left out {name!r}, which is the same in every training row.")
    return None


def _warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
