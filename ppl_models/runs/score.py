"""Predictive scores: of each value alone, and of each task's values together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.query import Batch
from ppl_models.data.task import Task, starts, target_values
from ppl_models.diagnostics.scores import RowScores, ranked_probability_score
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.predictors.predictor import Joint, Marginals, Predictor
from ppl_models.results import Result

_CRPS_DRAWS = 32  # for each value. The estimate is unbiased, and its noise averages out over the rows.
_MOST_PITS = 10_000  # from each batch, which is ample for a calibration plot


@dataclass(frozen=True, kw_only=True)
class Score(Result):
    """Scores in the user's units. A figure that does not apply is None.

    A row is one of a table or a series, or a cell of a grid. A task is a series, a window on one, or a frame.
    Standard errors are over tasks where there are any, since the rows of one are not independent.

    Attributes:
        log_likelihood: The mean log predictive density of a row; `log_likelihood_se` is its standard error.
        basis: `test`, `leave-one-out`, `training`, which flatters the run, or `unknown` if it cannot tell.
        unreliable_rows: For leave-one-out, the rows whose Pareto k is above ArviZ's limit.
        crps: The mean continuous ranked probability score of a value, in its units. Lower is better, and
            unlike a density it can be compared between likelihoods.
        coverage: The share of values inside their central 90% interval.
        accuracy: For classes, which have no `rmse`, `crps` or `coverage`.
        by_target: With several targets, the `rmse`, `crps` and `coverage` of each; the figures above pool
            them.
        tasks: How many a neural process was scored on.
        joint_log_likelihood: Of a task's targets together, for each of its rows, averaged over the tasks.
        estimator: `ml`, `importance` or `annealed` for a latent process; `exact` or `autoregressive` without.
        lower_bound: Whether the joint figure is an estimate that is too low on average.
        estimator_se: Its Monte Carlo error, which is itself too low where `effective_draws` are few.
        effective_draws: The median over tasks of the weights' effective sample size, out of `particles`.
        by_frame: The `rows`, both log-likelihoods, `rmse`, `crps` and `coverage` of each task.
    """

    rows: int
    log_likelihood: float
    log_likelihood_se: float
    basis: str
    unreliable_rows: int = 0
    pit: np.ndarray = field(repr=False, compare=False)
    rmse: float | None = None
    crps: float | None = None
    coverage: float | None = None
    accuracy: float | None = None
    by_target: dict[str, dict[str, float]] | None = None
    tasks: int | None = None
    joint_log_likelihood: float | None = None
    joint_log_likelihood_se: float | None = None
    estimator: str | None = None
    lower_bound: bool = False
    estimator_se: float | None = None
    effective_draws: float | None = None
    particles: int | None = None
    by_frame: pd.DataFrame | None = field(default=None, repr=False, compare=False)


class Totals(NamedTuple):
    """A batch's `sums` as groups × targets. A group is a task that has a context, or else a single row."""

    sums: dict[str, np.ndarray]
    rows: np.ndarray
    pit: np.ndarray
    labels: Sequence[Any]
    joint: Joint | None = None


def totals(preprocessor: Preprocessor, batch: Batch, marginals: Marginals, seed: int) -> Totals:
    values, ends, rng = target_values(batch.tasks), starts(batch.tasks), np.random.default_rng(seed)
    scale, kept = np.broadcast_to(preprocessor.target.scale, len(preprocessor.target.names)), []
    if preprocessor.has_context:
        rows = np.array([task.target.live.any(axis=-1).sum() for task in batch.tasks])
    else:
        rows, ends = np.ones(len(values), int), np.arange(len(values) + 1)
    sums = defaultdict[str, np.ndarray](lambda: np.zeros((len(rows), len(scale))))
    for positions, mixture in marginals:
        scores = RowScores.of(mixture, y := values[positions])
        width = y.size // len(y)  # A table's row holds all its targets, and a position otherwise holds one.
        columns = (positions[:, None] * width + np.arange(width)) % len(scale)
        units = scale[columns].reshape(y.shape)
        terms = {"values": np.ones(y.shape), "log_density": np.repeat(scores.log_density / width, width)}
        if isinstance(mixture, NumericMixture):
            terms["log_unit"], terms["coverage"] = np.log(units) * mixture.is_density(y), scores.covered(0.9)
            terms["square"], terms["crps"] = (scores.error * units) ** 2, _crps(mixture, y, rng) * units
        else:
            terms["accuracy"] = 1 - scores.error
        groups = np.searchsorted(ends, positions, side="right")[:, None] - 1
        for name, term in terms.items():
            np.add.at(sums[name], (groups, columns), term.reshape(columns.shape).astype(float))
        kept.append([array[:: len(values) // _MOST_PITS + 1] for array in (positions, *scores)])
    if not kept:
        return Totals({}, rows, np.zeros(0), batch.labels)
    positions, *arrays = map(np.concatenate, zip(*kept, strict=True))
    return Totals(
        sums, rows, RowScores(*(array[np.argsort(positions)] for array in arrays)).pit.ravel(), batch.labels
    )


def joint(predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task]) -> Joint | None:
    """The predictor's, averaged over the versions of a task that has an unknown input."""
    if not preprocessor.has_context:
        return None
    groups = list(preprocessor.impute(tasks, preprocessor.imputations))
    owners = np.concatenate([np.tile(group.tasks, len(group.versions)) for group in groups])
    found = predictor.joint([task for group in groups for version in group.versions for task in version])
    if found is None:
        return None
    members = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    log_density = np.array([logsumexp(found.log_density[some], b=1 / len(some)) for some in members])
    errors, effective = (np.array([figures[some].mean() for some in members]) for figures in found[2:4])
    return Joint(found.estimator, log_density, errors, effective, found.particles)


def combine(parts: Sequence[Totals], preprocessor: Preprocessor, basis: str) -> Score:
    parts = [part for part in parts if part.rows.any()]
    scored = np.concatenate([part.rows for part in parts]) > 0

    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)[scored]

    sums = {name: joined([part.sums[name] for part in parts]) for name in parts[0].sums}
    rows, log_units = (
        joined([part.rows for part in parts]),
        sums.get("log_unit", 0 * sums["values"]).sum(axis=1),
    )
    marginal, names = sums["log_density"].sum(axis=1) - log_units, preprocessor.target.names

    def pooled(axis: int | None) -> dict[str, np.ndarray]:
        count = np.maximum(sums["values"].sum(axis=axis), 1)
        means = {
            name: sums[name].sum(axis=axis) / count
            for name in ("square", "crps", "coverage", "accuracy")
            if name in sums
        }
        return ({"rmse": np.sqrt(means.pop("square"))} if "square" in means else {}) | means

    figures: dict[str, Any] = {name: float(value) for name, value in pooled(None).items()}
    if len(names) > 1:
        figures["by_target"] = pd.DataFrame(pooled(0), names)[sums["values"].sum(axis=0) > 0].to_dict("index")
    if preprocessor.has_context:
        joints = [part.joint for part in parts if part.joint]
        together = (joined([one.log_density for one in joints]) - log_units if joints else marginal) / rows
        figures |= {"tasks": len(rows), "estimator": joints[0].estimator if joints else "exact"}
        figures |= {
            "joint_log_likelihood": float(together.mean()),
            "joint_log_likelihood_se": _standard_error(together),
        }
        if joints and joints[0].particles:
            errors, effective = (
                joined([one.standard_error for one in joints]),
                joined([one.effective_draws for one in joints]),
            )
            figures |= {"estimator_se": float(np.linalg.norm(errors / rows) / len(rows)), "lower_bound": True}
            figures |= {"effective_draws": float(np.median(effective)), "particles": joints[0].particles}
        labels = pd.DataFrame([labels for part in parts for labels in part.labels])[scored].reset_index(
            drop=True
        )
        figures["by_frame"] = labels.assign(
            rows=rows, log_likelihood=marginal / rows, joint_log_likelihood=together, **pooled(1)
        )
    mean = marginal.sum() / rows.sum()
    return Score(
        rows=int(rows.sum()),
        log_likelihood=float(mean),
        log_likelihood_se=_standard_error((marginal - mean * rows) / rows.mean()),
        basis=basis,
        pit=np.concatenate([part.pit for part in parts]),
        **figures,
    )


def _crps(mixture: NumericMixture, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From components that are drawn by their weights, at evenly spaced levels."""
    count = len(mixture.location)
    cumulative = np.cumsum(np.exp(mixture.log_weight.reshape(mixture.log_weight.shape[:2])), axis=0)
    levels = (rng.integers(count, size=_CRPS_DRAWS) + 0.5) / count
    components = np.sum(cumulative < levels[:, None, None], axis=1).clip(max=count - 1)
    return ranked_probability_score(mixture.sample(rng, components), y)


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values) - 1)) if len(values) > 1 else np.nan
