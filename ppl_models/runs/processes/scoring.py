"""A process's scores: each value alone, and each task's values together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ppl_models.data.columns.targets import Numbers
from ppl_models.diagnostics.scores import RowScores
from ppl_models.diagnostics.weights import evidence
from ppl_models.errors import InputError
from ppl_models.inference.processes.estimators import Estimate, estimate
from ppl_models.inference.processes.prediction import joint_log_density
from ppl_models.runs.processes.answers import Answers
from ppl_models.runs.processes.config import ProcessConfig
from ppl_models.runs.score import Score

_PARTICLES = {"ml": 512, "importance": 512, "annealed": 16}


@dataclass(frozen=True, kw_only=True)
class ProcessScore(Score):
    """Both standard errors are over tasks, since the rows of one series are not independent.

    Attributes:
        tasks: The series, or the windows on them.
        joint_log_likelihood: Of a task's targets together, for each of its rows, averaged over the tasks.
        estimator: `ml`, `importance` or `annealed` for a latent process; `exact` or `autoregressive` without.
        lower_bound: Whether the joint figure is an estimate that is too low on average.
        estimator_se: Its Monte Carlo error, which is itself too low where `effective_draws` are few.
        effective_draws: The median over tasks of the weights' effective sample size, out of `particles`.
    """

    tasks: int
    joint_log_likelihood: float
    joint_log_likelihood_se: float
    estimator: str
    lower_bound: bool = False
    estimator_se: float | None = None
    effective_draws: float | None = None
    particles: int | None = None


def score_answers(answers: Answers, target: Numbers, config: ProcessConfig, basis: str) -> ProcessScore:
    if answers.method and config.score.estimator not in (None, "ml"):
        raise InputError(
            f"With {answers.method.label}, the joint likelihood is the mean over its own draws. Leave out "
            "score.estimator, or the inference."
        )
    wanted, scale = [task.target for task in answers.tasks], np.atleast_1d(target.scale)
    blocks, sampled = {}, {}
    for index, mixture in answers.marginals():
        y = wanted[index].y[wanted[index].live]
        blocks[index] = RowScores.of(mixture, y)
        if answers.method:
            weights = mixture.log_weight[:, 0] + np.log(len(mixture.location))
            sampled[index] = weights + mixture.component_log_density(y).sum(axis=1)
    scores = RowScores.joined([blocks[index] for index in range(len(wanted))])
    rows = np.array([len(own.x) for own in wanted])
    log_units = np.array([own.live.sum(axis=0) @ np.log(scale) for own in wanted])
    marginal = np.array([blocks[index].log_density.sum() for index in range(len(wanted))]) - log_units
    joint, about = _joint(answers, config, [sampled[index] for index in sorted(sampled)], rows)

    column = np.concatenate([np.nonzero(own.live)[1] for own in wanted])
    squares, covered = (scores.error * scale[column]) ** 2, scores.covered(0.9)
    by_target = {
        name: {"rmse": float(np.sqrt(squares[here].mean())), "coverage": float(covered[here].mean())}
        for index, name in enumerate(target.outputs)
        if (here := column == index).any()
    }
    mean = marginal.sum() / rows.sum()
    return ProcessScore(
        rows=int(rows.sum()),
        log_likelihood=float(mean),
        log_likelihood_se=standard_error((marginal - mean * rows) / rows.mean()),
        basis=basis,
        unreliable_rows=0,
        pit=scores.pit,
        rmse=float(np.sqrt(squares.mean())),
        coverage=float(covered.mean()),
        by_target=by_target or None,
        tasks=len(rows),
        joint_log_likelihood=float(np.mean((joint - log_units) / rows)),
        joint_log_likelihood_se=standard_error((joint - log_units) / rows),
        **about,
    )


def _joint(
    answers: Answers, config: ProcessConfig, sampled: list[np.ndarray], rows: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    trained, settings = answers.trained, config.score
    tasks, seeds, owners = answers.every_version()

    def by_pair(values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.flatnonzero(np.diff(owners)) + 1)

    def averaged(log_densities: np.ndarray) -> np.ndarray:
        return np.array([logsumexp(own, b=1 / len(own)) for own in by_pair(log_densities)])

    if not trained.plan.latent:
        chained = settings.autoregressive and not trained.plan.rank
        joint = averaged(joint_log_density(trained, tasks, seeds, chained))
        return joint, {"estimator": "autoregressive" if chained else "exact"}
    if sampled:
        name, particles = "ml", min(map(len, sampled))
        result = Estimate(*np.transpose([evidence(weights) for weights in sampled]))
    else:
        name = settings.estimator or ("importance" if config.train.objective == "npvi" else "ml")
        particles = settings.particles or _PARTICLES[name]
        first, *others = estimate(trained, tasks, seeds, name, particles, settings.temperatures)
        result = Estimate(
            averaged(first), *(np.array([own.mean() for own in by_pair(values)]) for values in others)
        )
    return result.log_likelihood, {
        "estimator": name,
        "lower_bound": True,
        "estimator_se": float(np.linalg.norm(result.standard_error / rows) / len(rows)),
        "effective_draws": float(np.median(result.effective_draws)),
        "particles": particles,
    }


def standard_error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values) - 1)) if len(values) > 1 else np.nan
