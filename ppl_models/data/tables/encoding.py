"""The map between a user's table and the arrays that a model sees."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ppl_models.data.columns.cells import LINE, UNNAMED, is_missing
from ppl_models.data.columns.dates import as_days, from_days, holds_dates, time_scale
from ppl_models.data.columns.features import Categorical, Feature, Numeric, learn_input
from ppl_models.data.columns.images import Image, holds_images
from ppl_models.data.columns.missing_codes import refuse_codes
from ppl_models.data.columns.numbers import as_numbers
from ppl_models.data.columns.targets import Classes, Numbers, learn_target
from ppl_models.data.io.dataframes import require_columns, require_size
from ppl_models.data.settings import DataSettings
from ppl_models.errors import InputError, listing, warn

FEWEST_ROWS = 5  # With fewer, a column's scale and the noise can hardly be told at all.


class ErrorBar(BaseModel, frozen=True):
    """A column of known noise sds, in its target's encoded `unit`. `typical` is their root mean square."""

    name: str
    unit: float
    typical: float

    def encode(self, frame: pd.DataFrame, is_weight: bool = False) -> np.ndarray:
        values = as_numbers(frame[self.name]) if self.name in frame else np.full(len(frame), np.nan)
        if (values <= 0).any():
            raise InputError(
                f"The error bars in {self.name!r} must be above zero. Correct or drop those rows."
            )
        if (gaps := np.isnan(values)).any():
            warn(
                f"{gaps.sum()} row(s) have no error bar in {self.name!r}. The training rows' typical one, "
                f"{self.typical:.3g}, stands in"
                + ("." if is_weight else "; mean and sd_function do not depend on it.")
            )
        return np.where(gaps, self.typical, values)[:, None] / self.unit


class Encoding(BaseModel, frozen=True):
    """How each column becomes features. All its statistics come from the training rows.

    A row of `x` is the features and then any `error_bars`. `unused` names the training table's other columns,
    and `dates` the inputs whose numbers are days since 1970, each with its `time_scale` if that is known.
    `date_format` and `real_values` are the settings of those names. `imputed` names the inputs whose gaps in
    training were at random.
    """

    inputs: tuple[Feature, ...]
    unused: tuple[str, ...]
    target: Numbers | Classes
    error_bars: tuple[ErrorBar, ...] = ()
    dates: dict[str, str | None] = {}
    date_format: str | None = None
    real_values: tuple[float, ...] = ()
    imputed: tuple[str, ...] = ()

    def reading(self, settings: DataSettings) -> Self:
        """For further data, which may be written otherwise."""
        return self.model_copy(
            update={"date_format": settings.date_format, "real_values": settings.real_values}
        )

    def with_categories(self, **new: bool) -> Self:
        """With these attributes on each categorical input."""
        inputs = [one.model_copy(update=new) if isinstance(one, Categorical) else one for one in self.inputs]
        return self.model_copy(update={"inputs": tuple(inputs)})

    @property
    def names(self) -> list[str]:
        """Of every column that it reads, with an input first."""
        return [*(column.name for column in (*self.inputs, *self.error_bars)), *self.target.names]

    @property
    def features(self) -> list[str]:
        return [feature for column in self.inputs for feature in column.features]

    @property
    def image(self) -> tuple[int, ...]:
        """The shape of a row, if it is one image."""
        first = self.inputs[0]
        return first.shape if isinstance(first, Image) and len(self.inputs) == 1 else ()

    def encode_inputs(self, frame: pd.DataFrame) -> np.ndarray:
        """With NaN for a gap or a category that no training row had."""
        require_columns(frame, [column.name for column in self.inputs], "input")
        frame = with_days(frame, self.dates, self.date_format)
        blocks = [column.encode(frame[column.name], self.real_values) for column in self.inputs]
        return np.hstack([*blocks, *(bar.encode(frame) for bar in self.error_bars)])

    def encode_rows(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets of the rows that have a target."""
        frame = labelled_rows(frame, self.target.names)
        return self.encode_inputs(frame), self.target.encode(frame, self.real_values)

    def decode_inputs(self, x: np.ndarray) -> pd.DataFrame:
        columns = {column.name: column.decode(block) for column, block in self.blocks(x)}
        bars = zip(self.error_bars, x[:, len(self.features) :].T, strict=True)
        return pd.DataFrame(columns | {bar.name: values * bar.unit for bar, values in bars})

    def as_given(self, name: str, values: np.ndarray) -> np.ndarray:
        """An input's decoded values, as dates if that is what they were."""
        return from_days(values, self.dates.get(name))

    def continuous(self, x: np.ndarray) -> np.ndarray:
        """Which features of `x` can be moved and still describe a valid row."""
        masks = []
        for column, block in self.blocks(x):
            mask = np.full(block.shape, isinstance(column, Image))
            if isinstance(column, Numeric):
                mask[:, 0] = ~np.isnan(column.decode(block))
            masks.append(mask)
        return np.hstack(masks)

    def blocks(self, x: np.ndarray) -> list[tuple[Feature, np.ndarray]]:
        """Each input, with a view of its features in `x`."""
        ends = np.cumsum([len(column.features) for column in self.inputs])
        return list(zip(self.inputs, np.split(x, ends, axis=1), strict=False))


def labelled_rows(frame: pd.DataFrame, targets: Sequence[str]) -> pd.DataFrame:
    """The rows that have every target. The others are counted in a warning."""
    require_columns(frame, list(targets), "target")
    missing = np.zeros(len(frame), dtype=bool)
    for name in targets:
        missing |= False if holds_images(frame[name]) else is_missing(frame[name])
    what = f"the target {targets[0]!r}" if len(targets) == 1 else f"one of the targets {listing(targets)}"
    if missing.all():
        raise InputError(f"Every row lacks a value of {what}. Give rows where it was measured.")
    if missing.any():
        warn(f"Dropped {missing.sum()} of {len(frame)} rows, which have no value of {what}.")
    return frame[~missing]


def learn_encoding(
    frame: pd.DataFrame,
    targets: Sequence[str],
    inputs: Sequence[str] | None,
    settings: DataSettings,
    *,
    support: str | None = None,
    noise_columns: Sequence[str] = (),
) -> Encoding:
    """Check training rows, all of which have a target, and work out how to encode them."""
    others = [name for name in frame.columns if name not in (*targets, *noise_columns)]
    if inputs is None:
        inputs = [name for name in others if not name.startswith(UNNAMED)]
        if unnamed := [name for name in others if name.startswith(UNNAMED)]:
            warn(f"Left out {listing(unnamed)}: a column without a name is taken for row labels.")
        if levels := [name for name in frame.index.names if name not in (None, LINE, *frame.columns)]:
            warn(f"Left out the index {listing(levels)}. To use it, list it in inputs, or call reset_index.")
    if settings.group:
        require_columns(frame, [settings.group], "group")
        inputs = [*inputs, settings.group]
        settings = settings.model_copy(update={"categorical": (*settings.categorical, settings.group)})
    require_columns(frame, list(inputs), "input")
    require_columns(frame, list(settings.categorical), "categorical")
    if both := [name for name in targets if name in inputs]:
        raise InputError(f"The target {listing(both)} is also among the inputs. Take it out of --inputs.")
    if len(frame) < FEWEST_ROWS:
        raise InputError(
            f"Too few rows: {len(frame)} with a target, and a fit needs at least {FEWEST_ROWS}. Add more."
        )
    target = learn_target(frame, targets, settings, support)
    free = [name for name in inputs if name not in settings.categorical and not holds_images(frame[name])]
    dates = {name: time_scale(frame[name]) for name in free if holds_dates(frame[name], settings.date_format)}
    frame = with_days(frame, dates, settings.date_format)
    used = tuple(filter(None, [learn_input(frame[name], settings) for name in dict.fromkeys(inputs)]))
    require_size(len(frame), sum(len(column.features) for column in used if not isinstance(column, Image)))
    if not used:
        raise InputError(
            f"No input column varies, so nothing can predict {target.name!r}. Add one that does."
        )
    return Encoding(
        inputs=used,
        unused=tuple(frame.columns.drop([*targets, *(column.name for column in used)])),
        target=target,
        error_bars=learn_error_bars(frame, noise_columns, target, settings),
        dates={column.name: dates[column.name] for column in used if column.name in dates},
        real_values=settings.real_values,
        date_format=settings.date_format,
    )


def learn_error_bars(
    frame: pd.DataFrame, names: Sequence[str], target: Numbers | Classes, settings: DataSettings
) -> tuple[ErrorBar, ...]:
    if not names:
        return ()
    require_columns(frame, list(names), "noise")
    if isinstance(target, Classes) or len(names) != len(target.columns) or set(names) & set(target.names):
        raise InputError("model.noise_column should name one column of error bars for each numeric target.")
    bars = []
    for name, column in zip(names, target.columns, strict=True):
        values = as_numbers(frame[name])
        refuse_codes(values, f"Column {name!r}", settings.real_values)
        if (unusable := ~(values > 0)).any():
            raise InputError(
                f"{unusable.sum()} training row(s) have an error bar in {name!r} that is missing, zero or "
                "negative. Give each row a positive one, or drop those rows."
            )
        bars.append(ErrorBar(name=name, unit=column.scale, typical=float(np.sqrt(np.mean(values**2)))))
    return tuple(bars)


def with_days(frame: pd.DataFrame, dates: Mapping[str, str | None], date_format: str | None) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for name, scale in dates.items():
        frame[name] = as_days(frame[name], date_format, scale)
    return frame
