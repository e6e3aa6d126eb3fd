"""Whether training can be trusted, judged by its course and on tasks that it did not see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl_models.data.task import Task, target_values
from ppl_models.data.training_tasks import TrainingTasks
from ppl_models.diagnostics.check import Check
from ppl_models.diagnostics.scores import RowScores, coverage
from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.distributions.registry import process_likelihoods
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.predictors.settings import ScoreSettings
from ppl_models.training.loop import FEWEST_STEPS, Progress

_COVERAGE = (0.8, 0.97)  # of the 90% interval, which leaves room for chance in a few held-out series
_STATION_SLACK = 0.15  # the sd of one station's coverage, since its error is much the same every day
_COLLAPSED = 0.01  # of the predictive variance. A latent that explains less gives draws that all look alike.
_LEAST_GAIN = 0.02  # nats for each value, which is about the noise of the held-out score
_STILL_GAINING = 0.15  # nats in the last quarter of training, far more than the falling learning rate gives
_NEAR_FLOOR = 1.2  # times the noise floor, which a softplus only comes near
_MOSTLY_FLOORED = 0.25  # of the values. A few at the floor are those beside a context point.


def check_training(predictor: Amortised, tasks: TrainingTasks, progress: Progress, cap: int) -> Check:
    """`cap` is the number of steps that training was allowed."""
    steps, history, held_out = int(progress.state.step), progress.history, tasks.held_out
    best = progress.best_row(predictor.architecture)
    figures, notes = tasks.preprocessor.describe(predictor.traits)
    scores, floored = _held_out_scores(predictor.using(ScoreSettings()), tasks)
    info: dict[str, Any] = {"held_out": held_out, **scores, **figures, "steps": steps}
    info |= {"best_step": int(history[best, 0]), "stopped_early": steps < cap}
    info["parameters"] = sum(np.size(leaf) for leaf in jax.tree.leaves(progress.best))
    gain = info["held_out_log_likelihood"] - info["constant_log_likelihood"]
    covered = info["held_out_coverage"]
    late_gain = history[best, 2] - np.interp(0.75 * steps, history[:, 0], np.fmax.accumulate(history[:, 2]))
    problems, advice = [], f"Train for longer with --set train.steps={3 * max(cap, 1000)}."
    if not progress.state.is_finite:
        problems.append(
            f"The loss was not finite at step {steps + 1:,}, so training stopped. The best parameters from "
            "before then are kept."
        )
        advice = "Lower train.learning_rate, keep data.standardize on, and look for extreme values."
    elif steps == cap and (cap < FEWEST_STEPS or late_gain > _STILL_GAINING):
        problems.append(f"Training reached its cap of {cap:,} steps before it had levelled off.")
    elif steps < cap:
        advice = "More steps would not help. More data would, or a smaller model.width."
    if not gain > -_LEAST_GAIN:
        problems.append(f"On {held_out} it predicts worse than one distribution for all values would.")
    slack = _STATION_SLACK / tasks.stations.held_out**0.5 if tasks.stations else 0
    if not _COVERAGE[0] - slack <= covered <= _COVERAGE[1] + slack / 2:
        problems.append(f"Its 90% intervals cover {covered:.0%} of the values in {held_out}.")
    if "latent_share" in info:
        info["latent_collapsed"] = info["latent_share"] < _COLLAPSED
    if info.get("latent_collapsed"):
        problems.append(
            f"The latent has collapsed: it explains {info['latent_share']:.1%} of the predictive variance, "
            "so draws are noise around their mean and sd_function is too small. "
            f"{predictor.architecture.if_collapsed}"
        )
    if floored > _MOSTLY_FLOORED:
        notes.insert(
            0,
            f"At {floored:.0%} of the values the noise is at model.noise_floor. If that is above the real "
            "noise, their intervals are too wide, and autoregressive draws too rough.",
        )
    if not abs(gain) > _LEAST_GAIN:
        notes.insert(0, "It predicts no better than one distribution for all values would.")
    return Check(not problems, tuple(problems), tuple(notes), advice if problems else None, info)


@np.errstate(all="ignore")  # A failed fit gives NaNs, and is reported as such.
def _held_out_scores(predictor: Amortised, tasks: TrainingTasks) -> tuple[dict[str, float], float]:
    """Means over the targets' values in the user's units, and the share whose noise is at its floor."""
    likelihood, head = process_likelihoods()[predictor.network.likelihood], predictor.network.head
    values, scale = target_values(tasks.test), np.atleast_1d(tasks.preprocessor.target.scale)
    constants = [
        likelihood.match_moments(column, replace(head, offset=head.offset[index : index + 1]))
        for index, column in enumerate(_measured_columns(tasks.test))
    ]
    blocks, others = [], []
    for positions, mixture in predictor.marginals(tasks.test):
        y, columns = values[positions], positions % len(scale)
        parameters = {name: np.array([[one[name] for one in constants]])[:, columns] for name in constants[0]}
        log_unit, floored = np.zeros(len(y)), np.zeros(len(y), bool)
        if isinstance(mixture, NumericMixture):
            warp = tasks.preprocessor.target.warp_at(positions, y.shape)
            log_unit = np.log(
                scale[columns] / (warp.slope(warp.inverse(y)) if warp else 1)
            ) * mixture.is_density(y)
            noise = mixture.sd_noise if predictor.traits.splits_sd else mixture.sd
            floored = ("scale" in parameters) & (noise < _NEAR_FLOOR * head.floor)
            share = (mixture.sd_function / mixture.sd) ** 2
        else:
            share = np.sum(mixture.sd_function**2, axis=1) / np.sum(
                mixture.mean * (1 - mixture.mean) + 1e-12, axis=1
            )
        blocks.append(RowScores.of(mixture, y))
        others.append([log_unit, likelihood.mixture(np.zeros(1), parameters).log_density(y), share, floored])
    scores = RowScores.joined(blocks)
    log_unit, constant, share, floored = np.hstack(others).mean(axis=1).tolist()
    means = {
        "held_out_log_likelihood": float(scores.log_density.mean() - log_unit),
        "constant_log_likelihood": constant - log_unit,
        "held_out_coverage": coverage(scores.pit, 0.9),
    }
    return means | ({"latent_share": share} if predictor.architecture.latent else {}), floored


def _measured_columns(tasks: Sequence[Task]) -> list[np.ndarray]:
    columns = tasks[0].target.y.shape[-1]
    y = target_values(tasks).reshape(-1, columns)
    measured = np.concatenate([task.target.measured.reshape(-1, columns) for task in tasks])
    return [y[measured[:, column], column].astype(float) for column in range(columns)]
