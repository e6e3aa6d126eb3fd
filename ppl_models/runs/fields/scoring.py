"""Scores on a grid: each cell alone, and each frame's cells together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import warn
from ppl_models.data.grids.dimensions import TIME, Key
from ppl_models.data.grids.encoding import RAIN, FieldEncoding
from ppl_models.data.grids.frames import Frames
from ppl_models.diagnostics.scores import RowScores, ranked_probability_score
from ppl_models.distributions.cells import mixture_of, sampled
from ppl_models.errors import InputError
from ppl_models.inference.fields.estimators import estimate
from ppl_models.inference.fields.prediction import chained_log_density, parameters
from ppl_models.inference.fields.tiling import Canvas
from ppl_models.runs.fields.answers import Answers
from ppl_models.runs.processes.scoring import ProcessScore, standard_error
from ppl_models.runs.score import TEST, TRAINING, UNKNOWN

_PARTICLES = {"ml": 128, "importance": 128, "annealed": 4}
_CRPS_DRAWS = 32
_MOST_PITS = 10_000  # in each batch


@dataclass(frozen=True, kw_only=True)
class FieldScore(ProcessScore):
    """A row is a cell, and a task is a frame.

    Attributes:
        crps: The mean continuous ranked probability score of a value, in its units. Lower is better, and
            unlike a density it can be compared between likelihoods.
        by_frame: The `rows`, both log-likelihoods, `rmse`, `crps` and `coverage` of each frame.
    """

    crps: float
    by_frame: pd.DataFrame = field(repr=False, compare=False)


def log_units(encoding: FieldEncoding, y: np.ndarray, target: np.ndarray) -> np.ndarray:
    """What a log density loses in the user's units. The probability of a dry day has none."""
    return np.log(encoding.scales)[target] * (y > 0 if encoding.likelihood == RAIN else 1)


def score_frames(answers: Answers, training_times: np.ndarray) -> FieldScore:
    scene, parts, pits = answers.scene, [], []
    if not any(scene.context):
        warn("There is no context, so a random half of each frame is that, and the other half is scored.")
    for _, keys, frames in answers.batches() if scene.keys else ():
        canvas = answers.canvas(keys, _with_truth(answers, keys, frames))
        scene.settle_wanted(canvas.frames, everywhere=answers.config.score.everywhere)
        sums, pit = _marginal_sums(answers, canvas)
        rows = {"rows": canvas.frames.wanted.any(axis=-1).sum(axis=(1, 2))}
        parts.append(sums | rows | _joint(answers, canvas, sums))
        pits.append(pit)
    if not sum(part["rows"].sum() for part in parts):
        raise InputError(
            "There is nothing to score: every target is NaN, or is in the context. Give the true values of "
            "cells that the context lacks."
        )
    scored = np.concatenate([part["rows"] for part in parts]) > 0
    own = {name: np.concatenate([part[name] for part in parts])[scored] for name in parts[0]}
    labels = pd.DataFrame([dict(key) for key, is_scored in zip(scene.keys, scored, strict=True) if is_scored])
    is_fitted = (
        TIME in labels
        and (scene.box & scene.encoding.home).size
        and labels[TIME].isin(training_times).mean() > 0.5
    )
    basis = TRAINING if is_fitted else TEST if TIME in labels and len(training_times) else UNKNOWN
    return _summary(answers, own, labels, np.concatenate(pits), basis)


def _with_truth(answers: Answers, keys: Sequence[Key], frames: Frames) -> Frames:
    scene = answers.scene
    truth = scene.true_values(keys, answers.box, frames.side)
    known, seen = ~np.isnan(truth), frames.seen
    if not any(scene.context):
        rngs = map(np.random.default_rng, answers.canvas(keys, frames).seeds)
        seen = known & np.stack([rng.random((*truth.shape[1:3], 1)) < 0.5 for rng in rngs])
    wanted = known & (~seen | answers.config.score.seen_cells)
    return frames._replace(y=np.where(frames.seen, frames.y, truth), seen=seen, wanted=wanted)


def _marginal_sums(answers: Answers, canvas: Canvas) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Frames × targets."""
    encoding, frames, rng = answers.scene.encoding, canvas.frames, np.random.default_rng(answers.seed)
    names = ("values", "log_density", "seen_log_density", "log_unit", "square", "crps", "covered")
    sums, pits = {name: np.zeros((len(frames.y), frames.y.shape[3])) for name in names}, [np.zeros(0)]
    for index, own in parameters(answers.trained, canvas, answers.config.score.components):
        y, scale = frames.y[index], encoding.scales[index[3]]
        scores = RowScores.of(mixture_of(encoding.likelihood, own), y)
        draws = sampled(encoding.likelihood, own[rng.integers(len(own), size=_CRPS_DRAWS)], rng)
        each = (
            *(
                1,
                scores.log_density,
                scores.log_density * frames.seen[index],
                log_units(encoding, y, index[3]),
            ),
            *((scores.error * scale) ** 2, ranked_probability_score(draws, y) * scale, scores.covered(0.9)),
        )
        for name, values in zip(names, each, strict=True):
            np.add.at(sums[name], (index[0], index[3]), np.asarray(values, float))
        pits.append(scores.pit)
    pit = np.concatenate(pits)
    return sums, pit[:: len(pit) // _MOST_PITS + 1]


def _estimator(answers: Answers) -> str:
    plan, config = answers.trained.plan, answers.config
    if plan.latent:
        return config.score.estimator or ("importance" if plan.has_guide else "ml")
    return "autoregressive" if config.blocks > 1 else "exact"


def _joint(answers: Answers, canvas: Canvas, sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    name, settings = _estimator(answers), answers.config.score
    if name == "exact":
        return {"joint": sums["log_density"].sum(axis=1)}
    if name == "autoregressive":
        chained = chained_log_density(answers.trained, canvas, answers.config.blocks)
        return {"joint": chained + sums["seen_log_density"].sum(axis=1)}
    result = estimate(
        answers.trained, canvas, name, settings.particles or _PARTICLES[name], settings.temperatures
    )
    return {
        "joint": result.log_likelihood,
        "error": result.standard_error,
        "effective": result.effective_draws,
    }


def _summary(
    answers: Answers, sums: dict[str, np.ndarray], labels: pd.DataFrame, pit: np.ndarray, basis: str
) -> FieldScore:
    rows, values, unit = sums["rows"], sums["values"], sums["log_unit"].sum(axis=1)
    marginal, joint = sums["log_density"].sum(axis=1) - unit, (sums["joint"] - unit) / rows

    def pooled(axis: int | None) -> dict[str, Any]:
        count = np.maximum(values.sum(axis=axis), 1)
        square, crps, covered = (sums[name].sum(axis=axis) / count for name in ("square", "crps", "covered"))
        return {"rmse": np.sqrt(square), "crps": crps, "coverage": covered}

    about: dict[str, Any] = {"estimator": (name := _estimator(answers))}
    if "error" in sums:
        about |= {"lower_bound": True, "particles": answers.config.score.particles or _PARTICLES[name]}
        about["estimator_se"] = float(np.linalg.norm(sums["error"] / rows) / len(rows))
        about["effective_draws"] = float(np.median(sums["effective"]))
    about |= {name: float(value) for name, value in pooled(None).items()}
    by_target = pd.DataFrame(pooled(0), answers.scene.encoding.names)[values.sum(axis=0) > 0]
    mean = marginal.sum() / rows.sum()
    return FieldScore(
        rows=int(rows.sum()),
        log_likelihood=float(mean),
        log_likelihood_se=standard_error((marginal - mean * rows) / rows.mean()),
        basis=basis,
        unreliable_rows=0,
        pit=pit,
        by_target=by_target.to_dict("index") if values.shape[1] > 1 else None,
        tasks=len(rows),
        joint_log_likelihood=float(joint.mean()),
        joint_log_likelihood_se=standard_error(joint),
        by_frame=labels.assign(
            rows=rows, log_likelihood=marginal / rows, joint_log_likelihood=joint, **pooled(1)
        ),
        **about,
    )
