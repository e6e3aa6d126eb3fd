"""A run's predictive scores, on given rows or by leaving each training row out."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl_models.data.columns.targets import Classes
from ppl_models.diagnostics.scores import RowScores
from ppl_models.predictors.posterior import row_blocks
from ppl_models.runs.missing_inputs import row_scores
from ppl_models.runs.results import Result

if TYPE_CHECKING:
    from ppl_models.runs.network_run import NetworkRun

TEST, LEAVE_ONE_OUT, TRAINING, UNKNOWN = "test", "leave-one-out", "training", "unknown"

_MOST_UNRELIABLE = 0.05


@dataclass(frozen=True)
class Score(Result):
    """Scores in the user's units. Classes have an `accuracy`, and no `rmse` or `coverage`.

    Attributes:
        log_likelihood: The mean log predictive density of a row; `log_likelihood_se` is its standard error.
        coverage: The share of rows inside their central 90% interval.
        by_target: With several targets, the `rmse` and `coverage` of each; the figures above pool them.
        basis: `test`, `leave-one-out`, `training`, which flatters the run, or `unknown` if it cannot tell.
        unreliable_rows: For leave-one-out, the rows whose Pareto k is above ArviZ's limit.
    """

    rows: int
    log_likelihood: float
    log_likelihood_se: float
    basis: str
    unreliable_rows: int
    pit: np.ndarray = field(repr=False, compare=False)
    rmse: float | None = None
    coverage: float | None = None
    accuracy: float | None = None
    by_target: dict[str, dict[str, float]] | None = None


def score_rows(run: "NetworkRun", x: np.ndarray, y: np.ndarray) -> Score:
    """Rows count as a test unless most were fitted; a few may be, since real tables repeat rows."""
    fitted = set() if run.training is None else set(_digests(*run.training))
    basis = TRAINING if np.mean([digest in fitted for digest in _digests(x, y)]) > 0.5 else TEST
    return _summarise(run, row_scores(run, x, y), basis if fitted else UNKNOWN)


def score_without_test_rows(run: "NetworkRun") -> Score | None:
    """Leave-one-out where that is valid, or else the fit to the training rows."""
    if run.training is None:
        return None
    x, y = run.training
    parts, unreliable = [], 0
    for rows in row_blocks(len(y)):
        left_out = run.posterior.leave_one_out(x[rows], y[rows]) if run.check().converged else None
        if left_out is None or (
            unreliable := unreliable + int(np.sum(~left_out[1]))
        ) > _MOST_UNRELIABLE * len(y):
            return score_rows(run, x, y)
        parts.append(RowScores.of(left_out[0], y[rows]))
    return _summarise(run, RowScores.joined(parts), LEAVE_ONE_OUT, unreliable)


def _digests(x: np.ndarray, y: np.ndarray) -> list[int]:
    return [hash(row.tobytes() + target.tobytes()) for row, target in zip(x, y.astype(float), strict=True)]


def _summarise(run: "NetworkRun", scores: RowScores, basis: str, unreliable: int = 0) -> Score:
    target, rows = run.encoding.target, len(scores.log_density)
    if isinstance(target, Classes):
        own: dict[str, Any] = {"accuracy": float(1 - scores.error.mean())}
    else:
        squares, covered = (
            np.mean((scores.error * target.scale) ** 2, axis=0),
            scores.covered(0.9).mean(axis=0),
        )
        own = {"rmse": float(np.sqrt(np.mean(squares))), "coverage": float(np.mean(covered))}
        if target.outputs:
            own["by_target"] = {
                name: {"rmse": float(np.sqrt(square)), "coverage": float(share)}
                for name, square, share in zip(target.outputs, squares, covered, strict=True)
            }
    return Score(
        rows=rows,
        log_likelihood=float(scores.log_density.mean() - target.log_unit),
        log_likelihood_se=float(scores.log_density.std() / np.sqrt(rows - 1)) if rows > 1 else np.nan,
        basis=basis,
        unreliable_rows=unreliable,
        pit=scores.pit.ravel(),
        **own,
    )
