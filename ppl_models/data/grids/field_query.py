"""Predictions as a field with the coordinates of the one that was given."""

import logging
import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ppl_models.data.grids.dimensions import Key
from ppl_models.data.grids.field_results import FieldResults, summary_names
from ppl_models.data.grids.query import GridQuery
from ppl_models.data.grids.template import Template
from ppl_models.data.query import Columns, PredictFn
from ppl_models.data.task import Cells

logger = logging.getLogger(__name__)


class FieldQuery(GridQuery):
    @property
    def template(self) -> Template:
        assert isinstance(self.scene.targets, Template)
        return self.scene.targets

    @property
    def summaries(self) -> list[str]:
        return summary_names(self.request.model)

    @property
    def rows(self) -> pd.DataFrame:
        return self.template.rows

    def result(self, predict: PredictFn) -> xr.Dataset:
        return self._predicted(predict).as_dataset(self.template, self.request.model.name)

    def columns(self, predict: PredictFn, rows: np.ndarray | None = None) -> Columns:
        results = self._predicted(predict).by_name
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

    def _predicted(self, predict: PredictFn) -> FieldResults:
        targets, shape = self.scene.encoding.targets, (len(self.scene.keys), *self.scene.box.shape)
        results = FieldResults.blank(self.summaries, predict, targets, shape)
        by_name = results.by_name
        start = left_out = 0
        for keys, context in self.contexts():
            frames, left_out = (
                slice(start, start := start + len(keys)),
                left_out + np.sum(~self._domain(context)),
            )
            for name, values in self.domain_maps(predict, keys, context):
                by_name[name][:, frames] = np.moveaxis(values, -1, 0)
        if left_out:
            logger.info(
                "%.2g%% of the cells never had a value in training or have no input, as at sea, and are left "
                "empty. To fill them, set score.everywhere=true.",
                min(100 * left_out / math.prod(shape) / len(targets), 99),
            )
        return results

    def _by_row(self, maps: np.ndarray) -> np.ndarray:
        return self.template.variable(maps, {}).to_numpy().ravel()
