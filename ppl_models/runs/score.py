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
from ppl_models.diagnostics.scores import RowScores, area_under_curve, brier_score, ranked_probability_score
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.predictors.predictor import Joint, Marginals, Predictor
from ppl_models.results import Result
from ppl_models.runs.predict import unwarped

_CRPS_DRAWS = 32  # for each value. The estimate is unbiased, and its noise averages out over the rows.
_MOST_PITS = 10_000  # from each batch of a process, which is ample for a calibration plot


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
        brier: For classes, the squared error of their probabilities, summed over them; for two, that of one.
        auc: For classes, the area under the ROC curve; for several, the mean of each one's against the rest.
        observed, predicted, pit: Each scored value; its predictive mean, or its classes' probabilities; and
            its predictive CDF. For a neural process they are a sample.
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
    observed: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    predicted: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    pit: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)
    rmse: float | None = None
    crps: float | None = None
    coverage: float | None = None
    accuracy: float | None = None
    brier: float | None = None
    auc: float | None = None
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
    observed: np.ndarray
    predicted: np.ndarray
    pit: np.ndarray
    labels: Sequence[Any]
    joint: Joint | None = None


def totals(preprocessor: Preprocessor, batch: Batch, marginals: Marginals, seed: int) -> Totals:
    """Add up each score of the batch's values, as their `marginals` come."""
    values, rng = target_values(batch.tasks), np.random.default_rng(seed)
    scale = np.broadcast_to(preprocessor.target.scale, len(preprocessor.target.names))
    centre = np.broadcast_to(preprocessor.target.rescaled(np.zeros(())), scale.shape)
    rows, ends, stride = np.ones(len(values), int), np.arange(len(values) + 1), 1
    if preprocessor.has_context:
        rows = np.array([task.target.live.any(axis=-1).sum() for task in batch.tasks])
        ends, stride = starts(batch.tasks), rows.sum() // _MOST_PITS + 1
    sums, kept = defaultdict[str, np.ndarray](lambda: np.zeros((len(rows), len(scale)))), []
    for positions, mixture in marginals:
        scores = RowScores.of(mixture, y := values[positions])
        warp = preprocessor.target.warp_at(positions, y.shape)
        width = y.size // len(y)  # A table's row holds all its targets, and a position otherwise holds one.
        columns = (positions[:, None] * width + np.arange(width)) % len(scale)
        units = scale[columns].reshape(y.shape)
        terms = {"values": np.ones(y.shape), "log_density": np.repeat(scores.log_density / width, width)}
        if isinstance(mixture, NumericMixture):
            drawn, slope = _draws(mixture, rng), np.ones(())
            is_density, mean = mixture.is_density(y), unwarped(mixture, warp).mean
            if warp:
                drawn, y = warp.within_bounds(drawn), warp.inverse(y)
                slope = warp.slope(y)
            terms["log_unit"], terms["coverage"] = np.log(units / slope) * is_density, scores.covered(0.9)
            terms["square"] = ((y - mean) * units) ** 2
            terms["crps"] = ranked_probability_score(drawn, y) * units
            pair = (
                y * units + centre[columns].reshape(y.shape),
                mean * units + centre[columns].reshape(y.shape),
            )
        else:
            terms["log_unit"], terms["accuracy"] = 0 * units, 1 - scores.error
            pair = y, mixture.mean
            terms["brier"] = brier_score(*pair)
        groups = np.searchsorted(ends, positions, side="right")[:, None] - 1
        for name, term in terms.items():
            np.add.at(sums[name], (groups, columns), term.reshape(columns.shape).astype(float))
        kept.append([array[::stride] for array in (positions, *pair, *scores)])
    if not kept:
        return Totals({}, rows, np.zeros(0), np.zeros(0), np.zeros(0), batch.labels)
    positions, *arrays = map(np.concatenate, zip(*kept, strict=True))
    observed, predicted, *in_order = (array[np.argsort(positions)] for array in arrays)
    return Totals(sums, rows, observed, predicted, RowScores(*in_order).pit.ravel(), batch.labels)


def joint(predictor: Predictor, preprocessor: Preprocessor, tasks: Sequence[Task]) -> Joint | None:
    """The predictor's, averaged over the versions of a task that has an unknown input."""
    if not preprocessor.has_context:
        return None
    groups = list(preprocessor.impute(tasks, preprocessor.imputations))
    found = predictor.joint([task for group in groups for version in group.versions for task in version])
    if found is None:
        return None
    owners = np.concatenate([np.tile(group.tasks, len(group.versions)) for group in groups])
    members = np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
    return found._replace(
        log_density=np.array([logsumexp(found.log_density[some], b=1 / len(some)) for some in members]),
        standard_error=np.array([found.standard_error[some].mean() for some in members]),
        effective_draws=np.array([found.effective_draws[some].mean() for some in members]),
    )


def combine(parts: Sequence[Totals], preprocessor: Preprocessor, basis: str) -> Score:
    """The score of all the batches, without the tasks that had nothing to score."""
    parts = [part for part in parts if part.rows.any()]
    rows = np.concatenate([part.rows for part in parts])
    rows, scored = rows[rows > 0], rows > 0
    sums = {name: np.concatenate([part.sums[name] for part in parts])[scored] for name in parts[0].sums}
    log_units = sums["log_unit"].sum(axis=1)
    marginal = sums["log_density"].sum(axis=1) - log_units
    figures: dict[str, Any] = {name: float(value) for name, value in _means(sums, None).items()}
    if len(names := preprocessor.target.names) > 1:
        figures["by_target"] = pd.DataFrame(_means(sums, 0), names)[sums["values"].any(axis=0)].to_dict(
            "index"
        )
    if preprocessor.has_context:
        together, about = _joint_figures([part.joint for part in parts if part.joint], scored, rows)
        together = (marginal if together is None else together - log_units) / rows
        by_frame = pd.DataFrame([labels for part in parts for labels in part.labels])[scored]
        by_frame = by_frame.assign(rows=rows, log_likelihood=marginal / rows, joint_log_likelihood=together)
        figures |= about | {"tasks": len(rows), "joint_log_likelihood": float(together.mean())}
        figures["joint_log_likelihood_se"] = _standard_error(together)
        figures["by_frame"] = by_frame.assign(**_means(sums, 1)).reset_index(drop=True)
    for name in ("observed", "predicted", "pit"):
        figures[name] = np.concatenate([getattr(part, name) for part in parts])
    if "accuracy" in figures:
        figures["auc"] = area_under_curve(figures["observed"], figures["predicted"])
    mean = marginal.sum() / rows.sum()
    return Score(
        rows=int(rows.sum()),
        log_likelihood=float(mean),
        log_likelihood_se=_standard_error((marginal - mean * rows) / rows.mean()),
        basis=basis,
        **figures,
    )


def _means(sums: dict[str, np.ndarray], axis: int | None) -> dict[str, np.ndarray]:
    """For each value: over everything, by target (axis 0) or by group (axis 1)."""

    def mean(name: str) -> np.ndarray:
        return sums[name].sum(axis=axis) / np.maximum(sums["values"].sum(axis=axis), 1)

    if "accuracy" in sums:
        return {"accuracy": mean("accuracy"), "brier": mean("brier")}
    return {"rmse": np.sqrt(mean("square")), "crps": mean("crps"), "coverage": mean("coverage")}


def _joint_figures(
    joints: list[Joint], scored: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray | None, dict[str, Any]]:
    """Each task's joint log density, unless it is that of the marginals, and how it was estimated."""
    if not joints:
        return None, {"estimator": "exact"}
    about: dict[str, Any] = {"estimator": joints[0].estimator}
    if particles := joints[0].particles:
        errors = np.concatenate([joint.standard_error for joint in joints])[scored]
        effective = np.concatenate([joint.effective_draws for joint in joints])[scored]
        about |= {"estimator_se": float(np.linalg.norm(errors / rows) / len(rows)), "lower_bound": True}
        about |= {"effective_draws": float(np.median(effective)), "particles": particles}
    return np.concatenate([joint.log_density for joint in joints])[scored], about


def _draws(mixture: NumericMixture, rng: np.random.Generator) -> np.ndarray:
    """From components that are drawn by their weights, at evenly spaced levels."""
    count = len(mixture.location)
    cumulative = np.cumsum(np.exp(mixture.log_weight.reshape(mixture.log_weight.shape[:2])), axis=0)
    levels = (rng.integers(count, size=_CRPS_DRAWS) + 0.5) / count
    components = np.sum(cumulative < levels[:, None, None], axis=1).clip(max=count - 1)
    return mixture.sample(rng, components)


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values) - 1)) if len(values) > 1 else np.nan
