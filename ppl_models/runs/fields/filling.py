"""Predictions as a field with the coordinates of the one that was given."""

import logging
import math
import tempfile
from typing import Any

import numpy as np
import xarray as xr

from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.template import Template
from ppl_models.runs.fields.answers import Answers
from ppl_models.runs.prediction import prefixes

_MOST_IN_MEMORY = 2**24  # numbers in each variable

_TITLES = {
    "mean": "predictive mean of {}",
    "sd": "predictive standard deviation of {}",
    "sd_function": "standard deviation of {} that the latent explains",
    "sd_noise": "standard deviation of {} that is noise",
    "lower": "lower end of the central {level:g}% interval of {}",
    "upper": "upper end of the central {level:g}% interval of {}",
    "p_dry": "probability that {} is zero",
    "draws": "joint draws of {}",
}

logger = logging.getLogger(__name__)


def filled(answers: Answers, template: Template, level: float, draws: int, smooth: bool) -> xr.Dataset:
    scene, box = answers.scene, answers.box
    names = [name for name in answers.names if answers.trained.plan.latent or not name.startswith("sd_")]
    shape, here = (len(scene.encoding.targets), len(scene.keys), *scene.box.shape), scene.box.within(box)
    results, drawn = {name: _blank(shape) for name in names}, _blank((shape[0], draws, *shape[1:]))
    left_out = 0
    for rows, keys, frames in answers.batches():
        frames.wanted[here] = (scene.domain(frames, box) | answers.config.score.everywhere)[here]
        left_out += int(np.sum(~frames.wanted[here]))
        scene.settle_wanted(frames, everywhere=answers.config.score.everywhere)
        summaries = answers.summaries(keys, frames, level)
        for name in names:
            results[name][:, rows] = np.moveaxis(summaries[name][here], -1, 0)
        for index, own in enumerate(answers.draws(keys, frames, draws, smooth)):
            drawn[:, index, rows] = np.moveaxis(own[here], -1, 0)
    if left_out:
        logger.info(
            "%.2g%% of the cells never had a value in training or have no input, as at sea, and are left "
            "empty. To fill them, set score.everywhere=true.",
            min(100 * left_out / math.prod(shape), 99),
        )

    variables = {}
    for index, target in enumerate(scene.encoding.targets):
        prefix = prefixes(scene.encoding.names)[index]
        for name, values in (results | ({"draws": drawn} if draws else {})).items():
            outer = ["draw"] if name == "draws" else []
            variables[prefix + name] = template.variable(values[index], _about(name, target, level), *outer)
    clashes = {name: f"{name}_input" for name in (*variables, "draw") if name in template.coords.coords}
    about = {"Conventions": "CF-1.8", "source": f"ppl-models, {answers.trained.plan.describe()}"}
    return template.coords.rename(clashes).assign(variables).assign_attrs(about)


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    """A large result lies in a temporary file, which lasts as long as the array does."""
    if math.prod(shape) <= _MOST_IN_MEMORY:
        return np.empty(shape, "float32")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, "float32", "w+", shape=shape)


def _about(name: str, target: Variable, level: float) -> dict[str, Any]:
    about = {"long_name": _TITLES[name].format(target.about.get("long_name", target.name), level=100 * level)}
    if units := "1" if name == "p_dry" else target.units:
        about["units"] = units
    standard = target.about.get("standard_name", "unknown")
    if standard != "unknown" and name in ("mean", "draws", "sd"):
        about["standard_name"] = standard + (" standard_error" if name == "sd" else "")
    return about
