"""Fitting the methods that are to be judged to the model of their reference."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ppl_models.concurrency import side_by_side
from ppl_models.errors import FitError
from ppl_models.runs.problem import Problem
from ppl_models.runs.run import PosteriorRun


def unsuitable_methods(problem: Problem, labels: Sequence[str]) -> dict[str, str]:
    """Those that cannot fit the problem, each with the reason."""
    return {label: why for label in labels if (why := problem.why_unsuitable(problem.config.method(label)))}


def fit_methods(
    problem: Problem,
    reference: PosteriorRun,
    labels: Sequence[str],
    skipped: dict[str, str],
    notes: Sequence[str] = (),
    checkpoint: Path | None = None,
) -> list[PosteriorRun]:
    """Those that are not `skipped`, to which any that fails is added."""

    def attempt(label: str) -> PosteriorRun | FitError:
        try:
            return _fit(problem, reference, label, notes, checkpoint)
        except FitError as error:
            return error

    labels = [label for label in labels if label not in skipped]
    results = dict(zip(labels, side_by_side([partial(attempt, label) for label in labels]), strict=True))
    skipped |= {
        label: f"The fit failed. {one}" for label, one in results.items() if isinstance(one, FitError)
    }
    return [one for one in results.values() if not isinstance(one, FitError)]


def _fit(
    problem: Problem, reference: PosteriorRun, label: str, notes: Sequence[str], checkpoint: Path | None
) -> PosteriorRun:
    """Fit the reference's own model, lending its posterior medians to a backend that needs them fixed."""
    method, posterior = problem.config.method(label), reference.predictor
    model = posterior.model
    if not method.backend.handles_scales(model, len(problem.data.y), method.settings):
        model = model.fixed_at(posterior.median_scales())
    note = (
        f"The audit fixed {problem.model.inferred_in_words} at its reference's estimates. "
        "The intervals leave out the uncertainty in those values."
    )
    return problem.solve(method, model, notes if model == problem.model else [*notes, note], checkpoint)
