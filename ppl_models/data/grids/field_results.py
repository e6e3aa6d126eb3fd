"""Predicted maps, and the CF dataset that holds them."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.template import Template
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.query import SUMMARIES, Columns, PredictFn, prefixes

_MOST_IN_MEMORY = 2**24  # numbers in each variable, which take 64 MB
_TITLES = {
    "mean": "predictive mean of {}",
    "sd": "predictive standard deviation of {}",
    "sd_function": "standard deviation of {} that the latent explains",
    "sd_noise": "standard deviation of {} that is noise",
    "lower": "lower end of the central {level:g}% interval of {}",
    "upper": "upper end of the central {level:g}% interval of {}",
    "p_dry": "probability that {} is zero",
    "p_zero": "probability that {} is zero",
    "draws": "joint draws of {}",
}


def summary_names(model: ModelTraits) -> list[str]:
    """Those that a field has."""
    names = *SUMMARIES, *model.extra_summaries
    return [name for name in names if model.splits_sd or not name.startswith("sd_")]


@dataclass(frozen=True)
class FieldResults:
    """Each summary is targets × frames × rising rows × rising columns. The draws have a second axis too."""

    summaries: Columns
    drawn: np.ndarray
    targets: Sequence[Variable]
    level: float | None

    @classmethod
    def blank(
        cls, names: Sequence[str], predict: PredictFn, targets: Sequence[Variable], shape: Sequence[int]
    ) -> Self:
        summaries = {name: _blank((len(targets), *shape)) for name in names}
        return cls(summaries, _blank((len(targets), predict.draws, *shape)), targets, predict.level)

    @property
    def by_name(self) -> Columns:
        """With the draws one by one."""
        return self.summaries | {f"draw_{n}": self.drawn[:, n] for n in range(self.drawn.shape[1])}

    def as_dataset(self, template: Template, model: str) -> xr.Dataset:
        variables, starts = {}, prefixes([target.name for target in self.targets])
        for index, (target, prefix) in enumerate(zip(self.targets, starts, strict=True)):
            for name, values in (
                self.summaries | ({"draws": self.drawn} if self.drawn.shape[1] else {})
            ).items():
                about, outer = _about(name, target, self.level or np.nan), ["draw"] * (name == "draws")
                variables[prefix + name] = template.variable(values[index], about, *outer)
        clashes = {name: f"{name}_input" for name in (*variables, "draw") if name in template.coords.coords}
        about = {"Conventions": "CF-1.8", "source": f"ppl-models, {model}"}
        return template.coords.rename(clashes).assign(variables).assign_attrs(about)


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    """A large result lies in a temporary file, which lasts as long as the array does."""
    if math.prod(shape) <= _MOST_IN_MEMORY:
        return np.full(shape, np.nan, "float32")
    with tempfile.TemporaryFile() as file:
        values = np.memmap(file, "float32", "w+", shape=shape)
    values.fill(np.nan)
    return values


def _about(name: str, target: Variable, level: float) -> dict[str, str]:
    about = {
        "long_name": _TITLES.get(name, name + " of {}").format(
            target.about.get("long_name", target.name), level=100 * level
        )
    }
    if units := target.units if name in (*SUMMARIES, "draws") else "1":
        about["units"] = units
    standard = target.about.get("standard_name", "unknown")
    if standard != "unknown" and name in ("mean", "draws", "sd"):
        about["standard_name"] = standard + (" standard_error" if name == "sd" else "")
    return about
