"""Scoring methods on the suite's problems, whose references are never sampled again."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppl_models.audits.answers import read_answer
from ppl_models.audits.compare import measure
from ppl_models.audits.export import export as export_problem
from ppl_models.audits.methods import fit_methods, unsuitable_methods
from ppl_models.audits.suite.leaderboard import Leaderboard
from ppl_models.audits.suite.storage import FOLDER, load_reference
from ppl_models.data.settings import as_list
from ppl_models.devices import on_device
from ppl_models.errors import InputError, listing
from ppl_models.files import PathLike, as_path
from ppl_models.memory import release_compiled_code
from ppl_models.runs.config import Config, gather, resolve
from ppl_models.runs.problem import Problem
from ppl_models.runs.run import PosteriorRun

logger = logging.getLogger(__name__)


def benchmark(
    *answers: PathLike,
    inference: str | Sequence[str] | None = None,
    problems: str | Sequence[str] | None = None,
    export: PathLike | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
) -> Leaderboard:
    """Score methods on the suite of reference posteriors that comes with the package.

    Args:
        answers: For each outside method, a folder with a table for each problem, such as `gap.csv`. The
            tables are as for `compare`, and the folder's name is the method's.
        inference: Backends to fit to every problem, whether built in or registered.
        problems: The names of some problems, in place of all.
        export: A folder in which to write each problem as `export` does, in a folder of its name.
        config, settings, seed, device: As for `fit`. Only the settings under `inference` apply.

    Returns:
        The problems, and each method's figures on each.

    Raises:
        InputError: Before any fitting, if a name or a setting is unknown, or an answer is missing or does not
            suit its probes.
    """
    flat = gather(config, settings, inference=inference, seed=seed)
    if others := [key for key in flat if not key.startswith(("inference.", "seed"))]:
        raise InputError(f"The suite's data and models are fixed, so leave out {listing(others)}.")
    methods = resolve(flat)
    paths = {path.stem: path for path in sorted(FOLDER.glob("*.nc"), key=lambda path: path.stem)}
    if unknown := [name for name in as_list(problems or ()) if name not in paths]:
        raise InputError(f"The suite has no problem {listing(unknown)}. Choose from {listing(paths)}.")
    references = {name: load_reference(paths[name]) for name in as_list(problems or paths)}
    for name, reference in references.items() if export else ():
        export_problem(reference, as_path(export or "") / name)
    with on_device(device):
        return score_on(references, [as_path(folder) for folder in answers], methods)


def score_on(references: dict[str, PosteriorRun], folders: Sequence[Path], config: Config) -> Leaderboard:
    read = {name: [_answer(folder, name, run) for folder in folders] for name, run in references.items()}
    comparisons, skipped = {}, {}
    for name, reference in references.items():
        problem = Problem.of_run(reference, config)
        skipped[name] = unsuitable_methods(problem, config.labels)
        if config.labels:
            logger.info("Problem %s.", name)
            release_compiled_code()
        if runs := [*read[name], *fit_methods(problem, reference, config.labels, skipped[name])]:
            comparison = measure(reference, runs, reference.diagnostics.probes, None)
            comparisons[name] = replace(comparison, skipped=skipped[name])
    descriptions = {name: _describe(run) for name, run in references.items()}
    return Leaderboard(descriptions, {name: why for name, why in skipped.items() if why}, comparisons)


def _describe(reference: PosteriorRun) -> str:
    rows, inputs = reference.record.rows, len(reference.preprocessor.features)
    return f"{rows} rows of {inputs} input(s); {reference.predictor.model.describe()}"


def _answer(folder: Path, name: str, reference: PosteriorRun) -> PosteriorRun:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds a table for each problem.")
    found = sorted(path for path in folder.glob(f"{name}.*") if path.is_file())
    if len(found) != 1:
        raise InputError(
            f"{folder} has {len(found)} files for the problem {name!r}. Give it one, such as {name}.csv, or "
            "name the problems that it answers with --problems."
        )
    return read_answer(found[0], reference, reference.diagnostics.probes, folder.resolve().name)
