"""Whether a process's training can be trusted, judged on tasks that it was not trained on."""

from typing import Any

import jax
import numpy as np
from scipy.stats import norm

from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.task import Task
from ppl_models.diagnostics.scores import RowScores
from ppl_models.inference.processes.batching import Trained
from ppl_models.inference.processes.prediction import marginals
from ppl_models.nn.bodies import ConvolutionalBody
from ppl_models.runs.check import Check
from ppl_models.training.loop import FEWEST_STEPS, Progress

_COVERAGE = (0.8, 0.97)  # of the 90% interval
_COLLAPSED = 0.01  # the latent's share of the predictive variance
_LEAST_GAIN = 0.02  # nats for each value
_STILL_GAINING = 0.15  # in the last quarter of training


def check_training(
    trained: Trained, encoding: SeriesEncoding, progress: Progress, cap: int, tasks: list[Task], held_out: str
) -> Check:
    facts, notes = _measure(trained, encoding, tasks), []
    if grid := _grid(trained, encoding):
        sizes = zip(encoding.coordinates, grid["grid_spacing"], grid["receptive_field"], strict=True)
        notes = [
            f"Along {axis.name} the grid has a cell every {spacing:.3g}, and the network sees {field:.3g}"
            + (" (days)." if axis.is_date else ".")
            for axis, spacing, field in sizes
        ]
    if encoding.window is not None:
        facts["window"] = [
            size * axis.unit for size, axis in zip(encoding.window, encoding.coordinates, strict=True)
        ]
        notes.append(
            f"Series are cut into windows of {' × '.join(f'{size:.3g}' for size in facts['window'])}, and no "
            "context is seen from beyond one."
            + (" To widen them, set model.receptive_field." if grid else "")
        )
    remedy = "Try train.objective=ml with train.low_noise_share=0.1, or convgnp."
    return judge({"held_out": held_out} | facts | grid, progress, cap, notes, remedy)


def judge(facts: dict[str, Any], progress: Progress, cap: int, notes: list[str], if_collapsed: str) -> Check:
    """From the course of training, and from what was measured on the tasks that `facts` names."""
    steps, history, held_out = int(progress.state.step), progress.history, facts["held_out"]
    facts |= {"steps": steps, "best_step": int(history[progress.best_row, 0]), "stopped_early": steps < cap}
    facts["parameters"] = sum(np.size(leaf) for leaf in jax.tree.leaves(progress.best))
    gain, coverage = (
        facts["held_out_log_likelihood"] - facts["constant_log_likelihood"],
        facts["held_out_coverage"],
    )
    late_gain = history[progress.best_row, 2] - np.interp(0.75 * steps, history[:, 0], history[:, 2])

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
    if not _COVERAGE[0] <= coverage <= _COVERAGE[1]:
        problems.append(f"Its 90% intervals cover {coverage:.0%} of the values in {held_out}.")
    if "latent_share" in facts:
        facts["latent_collapsed"] = facts["latent_share"] < _COLLAPSED
    if facts.get("latent_collapsed"):
        problems.append(
            f"The latent has collapsed: it explains {facts['latent_share']:.1%} of the predictive variance, "
            f"so draws are noise around their mean and sd_function is too small. {if_collapsed}"
        )
    if not abs(gain) > _LEAST_GAIN:
        notes = ["It predicts no better than one distribution for all values would.", *notes]
    return Check(not problems, tuple(problems), tuple(notes), advice if problems else None, facts)


@np.errstate(all="ignore")  # A failed fit gives NaNs, and is reported as such.
def _measure(trained: Trained, encoding: SeriesEncoding, tasks: list[Task]) -> dict[str, Any]:
    """Means over the targets' values, in the user's units."""
    blocks, shares = [], []
    for index, mixture in marginals(trained, tasks, range(len(tasks))):
        target = tasks[index].target
        blocks.append(RowScores.of(mixture, target.y[target.live]))
        shares.append((mixture.sd_function / mixture.sd) ** 2)
    scores = RowScores.joined(blocks)
    y, live = (np.vstack(parts) for parts in zip(*((own.y, own.live) for _, own in tasks), strict=True))
    values = np.ma.masked_array(y, ~live)
    constant = norm.logpdf(y, values.mean(axis=0).data, np.maximum(values.std(axis=0).data, 1e-3))[live]
    log_unit = np.mean(np.log(encoding.target.scale * np.ones(live.shape))[live])
    facts: dict[str, Any] = {
        "held_out_log_likelihood": float(scores.log_density.mean() - log_unit),
        "constant_log_likelihood": float(constant.mean() - log_unit),
        "held_out_coverage": float(scores.covered(0.9).mean()),
    }
    if trained.plan.latent:
        facts["latent_share"] = float(np.concatenate(shares).mean())
    return facts


def _grid(trained: Trained, encoding: SeriesEncoding) -> dict[str, list[float]]:
    if not isinstance(body := trained.network.body, ConvolutionalBody):
        return {}
    spacing = np.divide([axis.unit for axis in encoding.coordinates], trained.plan.density)
    cells = np.minimum(
        2 * body.encoder.reach + 1, np.multiply(encoding.window or np.inf, trained.plan.density)
    )
    return {"grid_spacing": spacing.tolist(), "receptive_field": (spacing * cells).tolist()}
