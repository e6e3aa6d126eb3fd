"""Finding the columns of whole numbers that only label groups, such as subjects numbered from 1."""

import numpy as np
import scipy

from ppl_models.data.columns.warps import UNBOUNDED
from ppl_models.models.selection.surrogate import Features, Surrogate

_FEWEST_GROUPS, _MOST_GROUPS = 8, 300  # With fewer, chance cannot be told from a curve.
_MOST_TRIED, _MOST_ROWS = 2, 300  # Each column that is tried costs a surrogate.
_ORDERED = 0.4  # a correlation between the means of neighbouring values, past which their order matters
_EVIDENCE = 5.0  # nats. The bar is high, since a category loses whatever its order could tell.


def labelling_features(x: np.ndarray, y: np.ndarray, features: Features, whole: list[int]) -> list[int]:
    """Those of the `whole` features whose values each have an effect on `y`, in no order."""
    strengths = {feature: _strength(x[:, feature], scipy.stats.rankdata(y)) for feature in whole}
    tried = sorted((one for one in whole if strengths[one] > 1), key=lambda one: -strengths[one])
    found = []
    for feature in tried[:_MOST_TRIED]:
        rows = _whole_groups(x[:, feature])
        given = x[rows], np.nan_to_num(scipy.stats.zscore(scipy.stats.rankdata(y[rows])))
        if _loss(*given, features) - _loss(*_as_category(*given, features, feature)) > _EVIDENCE:
            found.append(feature)
    return found


def _strength(values: np.ndarray, y: np.ndarray) -> float:
    """The F ratio of the means at each value, or 0 if the values are ordered or could not be groups."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if not _FEWEST_GROUPS <= len(counts) <= min(len(y) / 2, _MOST_GROUPS):
        return 0.0
    means = np.bincount(codes, y) / counts
    effects = (means - y.mean()) * np.sqrt(counts)
    within = np.sum((y - means[codes]) ** 2) / (len(y) - len(counts))
    if effects[1:] @ effects[:-1] >= _ORDERED * effects @ effects:
        return 0.0
    return float(effects @ effects / (len(counts) - 1) / max(within, 1e-12))


def _whole_groups(values: np.ndarray) -> np.ndarray:
    """A sample of the rows that has several from each group in it."""
    rng, (distinct, codes) = np.random.default_rng(0), np.unique(values, return_inverse=True)
    rows = rng.permutation(len(values))
    return rows[rng.permutation(len(distinct))[codes[rows]] < _MOST_ROWS // 4][:_MOST_ROWS]


def _as_category(
    x: np.ndarray, y: np.ndarray, features: Features, feature: int
) -> tuple[np.ndarray, np.ndarray, Features]:
    distinct, others = np.unique(x[:, feature]), np.arange(x.shape[1]) != feature
    added = (features.columns[feature], features.linear.max() + 1, False)
    columns, linear, is_graded = (
        np.append(part[others], np.full(len(distinct), value))
        for part, value in zip(features, added, strict=True)
    )
    joined = np.hstack([x[:, others], x[:, [feature]] == distinct])
    return joined, y, Features(columns, np.unique(linear, return_inverse=True)[1], is_graded)


def _loss(x: np.ndarray, y: np.ndarray, features: Features) -> float:
    straight = features._replace(is_graded=np.zeros(x.shape[1], bool))
    return Surrogate.unwarped(x, y, straight, (-UNBOUNDED, UNBOUNDED)).fitted().loss
