"""Whether training on a grid can be trusted, judged on frames that it did not see."""

import numpy as np
from scipy.special import logit

from ppl_models.data.grids.encoding import RAIN, FieldEncoding
from ppl_models.data.grids.frames import Frames
from ppl_models.data.grids.lattice import Box
from ppl_models.diagnostics.scores import RowScores, coverage
from ppl_models.distributions.cells import mixture_of
from ppl_models.inference.fields.prediction import parameters
from ppl_models.inference.fields.tiling import Canvas, TrainedField
from ppl_models.runs.check import Check
from ppl_models.runs.fields.scoring import log_units
from ppl_models.runs.processes.check import judge
from ppl_models.training.loop import Progress

_COMPONENTS = 64
_NEAR_FLOOR = 1.2
_IF_COLLAPSED = "Train for longer with train.objective=npvi, or use convcnp, whose draws need no latent."


@np.errstate(all="ignore")  # A failed fit gives NaNs, and is reported as such.
def check_fields(
    trained: TrainedField,
    encoding: FieldEncoding,
    progress: Progress,
    cap: int,
    frames: Frames,
    held_out: str,
) -> Check:
    frames = frames._replace(wanted=frames.wanted & ~frames.seen)
    canvas, plan = Canvas(frames, Box.of(frames.y.shape[1:3]), np.arange(len(frames.y))), trained.plan
    constants = np.array([_constant(plan.likelihood, own) for own in np.moveaxis(frames.y, -1, 0)])
    blocks, others, floored = [], [], []
    for index, own in parameters(trained, canvas, _COMPONENTS):
        mixture, y = mixture_of(plan.likelihood, own), frames.y[index]
        blocks.append(RowScores.of(mixture, y))
        constant = mixture_of(plan.likelihood, constants[None, index[3]]).log_density(y)
        others.append([log_units(encoding, y, index[3]), constant, (mixture.sd_function / mixture.sd) ** 2])
        floored.append(mixture.sd_noise < _NEAR_FLOOR * plan.noise_floor)
    scores, (unit, constant, share) = RowScores.joined(blocks), np.hstack(others).mean(axis=1).tolist()
    facts = {
        "held_out": held_out,
        "held_out_log_likelihood": float(scores.log_density.mean() - unit),
        "constant_log_likelihood": constant - unit,
        "held_out_coverage": coverage(scores.pit, 0.9),
        "likelihood": plan.likelihood,
    }
    notes = []
    if plan.likelihood == RAIN:
        notes.append(f"The likelihood is {RAIN}: a chance of zero, and otherwise a positive amount.")
    elif (low := np.concatenate(floored).mean()) > 0.25:
        notes.append(
            f"At {low:.0%} of the cells the noise is at model.noise_floor. If that is above the real noise, "
            "their intervals are too wide, and autoregressive draws too rough."
        )
    if plan.has_usual:
        notes.append("On the training grid, each cell's mean in training is one of its inputs.")
    return judge(
        facts | ({"latent_share": share} if plan.latent else {}), progress, cap, notes, _IF_COLLAPSED
    )


def _constant(likelihood: str, values: np.ndarray) -> list[float]:
    """The parameters that match the moments of all the values."""
    y = values[~np.isnan(values)].astype(float)
    if likelihood != RAIN:
        return [y.mean(), max(y.std(), 1e-3)]
    wet = np.append(y[y > 0], [0.5, 1.5])
    return [logit(len(wet) / (len(y) + 4)), wet.mean(), wet.mean() ** 2 / wet.var()]
