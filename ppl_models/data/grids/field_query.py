"""Predictions as a field with the coordinates of the one that was given."""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.encoding import Variable
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.template import Template
from ppl_models.data.query import SUMMARIES, Columns, PredictFn, prefixes
from ppl_models.data.task import Cells

_MOST_IN_MEMORY = 2**24  # numbers in each variable, which take 64 MB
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


class FieldQuery(GridQuery):
    @property
    def template(self) -> Template:
        assert isinstance(self.scene.targets, Template)
        return self.scene.targets

    @property
    def summaries(self) -> list[str]:
        return [
            name for name in super().summaries if self.request.model.splits_sd or not name.startswith("sd_")
        ]

    @property
    def rows(self) -> pd.DataFrame:
        cells = self.template.variable(np.zeros((len(self.scene.keys), *self.scene.box.shape), bool), {})
        field = self.template.coords.assign({"": cells}).reset_coords(drop=True)
        return field.to_dataframe(list(self.template.dims)).reset_index().drop(columns="")

    def result(self, predict: PredictFn) -> xr.Dataset:
        template, (results, drawn) = self.template, self._predicted(predict)
        variables = {}
        for index, target in enumerate(self.scene.encoding.targets):
            for name, values in (results | ({"draws": drawn} if predict.draws else {})).items():
                about = _about(name, target, predict.level or np.nan)
                outer = ["draw"] if name == "draws" else []
                variables[prefixes(self.target.names)[index] + name] = template.variable(
                    values[index], about, *outer
                )
        clashes = {name: f"{name}_input" for name in (*variables, "draw") if name in template.coords.coords}
        about = {"Conventions": "CF-1.8", "source": f"ppl-models, {self.request.model.name}"}
        return template.coords.rename(clashes).assign(variables).assign_attrs(about)

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        results, drawn = self._predicted(predict)
        results |= {f"draw_{index}": drawn[:, index] for index in range(predict.draws)}
        chosen = slice(None) if rows is None else rows
        return {
            name: np.column_stack([self._by_row(maps)[chosen] for maps in each])
            for name, each in results.items()
        }

    def domain_maps(
        self, predict: PredictFn, keys: Sequence[Key], context: Cells
    ) -> Iterator[tuple[str, np.ndarray]]:
        """The same as `maps`, on the targets' cells, wherever the target is defined."""
        here, asked = self.scene.box.within(self.box), np.zeros_like(context.live)
        asked[here] = self._domain(context)
        return ((name, values[here]) for name, values in self.maps(predict, keys, context, asked))

    def _domain(self, context: Cells) -> np.ndarray:
        return (self.scene.domain(context, self.box) | self.request.everywhere)[
            self.scene.box.within(self.box)
        ]

    def _predicted(self, predict: PredictFn) -> tuple[Columns, np.ndarray]:
        """Each summary as targets × frames × rows × columns, and the draws with a further second axis."""
        shape = len(self.target.names), len(self.scene.keys), *self.scene.box.shape
        summaries = {name: _blank(shape) for name in self.summaries}
        drawn = _blank((shape[0], predict.draws, *shape[1:]))
        results = summaries | {f"draw_{index}": drawn[:, index] for index in range(predict.draws)}
        start = left_out = 0
        for keys, context in self.contexts():
            frames, left_out = (
                slice(start, start := start + len(keys)),
                left_out + np.sum(~self._domain(context)),
            )
            for name, values in self.domain_maps(predict, keys, context):
                results[name][:, frames] = np.moveaxis(values, -1, 0)
        if left_out:
            logger.info(
                "%.2g%% of the cells never had a value in training or have no input, as at sea, and are left "
                "empty. To fill them, set score.everywhere=true.",
                min(100 * left_out / math.prod(shape), 99),
            )
        return summaries, drawn

    def _by_row(self, maps: np.ndarray) -> np.ndarray:
        return self.template.variable(maps, {}).to_numpy().ravel()


def _blank(shape: tuple[int, ...]) -> np.ndarray:
    """A large result lies in a temporary file, which lasts as long as the array does."""
    if math.prod(shape) <= _MOST_IN_MEMORY:
        return np.empty(shape, "float32")
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, "float32", "w+", shape=shape)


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
