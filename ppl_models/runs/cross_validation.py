"""Scoring a network on rows that are held out, by fitting it again without them."""

import logging
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

from ppl_models.data.columns.labels import label_codes
from ppl_models.data.columns.targets import Classes, Numbers
from ppl_models.data.query import TEST, Batch
from ppl_models.data.tables.encoding import learn_encoding
from ppl_models.data.tables.preprocessor import TablePreprocessor
from ppl_models.data.tables.splits import held_out_rows
from ppl_models.data.tables.training_data import TrainingTable
from ppl_models.data.task import table_task
from ppl_models.errors import DataWarning, FitError, InputError
from ppl_models.files import PathLike
from ppl_models.inference.method import Method
from ppl_models.memory import release_compiled_code
from ppl_models.runs import simple_models
from ppl_models.runs.held_out import HeldOut
from ppl_models.runs.predict import marginals
from ppl_models.runs.problem import Problem
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.score import Score, Totals, combine, totals

logger = logging.getLogger(__name__)


def cross_validate(
    whole: Problem,
    table: TrainingTable,
    method: Method,
    holdout: float | None,
    folds: int | None,
    checkpoint: PathLike | None,
) -> HeldOut:
    """Each fit chooses its warps and its likelihood afresh, so that it learns nothing from its test rows."""
    config, target, frame = whole.config, whole.encoding.target, table.frame
    classes = whole.data.y if isinstance(target, Classes) else None
    masks = held_out_rows(frame, holdout, folds, config.seed, config.data.group, classes)
    parts, notes, converged = list[list[Totals]](), list[str](), 0
    for number, held in enumerate(masks, 1):
        logger.info("Fit %d of %d leaves out %s rows.", number, len(masks) + 1, f"{held.sum():,}")
        release_compiled_code()
        try:
            with warnings.catch_warnings(action="ignore", category=DataWarning):  # All rows gave them too.
                problem, _ = Problem.of(table._replace(frame=frame[~held]), config).suited_to(method)
                test = _scorable(frame[held], problem.encoding.target, target, notes)
                run = problem.solve(replace(method, label=f"{method.label}-{number}"), checkpoint=checkpoint)
                parts.append(_totals(run, table._replace(frame=frame[~held]), test, target))
        except (InputError, FitError) as error:
            notes.append(f"{held.sum():,} held-out row(s) were not scored. Without them: {error}")
        else:
            converged += run.check().converged
    if not parts:
        raise InputError(f"{notes[-1]} Or hold out fewer rows.")
    model, linear, constant = (
        combine(part, TablePreprocessor(whole.encoding), TEST) for part in zip(*parts, strict=True)
    )
    # Pooled over folds, a constant would rank the rows by their fold.
    constant = constant if constant.auc is None else replace(constant, auc=0.5)
    return HeldOut(
        model=model,
        linear=_comparable(linear, target),
        constant=_comparable(constant, target),
        folds=len(parts),
        converged=converged,
        group=config.data.group,
        notes=tuple(notes),
    )


def _scorable(
    test: pd.DataFrame, target: Numbers | Classes, of_all: Numbers | Classes, notes: list[str]
) -> pd.DataFrame:
    if target.kind != of_all.kind:
        raise InputError("the target is always 0 or 1, and is taken for classes.")
    if isinstance(target, Classes) and (unseen := label_codes(test[target.name], target.outputs) < 0).any():
        notes.append(f"{unseen.sum():,} held-out row(s) were not scored, since no other row has their class.")
        return test[~unseen]
    return test


def _totals(
    run: PosteriorRun, training: TrainingTable, test: pd.DataFrame, of_all: Numbers | Classes
) -> list[Totals]:
    """Of the run, the linear model and the constant."""
    encoding, seed = run.preprocessor.encoding, run.record.seed
    batch = Batch([table_task(*encoding.encode_rows(test), seed)])
    found = [totals(run.preprocessor, batch, marginals(run.predictor, run.preprocessor, batch.tasks), seed)]

    categories = [column.name for column in encoding.inputs if column.kind == "categorical"]
    settings = training.settings.model_copy(update={"categorical": tuple(categories), "standardize": True})
    support = "classes" if isinstance(of_all, Classes) else "real"
    inputs = [column.name for column in encoding.inputs]
    plain = learn_encoding(training.frame, training.targets, inputs, settings, support=support)
    plain = plain.model_copy(update={"target": encoding.target}) if support == "classes" else plain
    fitted, (x, y) = plain.encode_rows(training.frame), plain.encode_rows(test)
    for model in (simple_models.linear, simple_models.constant):
        predicted = iter([(np.arange(len(y)), model(plain.target, *fitted, x))])
        found.append(totals(TablePreprocessor(plain), Batch([table_task(x, y)]), predicted, seed))
    return [_with_classes(part, encoding.target, of_all) for part in found]


def _with_classes(part: Totals, target: Numbers | Classes, of_all: Numbers | Classes) -> Totals:
    """With the classes of the whole table, some of which a fit may not have seen."""
    if not isinstance(target, Classes):
        return part
    places = label_codes(pd.Series(target.outputs), of_all.outputs)
    predicted = np.zeros((len(part.predicted), len(of_all.outputs)))
    predicted[:, places] = part.predicted
    return part._replace(predicted=predicted, observed=places[part.observed.astype(int)])


def _comparable(score: Score, target: Numbers | Classes) -> Score:
    """A density cannot be compared with the probability of a count or of a zero."""
    if isinstance(target, Numbers) and (target.counts or target.has_zeros):
        return replace(score, log_likelihood=np.nan, log_likelihood_se=np.nan)
    return score
