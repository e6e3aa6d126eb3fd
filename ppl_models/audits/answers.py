"""An outside method's answer at the probes, read from a table and made into a run that can be compared."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import LINE
from ppl_models.data.columns.features import Numeric
from ppl_models.data.columns.numbers import as_numbers, plain_numbers
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.io.dataframes import Table, as_frame
from ppl_models.data.query import SUMMARIES, prefixes
from ppl_models.data.settings import DataSettings
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.probes import Probes
from ppl_models.errors import InputError, listing
from ppl_models.files import is_path
from ppl_models.predictors.posterior import row_blocks
from ppl_models.predictors.tabulated import Tabulated
from ppl_models.runs.diagnostics import Diagnostics
from ppl_models.runs.predict import unwarped
from ppl_models.runs.run import PosteriorRun, Run

EXTERNAL = "external"  # in place of a backend's name
MOMENTS = "from_moments"  # in a posterior's `info`, if its marginals were given as a mean and an sd

# Beside moments, fewer draws than the first are ignored, and fewer than the second give only correlations.
_FEWEST_DRAWS, _ENOUGH_DRAWS = 20, 400
_ROUNDING = 0.02  # Probabilities written with two decimals add up to within this of one.
_ASTRAY = 0.05  # of an input's sd. A probe that is further from its place was not merely rounded.


def answer_columns(target: Numbers | Classes) -> list[tuple[str, str]]:
    """For each output, the column of its mean and the start of its other columns, as `predict` has them."""
    if isinstance(target, Classes):
        return [(f"p_{label}", f"p_{label}_") for label in target.outputs]
    return [(f"{prefix}mean", prefix) for prefix in prefixes(target.names)]


def read_answer(
    source: Table, reference: PosteriorRun, probes: Probes, label: str | None = None
) -> PosteriorRun:
    """Its function is the mean of the target or a class's probability, so its target has no warp."""
    name, target = str(source) if is_path(source) else "The table", reference.preprocessor.target
    outputs = answer_columns(target)
    known = [column for mean, start in outputs for column in (mean, f"{start}sd_function", f"{start}draw_0")]
    frame = as_frame(source, DataSettings(), known)
    frame = frame.rename(columns=lambda column: column.removeprefix("'"))  # which guards a name such as =a
    columns = [_columns(frame, name, *output) for output in outputs]
    if len(frame) != len(probes.x):
        raise InputError(
            f"{name} has {len(frame):,} rows, and there are {len(probes.x):,} probes. Give one row for each "
            "row of the probes.csv that `ppl export` writes for this reference, and a column for each draw."
        )
    _require_probes(frame, name, reference, probes)
    if len({len(draws) for draws, _ in columns}) > 1:
        raise InputError(f"{name} has more draws of some outputs than of others. Give as many of each.")
    parts = [_function(frame, name, *found, *output) for found, output in zip(columns, outputs, strict=True)]
    f, sd = (np.stack(arrays, axis=-1) for arrays in zip(*parts, strict=True))
    if isinstance(target, Classes):
        _require_probabilities(frame, name, f.mean(axis=0))
    noise = _noise(reference, probes).reshape(sd.shape)
    for index, (_, start) in enumerate(outputs):
        if f"{start}sd_noise" in frame:
            noise[:, index] = _sds(frame, name, f"{start}sd_noise")
    if not target.outputs:
        f, sd, noise = f[..., 0], sd[..., 0], noise[..., 0]

    if isinstance(target, Numbers):
        plain = tuple(column.model_copy(update={"warp": None}) for column in target.columns)
        target = target.model_copy(update={"columns": plain})
    predictor = Tabulated(
        model=reference.predictor.model,
        info={MOMENTS: len(f) < _ENOUGH_DRAWS and any(has_moments for _, has_moments in columns)},
        x=probes.x,
        f=target.to_model(f[None]),
        sd_function=sd / target.scale,
        sd_noise=noise / target.scale,
    )
    label = label or (Path(source).name.partition(".")[0] if is_path(source) else "") or "answer"
    is_timed = "seconds" in frame and "seconds" not in reference.preprocessor.encoding.names
    about = {
        "inference": label,
        "backend": EXTERNAL,
        "seconds": _seconds(frame, name) if is_timed else np.nan,
    }
    return Run(
        reference.record.model_copy(update=about),
        TablePreprocessor(reference.preprocessor.encoding.model_copy(update={"target": target})),
        predictor,
        Diagnostics(Check(True, (), (), None, {}), probes, f[None]),
        name if is_path(source) else None,
    )


def _columns(frame: pd.DataFrame, name: str, mean: str, start: str) -> tuple[list[str], bool]:
    """One output's columns of draws, and whether it has a mean and an sd."""
    pattern = re.compile(rf"{re.escape(start)}(?i:draw_)(\d+)")
    numbers = {column: int(found[1]) for column in frame.columns if (found := pattern.fullmatch(column))}
    has_moments = mean in frame and f"{start}sd_function" in frame
    if not (numbers or has_moments):
        raise InputError(
            f"{name} is neither a run of ppl-models nor an answer at its probes. An answer has the columns "
            f"{mean} and {start}sd_function, which leaves out the noise, or {start}draw_0, {start}draw_1 and "
            f"so on. This has {listing(frame.columns, 6)}."
        )
    return sorted(numbers, key=numbers.__getitem__), has_moments


def _function(
    frame: pd.DataFrame, name: str, draws: list[str], has_moments: bool, mean: str, start: str
) -> tuple[np.ndarray, np.ndarray]:
    """Draws × probes, and the sd about each. A few draws are moved to fit any moments beside them."""
    f = np.array([_numbers(frame, name, column) for column in draws])
    if not has_moments:
        return f, np.zeros(len(frame))
    centre, sd = _numbers(frame, name, mean), _sds(frame, name, f"{start}sd_function")
    if len(f) < _FEWEST_DRAWS:
        return centre[None], sd
    slack, rounding, spread = 0.1 + 4 / len(f) ** 0.5, 1e-9 * np.abs(centre), f.std(axis=0)
    is_off = (spread > sd * (1 + slack) + rounding) | (sd > spread * (1 + slack) ** 2 + rounding)
    if np.mean(is_off | (np.abs(f.mean(axis=0) - centre) > sd * slack + rounding)) > 0.25:
        raise InputError(
            f"The draws in {name} do not have its {mean} and {start}sd_function. Give draws of the function "
            "without noise, as `ppl predict --smooth` does, or leave out either kind of column."
        )
    if len(f) >= _ENOUGH_DRAWS:
        return f, 0 * sd
    return centre + (f - f.mean(axis=0)) * np.divide(sd, spread, out=0 * sd, where=spread > 0), sd * (
        spread == 0
    )


def _numbers(frame: pd.DataFrame, name: str, column: str) -> np.ndarray:
    values = plain_numbers(frame[column])
    values = pd.to_numeric(frame[column], errors="coerce").to_numpy(float) if values is None else values
    if (bad := ~np.isfinite(values)).any():
        cell = str(frame[column].iloc[bad.argmax()]).strip()
        raise InputError(
            f"In {name}, {column} is {repr(cell) if cell else 'empty'} {_where(frame, bad)}, which is NaN, "
            "infinite or no number. Give a finite number at every probe."
        )
    return values


def _sds(frame: pd.DataFrame, name: str, column: str) -> np.ndarray:
    if (negative := (values := _numbers(frame, name, column)) < 0).any():
        raise InputError(
            f"In {name}, {column} is negative {_where(frame, negative)}: {values[negative][0]:g}. "
            "Give a standard deviation, and not its logarithm."
        )
    return values


def _seconds(frame: pd.DataFrame, name: str) -> float:
    """The time may be given once, or in every row."""
    times = np.unique(as_numbers(frame["seconds"]))
    if len(times := times[~np.isnan(times)]) > 1 or (times <= 0).any():
        raise InputError(f"In {name}, seconds should be one positive number: the time of the whole fit.")
    return float(times[0]) if len(times) else np.nan


def _require_probabilities(frame: pd.DataFrame, name: str, means: np.ndarray) -> None:
    if (bad := (means < 0).any(axis=1) | (np.abs(means.sum(axis=1) - 1) > _ROUNDING)).any():
        raise InputError(
            f"In {name}, the classes' values {_where(frame, bad)} are negative or do not add up to 1. "
            "Give probabilities, and not logits."
        )


def _require_probes(frame: pd.DataFrame, name: str, reference: PosteriorRun, probes: Probes) -> None:
    """Any numeric inputs that the answer repeats have to be those of the probes."""
    encoding = reference.preprocessor.encoding
    expected = encoding.decode_inputs(probes.x)
    for column in encoding.inputs:
        if isinstance(column, Numeric) and column.name in frame and not column.name.endswith(SUMMARIES):
            values, wanted = plain_numbers(frame[column.name]), expected[column.name].to_numpy()
            slack = _ASTRAY * np.nanstd(wanted) + 1e-6 * np.abs(wanted)
            if values is not None and (bad := np.abs(values - wanted) > slack).any():
                raise InputError(
                    f"In {name}, {column.name!r} is {values[bad][0]:g} {_where(frame, bad)}, and that probe "
                    f"has {wanted[bad][0]:g}. Answer at this reference's probes, in their order."
                )


def _noise(reference: PosteriorRun, probes: Probes) -> np.ndarray:
    """The reference's sd of the noise at each probe, in the user's units."""
    target, parts = reference.preprocessor.target, []
    for rows in row_blocks(len(probes.x)):
        mixture = unwarped(reference.predictor.marginals_at(probes.x[rows]), target.warp)
        parts.append(getattr(mixture, "sd_noise", 0 * mixture.mean) * target.scale)
    return np.concatenate(parts)


def _where(frame: pd.DataFrame, rows: np.ndarray) -> str:
    first = int(rows.argmax())
    return f"on line {frame.index[first]}" if frame.index.name == LINE else f"in row {first + 1}"
