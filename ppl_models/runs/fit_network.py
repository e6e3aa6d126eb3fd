"""Fitting a network to a table."""

from dataclasses import replace

from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Roles
from ppl_models.files import PathLike
from ppl_models.inference.registry import DEFAULT_BACKEND
from ppl_models.models.settings import ModelSettings
from ppl_models.runs.config import Config
from ppl_models.runs.problem import Problem, read_rows
from ppl_models.runs.run import PosteriorRun


def fit_network(
    data: Table,
    roles: Roles,
    config: Config[ModelSettings],
    checkpoint: PathLike | None,
    holdout: float | None = None,
    folds: int | None = None,
) -> PosteriorRun:
    """Choose the model from the rows alone, and then infer its weights by the one method asked for."""
    method, table = config.method(config.label(DEFAULT_BACKEND)), read_rows(data, roles, config)
    (problem, notes), held_out = Problem.of(table, config).suited_to(method), None
    problem.announce()
    if holdout is not None or folds is not None:
        from ppl_models.runs.cross_validation import cross_validate  # scikit-learn is slow to import.

        held_out = cross_validate(problem, table, method, holdout, folds, checkpoint)
    run = problem.solve(method, notes=notes, checkpoint=checkpoint)
    return replace(run, diagnostics=replace(run.diagnostics, held_out=held_out))
