"""What a posterior's predictions of its own training rows can tell."""

from dataclasses import replace

import numpy as np
import scipy

from ppl_models.data.query import LEAVE_ONE_OUT, Batch
from ppl_models.data.tables.imputation import marked_gaps
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.data.task import table_task
from ppl_models.predictors.posterior import Posterior, row_blocks
from ppl_models.predictors.predictor import Marginals
from ppl_models.runs.predict import marginals
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score, combine, totals

_MOST_UNRELIABLE = 0.05  # of the rows. With more, leave-one-out would flatter the run without saying so.
_MOST_TESTED = 128  # rows with gaps, each of which costs as much as eight or so others
_SIGNIFICANCE = 0.02  # Gaps that are at random are then seldom taken to mean something.


def score_without_test_rows(run: PosteriorRun) -> Score | None:
    """Leave-one-out where that is valid, or else the fit to the training rows. None without those."""
    training = run.preprocessor.training
    return None if training is None else leave_one_out(run) or score_rows(run, *training)


def leave_one_out(run: PosteriorRun) -> Score | None:
    """None if that is not valid for this run, or it lacks its training rows."""
    if run.preprocessor.training is None:
        return None
    (x, y), unreliable = run.preprocessor.training, 0
    batch, limit = Batch([table_task(x, y)]), _MOST_UNRELIABLE * len(y)

    def left_out() -> Marginals:
        nonlocal unreliable
        for rows in row_blocks(len(y)):
            found = run.predictor.leave_one_out(x[rows], y[rows]) if run.check().converged else None
            unreliable += len(y) if found is None else int(np.sum(~found[1]))
            if found is None or unreliable > limit:
                return
            yield np.arange(*rows.indices(len(y))), found[0]

    part = totals(run.preprocessor, batch, left_out(), run.record.seed)
    if unreliable > limit:
        return None
    return replace(combine([part], run.preprocessor, LEAVE_ONE_OUT), unreliable_rows=unreliable)


def score_rows(run: PosteriorRun, x: np.ndarray, y: np.ndarray) -> Score:
    """On rows that are already encoded."""
    batch, preprocessor = Batch([table_task(x, y)]), run.preprocessor
    part = totals(preprocessor, batch, marginals(run.predictor, preprocessor, batch.tasks), run.record.seed)
    return combine([part], preprocessor, preprocessor.basis(x, y))


def with_imputation(posterior: Posterior, preprocessor: TablePreprocessor) -> TablePreprocessor:
    """Have those inputs imputed whose gaps in training say nothing about the target.

    Imputation predicts such rows with calibrated intervals. If it does not, being missing means something,
    and the feature that marks the gaps speaks for them.
    """

    def imputing(names: list[str]) -> TablePreprocessor:
        return replace(
            preprocessor, encoding=preprocessor.encoding.model_copy(update={"imputed": tuple(names)})
        )

    assert preprocessor.training is not None
    x, y = preprocessor.training
    gaps = {column.name: marked_gaps(column, block) for column, block in preprocessor.encoding.blocks(x)}
    if not (gaps := {name: found for name, found in gaps.items() if found.any()}):
        return preprocessor
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.any(list(gaps.values()), axis=0)))[
        :_MOST_TESTED
    ]
    batch, trial = Batch([table_task(x[rows], y[rows])]), imputing(list(gaps))
    pit = totals(trial, batch, marginals(posterior, trial, batch.tasks), 0).pit.reshape(len(rows), -1)
    tested = {name: pit[found[rows]] for name, found in gaps.items()}
    return imputing(
        [
            name
            for name, p in tested.items()
            if not p.size or scipy.stats.kstest(p, "uniform").pvalue.min() > _SIGNIFICANCE
        ]
    )
