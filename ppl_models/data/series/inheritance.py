"""Whether new series can be encoded as those that a network was trained on, so that it goes on from there."""

import warnings

import numpy as np

from ppl_models.data.columns.targets import Numbers
from ppl_models.data.preprocessor import ModelTraits
from ppl_models.data.series.encoding import SeriesEncoding
from ppl_models.data.series.novelty import has_strange_values
from ppl_models.data.series.seasons import FEWEST_CYCLES
from ppl_models.data.series.training_table import TrainingTable
from ppl_models.errors import InputError

_SCALES = (0.05, 20)  # The new series' extent, and their values' range, lie within so many times the old.


def inherited_encoding(
    earlier: SeriesEncoding, table: TrainingTable, model: ModelTraits
) -> SeriesEncoding | None:
    """The `earlier` one, or None if the table has other columns, other units or values out of its bounds.

    Any baselines are learned again, unless the new series are too short to show the earlier seasons.
    """
    roles, encoding = table.roles, earlier.model_copy(update={"series": tuple(table.roles.series)})
    names = [[column.name for column in part] for part in (earlier.coordinates, earlier.error_bars)]
    if [earlier.target.names, *names] != [
        list(part) for part in (roles.targets, roles.coordinates, roles.error_bars)
    ]:
        return None
    if {column.name for column in earlier.inputs} != set(roles.inputs):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            points = encoding.encode(table.frame, table.settings, observed=True).points
    except (InputError, UserWarning):
        return None
    extent = np.max([np.ptp(points.x[rows], axis=0) for rows in table.series], axis=0) / model.span
    values = np.ma.masked_array(points.y, ~points.live)
    spread = (values.max(axis=0) - values.min(axis=0)) / np.ptp(earlier.bounds, axis=1)
    ratios = np.concatenate([np.minimum(extent, 1) if earlier.window else extent, spread])
    is_alike = (
        bool(np.all((_SCALES[0] <= ratios) & (ratios <= _SCALES[1]))) and not np.isnan(points.side).any()
    )
    is_strange = np.mean([has_strange_values(model, earlier, points.at(rows)) for rows in table.series]) > 0.5
    if not is_alike or (is_strange and isinstance(earlier.target, Numbers)):
        return None
    longest = max((period for baseline in earlier.baselines for period in baseline.periods), default=0)
    if not earlier.baselines or (
        model.periods is None and extent[0] * model.span[0] < FEWEST_CYCLES * longest
    ):
        return encoding
    return encoding.model_copy(update={"baselines": tuple(table.baselines(encoding, model))})
