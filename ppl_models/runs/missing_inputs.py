"""A network's predictions for rows with an unknown input, which average over what it could have been."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import kstest

from ppl_models.data.columns.cells import MISSING_CATEGORY
from ppl_models.data.columns.features import Categorical, Numeric
from ppl_models.data.tables.encoding import Encoding
from ppl_models.data.tables.imputation import Imputer
from ppl_models.diagnostics.scores import RowScores
from ppl_models.distributions.mixtures import Mixture
from ppl_models.predictors.posterior import row_blocks

if TYPE_CHECKING:
    from ppl_models.runs.network_run import NetworkRun

# A 5% quantile then rests on six versions, and such a row costs about as much as eight others.
_VERSIONS, _DRAWS = 128, 256
_ROWS_AT_ONCE = 16
_MOST_DONORS, _MOST_TESTED = 4000, 128
_SIGNIFICANCE = 0.02


def marginals(run: "NetworkRun", x: np.ndarray) -> Iterator[tuple[np.ndarray, Mixture]]:
    """Some rows' positions with their predictive distributions, until all have been given."""
    x = with_unknowns(run.encoding, x, run.imputed)
    blank = np.isnan(x)
    complete, others = (np.flatnonzero(blank.any(axis=1) == is_blank) for is_blank in (False, True))
    for rows in row_blocks(len(complete)):
        yield complete[rows], run.posterior.marginals_at(x[complete[rows]])
    if not len(others):
        return
    others = others[np.lexsort(np.packbits(blank[others], axis=1).T)]  # Like rows share a regression.
    imputer, posterior = imputer_of(run), run.posterior.thinned(_DRAWS)
    for start in range(0, len(others), _ROWS_AT_ONCE):
        chosen = others[start : start + _ROWS_AT_ONCE]
        versions = np.stack([imputer.versions(row, _VERSIONS) for row in x[chosen]], axis=1)
        distinct, places = np.unique(versions.reshape(-1, x.shape[1]), axis=0, return_inverse=True)
        yield chosen, posterior.marginals_at(distinct).of_rows(places.ravel()).pooled(_VERSIONS)


def row_scores(run: "NetworkRun", x: np.ndarray, y: np.ndarray) -> RowScores:
    rows, blocks = zip(*((rows, RowScores.of(own, y[rows])) for rows, own in marginals(run, x)), strict=True)
    order = np.argsort(np.concatenate(rows))
    return RowScores(*(values[order] for values in RowScores.joined(list(blocks))))


def imputer_of(run: "NetworkRun") -> Imputer:
    """Without the training rows, the probes that lie between them stand in, spread out to the rows' sd."""
    if run.training is not None:
        donors = run.training[0][:: len(run.training[0]) // _MOST_DONORS + 1]
    else:
        between = run.probes.region == "between"
        donors = run.probes.x[between if between.any() else slice(None)].copy()
        for column, block in run.encoding.blocks(donors):
            if isinstance(column, Numeric) and column.standardized and block[:, 0].std() > 0:
                block[:, 0] = (block[:, 0] - block[:, 0].mean()) / block[:, 0].std()
    return Imputer(run.encoding.inputs, with_unknowns(run.encoding, donors, run.imputed))


def missing_at_random(run: "NetworkRun") -> tuple[str, ...]:
    """The inputs whose gaps in training say nothing about the target, and so are imputed like any other.

    Imputation predicts such rows with calibrated intervals. If it does not, being missing means something,
    and the feature that marks the gaps speaks for them.
    """
    assert run.training is not None
    (x, y), encoding = run.training, run.encoding
    gaps = {own.name: found for own, block in encoding.blocks(x) if (found := _gaps(own, block)).any()}
    if not gaps:
        return ()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.any(list(gaps.values()), axis=0)))[
        :_MOST_TESTED
    ]
    pit = row_scores(replace(run, imputed=tuple(gaps)), x[rows], y[rows]).pit.reshape(len(rows), -1)
    return tuple(
        name
        for name, found in gaps.items()
        if not found[rows].any() or kstest(pit[found[rows]], "uniform").pvalue.min() > _SIGNIFICANCE
    )


def with_unknowns(encoding: Encoding, x: np.ndarray, imputed: Collection[str]) -> np.ndarray:
    """With NaN for the gaps that are marked in the `imputed` inputs."""
    if not imputed:
        return x
    for column, block in encoding.blocks(x := x.copy()):
        if column.name in imputed:
            block[_gaps(column, block)] = np.nan
    return x


def _gaps(column: object, block: np.ndarray) -> np.ndarray:
    if isinstance(column, Numeric) and column.has_gaps:
        return block[:, 1] > 0.5
    if isinstance(column, Categorical) and MISSING_CATEGORY in column.categories:
        return block[:, column.categories.index(MISSING_CATEGORY)] > 0.5
    return np.zeros(len(block), bool)
