"""Rows that are copies of others, and would count as further measurements that agree exactly."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl_models.data.columns.cells import UNNAMED
from ppl_models.data.columns.images import holds_images
from ppl_models.data.columns.numbers import parsed
from ppl_models.data.settings import DataSettings
from ppl_models.errors import warn

# A target's value is common, as a class, a zero or a detection limit is, if so many settings of the inputs
# share it. Replicates then agree on it by chance.
_COMMON_SHARE, _COMMON_COUNT = 0.1, 3
_MOST_MULTIPLES = 4  # Pasting repeats rows a few fixed numbers of times, and chance any number.
_FEWEST_GROUPS = 20  # of replicates, all of which must agree before that alone shows a copy


def without_copies(
    frame: pd.DataFrame, targets: Sequence[str], inputs: Sequence[str] | None, settings: DataSettings
) -> pd.DataFrame:
    """Keep each row once, unless rounding or chance explains why a replicate had the same result."""
    names = [name for name in frame.columns if not name.startswith(UNNAMED)]
    targets = [name for name in targets if name in names]
    has_images = any(holds_images(frame[name]) for name in frame.columns[frame.dtypes == "object"])
    if settings.keep_duplicates or not targets or has_images or not frame.duplicated(targets).any():
        return frame
    row = _groups(frame[names].astype(str) if (frame.dtypes == "object").any() else frame[names])
    counts = np.bincount(row)
    inputs = [name for name in inputs or names if name in names and name not in targets]
    if counts.max() == 1 or not inputs:
        return frame
    distinct = frame.iloc[np.unique(row, return_index=True)[1]]
    group = _groups(distinct[inputs])
    allowed = np.min([_allowed(distinct[name], distinct[inputs], group, counts) for name in targets], axis=0)
    kept = pd.Series(row).groupby(row).cumcount().to_numpy() < allowed[row]
    if not kept.all():
        warn(
            f"Dropped {np.sum(~kept):,} of {len(frame):,} rows, which are exact copies of others. If they "
            "are separate measurements, set data.keep_duplicates=true."
        )
    return frame[kept]


def _groups(frame: pd.DataFrame) -> np.ndarray:
    return pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]


def _allowed(target: pd.Series, inputs: pd.DataFrame, group: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """How often each distinct row counts. A `group` holds the replicates at one setting of the inputs."""
    sizes, results = np.bincount(group, counts), np.bincount(group)
    replicated, disagreeing = np.sum(sizes > 1), np.sum(results > 1)
    if np.sum(results - 1) >= _FEWEST_GROUPS / 2:  # By chance, the counts would have no common factor.
        counts = counts // np.gcd.reduce(counts)
        sizes = np.bincount(group, counts)
    codes, values = pd.factorize(target, use_na_sentinel=False)[0], parsed(target)
    sharing = np.bincount(codes)[codes]
    is_common = np.isnan(values) | (sharing >= max(_COMMON_COUNT, _COMMON_SHARE * len(sizes)))
    is_common |= len(np.unique(codes)) <= _COMMON_COUNT
    if disagreeing > 0.2 * replicated:
        if is_common.all() or _rounding_explains(values, group, counts, sizes, ~is_common):
            return counts
    elif replicated >= _FEWEST_GROUPS and disagreeing < 0.05 * replicated:
        is_varied = codes.max() >= _COMMON_COUNT and sharing.max() < len(codes) / 2
        if (is_varied and not np.isnan(values).any()) or _are_measured(inputs, group):
            return np.ones_like(counts)
    return np.where(is_common, counts, 1)


def _rounding_explains(
    values: np.ndarray, group: np.ndarray, counts: np.ndarray, sizes: np.ndarray, judged: np.ndarray
) -> bool:
    """Whether ties are no commoner than rounding makes them: its step over the replicates' usual spread."""
    order = np.lexsort([values, group])
    gaps = np.diff(values[order])[np.diff(group[order]) == 0]
    if not (gaps > 0).any() or len(np.unique(counts)) > _MOST_MULTIPLES:
        return True
    spreads = pd.Series(values).groupby(group).std().dropna()
    spread = np.median(spreads[spreads > 0])
    # Where rounding is uneven, as it is on a log scale, the ties between settings show how coarse it is.
    chance = max(_step(values) / spread, _ties_between(values, group, counts) * np.nanstd(values) / spread)
    expected = chance * np.sum(sizes * (sizes - 1)) / 2
    return bool(np.sum((counts * (counts - 1))[judged]) / 2 <= 2 * expected + 3 * np.sqrt(expected))


def _step(values: np.ndarray) -> float:
    """The least gap between values that is common, so that one cell with more digits does not set it."""
    gaps = np.sort(np.diff(np.unique(values[~np.isnan(values)])))
    repeats = np.searchsorted(gaps, gaps * 1.001) - np.arange(len(gaps))
    return float(gaps[np.argmax(repeats >= max(_COMMON_COUNT, _COMMON_SHARE * len(gaps)))])


def _ties_between(values: np.ndarray, group: np.ndarray, counts: np.ndarray) -> float:
    """The share of pairs of rows, at different settings, that have one value. Copies leave it unchanged."""
    rows = pd.DataFrame({"value": values, "group": group, "count": counts.astype(float)})
    by_value, by_group, by_both = (
        np.sum(rows.groupby(keys)["count"].sum() ** 2) for keys in ("value", "group", ["value", "group"])
    )
    return float((by_value - by_both) / max(rows["count"].sum() ** 2 - by_group, 1))


def _are_measured(inputs: pd.DataFrame, group: np.ndarray) -> bool:
    """Whether the numeric inputs are too fine to coincide by chance, and too irregular to be a design."""
    settings, log_cells = inputs.iloc[np.unique(group, return_index=True)[1]], 0.0
    for name in settings.columns:
        values = np.unique(parsed(settings[name]))
        if len(gaps := np.diff(values[~np.isnan(values)])) >= _FEWEST_GROUPS / 2:
            log_cells += np.log(gaps.sum() / gaps.min())
    return bool(log_cells > np.log(10 * len(settings)))
