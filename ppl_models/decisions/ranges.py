"""Candidates that are made up within a range of each input, and then crowded where they score best."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from ppl_models.data.columns.cells import MISSING_CATEGORY, folded
from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.columns.labels import label_codes
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.errors import InputError, listing, nearest
from ppl_models.runs.run import Run

_SPREAD, _BEST, _NEIGHBOURS = (
    1024,
    8,
    32,
)  # candidates at first; and in each round, around so many, so many each
_RADII = (0.2, 0.06, 0.02)  # of the rounds, as shares of each range
_MARGIN = 0.05  # The best place is often at an end of a range, so about this share of candidates lie on each.


class Range(NamedTuple):
    """From `low` to `high` in equal steps, or else one of some `choices`."""

    low: float = 0.0
    high: float = 0.0
    step: float = 0.0
    choices: Sequence[Any] = ()

    def at(self, shares: np.ndarray) -> np.ndarray:
        count = len(self.choices) or int((self.high - self.low) / self.step + 1e-6) + 1
        places = np.clip(shares * count, 0, count - 1).astype(int)
        if len(self.choices):
            return pd.Series(self.choices).to_numpy()[places]
        decimals = 6 - int(np.log10(self.step))
        values = np.array([round(float(value), decimals) for value in self.low + self.step * places])
        return values if self.low % 1 or self.step % 1 else values.astype(int)


def ranges_of(run: Run, given: Mapping[str, Any]) -> dict[str, Range]:
    """An input that is not `given` ranges over what the training rows had."""
    if not isinstance(preprocessor := run.preprocessor, TablePreprocessor) or preprocessor.encoding.image:
        raise InputError("Ranges are for the inputs of a table. Give this run a file of candidates.")
    encoding, training = preprocessor.encoding, preprocessor.training
    names = [column.name for column in (*encoding.inputs, *encoding.error_bars)]
    loose = {folded(name): name for name in names}
    given = {name if name in names else loose.get(folded(name), name): value for name, value in given.items()}
    if unknown := [name for name in given if name not in names]:
        raise InputError(
            f"The run has no input {unknown[0]!r}. Did you mean {nearest(unknown[0], names)!r}? "
            f"It has {listing(names)}."
        )
    seen = None if training is None else encoding.decode_inputs(training[0])
    ranges = {
        bar.name: _of_numbers(bar.name, given.get(bar.name, bar.typical), None) for bar in encoding.error_bars
    }
    for column in encoding.inputs:
        name, value = column.name, given.get(column.name)
        if isinstance(column, Categorical):
            ranges[name] = _of_labels(column, value)
        elif value is None and (seen is None or name in encoding.dates):
            why = "was saved without its training rows" if seen is None else "cannot make up dates"
            raise InputError(f"The run {why}, so say what {name!r} may be, as in {name}=A,B.")
        elif name in encoding.dates:
            if isinstance(value, tuple) or re.search(r"[-/.]\d+:\d+[-/.]", str(value)):
                raise InputError(f"Dates take no range. List those that {name!r} may be, as in {name}=A,B.")
            ranges[name] = Range(choices=_listed(value))
        else:
            assert isinstance(column, Numeric)
            ranges[name] = _of_numbers(name, value, None if seen is None else seen[name].dropna().to_numpy())
    return {name: ranges[name] for name in names}


def search(
    ranges: Mapping[str, Range], score: Callable[[pd.DataFrame], np.ndarray], seed: int
) -> pd.DataFrame:
    """Distinct candidates: a Sobol sequence over the ranges, and clouds around those that `score` highest."""

    def table(shares: np.ndarray) -> pd.DataFrame:
        stretched = shares * (1 + 2 * _MARGIN) - _MARGIN
        return pd.DataFrame(
            {name: one.at(along) for (name, one), along in zip(ranges.items(), stretched.T, strict=True)}
        )

    rng = np.random.default_rng(seed)
    shares = new = scipy.stats.qmc.Sobol(len(ranges), seed=rng).random(_SPREAD)
    scores = np.zeros(0)
    for radius in _RADII:
        scores = np.append(scores, score(table(new)))
        best = np.repeat(shares[np.argsort(-scores, kind="stable")[:_BEST]], _NEIGHBOURS, axis=0)
        shares = np.vstack([shares, new := rng.normal(best, radius).clip(0, 1)])
    return table(shares).drop_duplicates(ignore_index=True)


def _of_labels(column: Categorical, value: Any) -> Range:
    if value is None:
        return Range(choices=[label for label in column.categories if label != MISSING_CATEGORY])
    labels = [value] if isinstance(value, str) and value in column.categories else _listed(value)
    codes = label_codes(pd.Series(labels, dtype=object), column.categories)
    return Range(
        choices=[
            column.categories[code] if code >= 0 else one for code, one in zip(codes, labels, strict=True)
        ]
    )


def _of_numbers(name: str, value: Any, seen: np.ndarray | None) -> Range:
    """Without a step, whole numbers stay whole, and others are rounded to about a thousandth of the range."""
    if value is None:
        assert seen is not None
        decimals = 5 - int(np.log10(np.ptp(seen) or abs(seen[0]) or 1))  # Decoding leaves errors below that.
        value = round(float(seen.min()), decimals), round(float(seen.max()), decimals)
    is_range = isinstance(value, tuple) or (isinstance(value, str) and ":" in value)
    try:
        numbers = np.array(value.split(":") if is_range and isinstance(value, str) else _listed(value), float)
    except (TypeError, ValueError):
        numbers = np.array([np.nan])
    is_sound = not is_range or (
        len(numbers) in (2, 3) and numbers[0] <= numbers[1] and np.all(numbers[2:] > 0)
    )
    if not (is_sound and len(numbers) and np.isfinite(numbers).all()):
        raise InputError(
            f"Cannot read {value!r} as the range of {name!r}. Write LOW:HIGH, LOW:HIGH:STEP, one number, or "
            "several with commas between them."
        )
    if not is_range or numbers[0] == numbers[1]:
        return Range(choices=list(numbers))
    low, high, *step = numbers
    known = np.array(0.5) if seen is None else seen
    is_whole = not np.any(numbers % 1) and np.abs(known - known.round()).max() < 1e-6 * np.ptp(known)
    fine = 10 ** np.floor(np.log10(high - low) - 2.5)
    return Range(low, high, step[0] if step else max(fine, 1.0) if is_whole else fine)


def _listed(value: Any) -> list[Any]:
    return (
        [part.strip() for part in value.split(",")] if isinstance(value, str) else list(np.atleast_1d(value))
    )
