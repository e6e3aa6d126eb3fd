"""The audit: one exact reference, several approximations of the same model, and the report."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppl_models.audits.compare import measure
from ppl_models.audits.comparison import REPORT_FILE, Comparison
from ppl_models.audits.methods import fit_methods, unsuitable_methods
from ppl_models.checkpoints import CHECKPOINT_FILE
from ppl_models.data.io.dataframes import Table, as_frame
from ppl_models.data.preprocessor import Roles, Target
from ppl_models.data.tables.encoding import labelled_rows
from ppl_models.data.tables.splits import hold_out, some_rows
from ppl_models.devices import on_device
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, as_path, check_output, exclusive, replacing, save_netcdf, several
from ppl_models.inference.backend import KeptDraws, sized_for
from ppl_models.inference.method import REFERENCE
from ppl_models.inference.registry import AUDITED_BY_DEFAULT
from ppl_models.memory import release_compiled_code
from ppl_models.runs.config import Config, ModelChoice, gather, resolve
from ppl_models.runs.problem import Problem, read_rows
from ppl_models.runs.record import RUN_FILE
from ppl_models.runs.run import PosteriorRun
from ppl_models.runs.storage import rounded

REPORT, CHECKPOINT = "report.html", "audit.checkpoint"

_ENOUGH_DRAWS = 400  # If they are independent, an sd is then within about 4%.
_FEWER = {"enough_draws": _ENOUGH_DRAWS, "prune": True}
_SUBSAMPLE = (
    "This was fitted to a random subsample of {rows:,} of the {of:,} rows. On all of them the error bars "
    "would be narrower, and a method's verdict may differ."
)

logger = logging.getLogger(__name__)


def audit(
    data: Table,
    target: Target,
    *,
    inputs: Sequence[str] | None = None,
    group: str | None = None,
    model: ModelChoice = None,
    inference: str | Sequence[str] | None = None,
    test: Table | None = None,
    holdout: float | None = None,
    subsample: int | None = None,
    out: PathLike | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
) -> Comparison:
    """Fit an exact reference and several approximations, and measure how far each is from it.

    Args:
        data, target, inputs, group, model, config, settings, seed, device: As for `fit`. The reference's
            settings are `inference.reference.*`.
        inference: The methods to audit. By default `svi`, `dropout`, `importance`, `nngp`, `laplace` and
            `ensemble`.
        test: Rows to score on.
        holdout: Or the fraction of `data`, or of its groups, to keep back for that. With neither, every row
            is fitted.
        subsample: Fit only this many rows, chosen at random, where the reference cannot reach them all.
        out: A folder for `reference.nc`, `<label>.nc` and `report.html`, written when all are ready. Until
            then it holds a checkpoint, from which an audit that was cut off goes on.

    Returns:
        Each method's rank, distances and verdicts. If the reference has not converged, a
        `ConvergenceWarning` says so.

    Raises:
        InputError: Before any fitting, if the data or the settings cannot be used, or no reference is in
            reach.
        FitError: If the reference broke down numerically. A method that does so is skipped.
    """
    resolved = resolve(gather(config, settings, group=group), model=model, inference=inference, seed=seed)
    labels = _labels(resolved)
    if test is not None and holdout is not None:
        raise InputError("Test rows and a holdout fraction were both given. Choose one.")
    folder = None if out is None else as_path(out)
    files = {f"{label}.nc": RUN_FILE for label in (REFERENCE, *labels)}
    for name, kind in (files | {REPORT: REPORT_FILE, CHECKPOINT: CHECKPOINT_FILE}).items() if folder else ():
        check_output(Path(folder or "", name), kind, [*several(data), *several(test), config])

    table, test_rows = read_rows(data, Roles(target, inputs), resolved), None
    frame = table.frame
    if test is not None:
        test_rows = labelled_rows(
            as_frame(test, table.settings, [*table.targets, *frame.columns]), table.targets
        )
    if holdout is not None:
        frame, test_rows = hold_out(frame, holdout, resolved.seed, resolved.data.group)
    available, frame = len(frame), frame if subsample is None else some_rows(frame, subsample, resolved.seed)
    problem = _with_fewer_draws(Problem.of(table._replace(frame=frame), resolved), labels)
    if test_rows is not None:
        problem.encoding.encode_rows(test_rows)  # Bad test rows are refused now, not after the fits.
    sizes = {"rows": len(frame), "of": available} if len(frame) < available else None
    with exclusive(folder and folder / REPORT), on_device(device):
        release_compiled_code()
        skipped = _unsuitable(problem, labels)
        problem.announce()
        notes = [_SUBSAMPLE.format(**sizes)] if sizes else []
        reference, *runs = _fit_all(problem, labels, skipped, notes, folder)
        comparison = measure(reference, runs, reference.diagnostics.probes, test_rows)
        comparison = replace(comparison, skipped=skipped, subsample=sizes)
        if folder:
            _write(comparison, [reference, *runs], folder)
    return comparison


def _unsuitable(problem: Problem, labels: Sequence[str]) -> dict[str, str]:
    """Why some methods have to be skipped. Without a reference, or with no method left, there is no audit."""
    reference, rows = problem.config.method(REFERENCE), len(problem.data.y)

    def prospects(rows: int) -> str:
        return reference.backend.prospects(problem.model, rows, reference.settings)

    if prospects(rows) != "good":
        fewer = next((count for count in (1000, 500, 200) if prospects(count) == "good"), 100)
        remedy = (
            f"Audit a random part of them with --subsample {fewer}, or allow it far more time with "
            f"inference.{REFERENCE}.max_evaluations."
        )
        if prospects(rows) == "none":
            raise InputError(f"On {rows:,} rows, an exact reference for this model is out of reach. {remedy}")
        warnings.warn(f"On {rows:,} rows, the reference is unlikely to converge. {remedy}", stacklevel=3)
    if reason := problem.why_unsuitable(reference):
        raise InputError(reason)
    if len(skipped := unsuitable_methods(problem, labels)) == len(labels):
        raise InputError(" ".join(skipped.values()))
    return skipped


def _with_fewer_draws(problem: Problem, labels: Sequence[str]) -> Problem:
    """An audit writes a run for each method, so by default each keeps no more than its figures need."""
    methods = {}
    for label in (REFERENCE, *labels):
        method = problem.config.method(label)
        settings = sized_for(problem.model, method.settings)
        fewer: dict[str, Any] = {name: value for name, value in _FEWER.items() if hasattr(settings, name)}
        if isinstance(settings, KeptDraws) and not hasattr(settings, "chains"):
            fewer["draws"] = min(settings.draws, _ENOUGH_DRAWS)
        unset = {name: value for name, value in fewer.items() if name not in method.settings.model_fields_set}
        methods[label] = replace(method, settings=method.settings.model_copy(update=unset))
    return replace(problem, config=replace(problem.config, methods=methods))


def _fit_all(
    problem: Problem, labels: Sequence[str], skipped: dict[str, str], notes: list[str], folder: Path | None
) -> list[PosteriorRun]:
    """The reference first. A method that fails is added to `skipped`."""
    checkpoint = folder and folder / CHECKPOINT
    reference = problem.solve(problem.config.method(REFERENCE), None, notes, checkpoint)
    reference.warn_if_unconverged()
    runs = [reference, *fit_methods(problem, reference, labels, skipped, notes, checkpoint)]
    return [replace(run, path=str(folder / f"{run.label}.nc")) for run in runs] if folder else runs


def _write(comparison: Comparison, runs: list[PosteriorRun], folder: Path) -> None:
    logger.info("Writing the runs and the report to %s.", folder)
    paths = [folder / f"{run.label}.nc" for run in runs]
    with ExitStack() as together:
        for run, path in zip(runs, paths, strict=True):
            save_netcdf(rounded(run.datatree), together.enter_context(replacing(path, RUN_FILE)), RUN_FILE)
        comparison.save_report(together.enter_context(replacing(folder / REPORT, REPORT_FILE)))
    (folder / CHECKPOINT).unlink(missing_ok=True)
    if others := sorted(path.name for path in set(folder.glob("[!.]*.nc")) - set(paths)):
        warnings.warn(f"{folder} also holds {listing(others)}, which this audit did not write.", stacklevel=3)


def _labels(config: Config) -> tuple[str, ...]:
    labels = config.labels or AUDITED_BY_DEFAULT
    if REFERENCE in labels:
        raise InputError(
            "The reference is always run, so leave it out of the list. For a second exact run, add auto."
        )
    if (backend := config.method(REFERENCE).backend.name) in config.methods and backend not in labels:
        warnings.warn(
            f"inference.{backend}.* does not reach the reference. For that, set inference.{REFERENCE}.*.",
            stacklevel=3,
        )
    return labels
