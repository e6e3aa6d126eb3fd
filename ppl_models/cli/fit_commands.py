"""The verbs that fit."""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import ppl_models as ppl
from ppl_models.cli import options, terminal
from ppl_models.errors import InputError
from ppl_models.files import as_path, check_output, exclusive
from ppl_models.settings import parse_assignments

logger = logging.getLogger(__name__)


def audit(
    data: options.Rows,
    target: options.Target,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the runs and report.html.", show_default=False)
    ],
    inference: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="The methods to audit; by default, svi, dropout, importance, nngp, laplace, ensemble.",
        ),
    ] = None,
    test: options.Test = None,
    holdout: Annotated[
        float | None, Option(metavar="FRACTION", help="The share of rows to hold out instead.")
    ] = None,
    subsample: Annotated[
        int | None, Option(metavar="N", help="Audit only so many rows, where the reference cannot reach all.")
    ] = None,
    inputs: options.Inputs = None,
    group: options.Group = None,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Measure approximate methods against an exact reference. Exits 3 if the reference has not converged."""
    common = _fit_arguments(inputs, group, model, inference, config, assignments, seed)
    comparison = ppl.audit(data, target, test=test, holdout=holdout, subsample=subsample, out=out, **common)
    terminal.show(comparison, terminal.comparison, json)
    logger.info("The report is %s", out / "report.html")
    raise typer.Exit(0 if comparison.reference.converged else terminal.UNCONVERGED)


def fit(
    data: options.Data,
    out: Annotated[str, Option(metavar="RUN.nc", help="The run file to write.", show_default=False)],
    target: Annotated[str | None, options.TARGET] = None,
    from_run: Annotated[
        Path | None,
        Option("--from", metavar="RUN.nc", help="A neural process to go on training, with its columns."),
    ] = None,
    inference: Annotated[str | None, Option(metavar="NAME", help="The backend; by default, auto.")] = None,
    inputs: options.Inputs = None,
    group: options.Group = None,
    holdout: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Also score a fit without this share of the rows, or of the groups."),
    ] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Or score every row, by cross-validation.")] = None,
    series: options.Series = None,
    coords: options.Coords = None,
    model: options.Model = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    training_rows: Annotated[bool, Option(help="Keep the training rows in the file.")] = True,
    json: options.Json = False,
) -> None:
    """Fit one model by one method, and save the run. A fit that was cut off goes on."""
    from ppl_models.runs.record import RUN_FILE

    if target is None and from_run is None:
        raise InputError("Nothing was given to predict. Name a column, as in --target y.")
    check_output(out, RUN_FILE, [*data, config, from_run])
    checkpoint = as_path(f"{out}.checkpoint")
    common = _fit_arguments(inputs, group, model, inference, config, assignments, seed)
    common |= {"holdout": holdout, "folds": folds}
    with exclusive(out):
        run = ppl.fit(
            data, target, series=series, coords=coords, checkpoint=checkpoint, from_run=from_run, **common
        )
        run.save(out, training_rows=training_rows)
        checkpoint.unlink(missing_ok=True)
    terminal.show_check(run.check(), run.held_out, json)
    logger.info("The run is %s", out)


def sweep(
    description: Annotated[
        Path, Argument(metavar="SWEEP.toml", help="Data, models, backends and seeds.", show_default=False)
    ],
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for results.csv and the runs.", show_default=False)
    ],
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler; by default, a local cluster.")
    ] = None,
    workers: Annotated[
        int | None, Option(metavar="N", min=0, help="Local workers; by default one a core. 0 uses no Dask.")
    ] = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    json: options.Json = False,
) -> None:
    """Fit every combination that is not done yet. Exits 1 if any run failed."""
    settings = parse_assignments(assignments or [])
    result = ppl.sweep(description, out, scheduler=scheduler, workers=workers, settings=settings, seed=seed)
    terminal.show(result, terminal.sweep, json)
    logger.info("The table is %s", out / "results.csv")
    raise typer.Exit(1 if result.failures else 0)


def benchmark(
    answers: Annotated[
        list[Path] | None,
        Argument(
            metavar="ANSWERS...",
            help="For each outside method, a folder with a table for each problem, such as gap.csv.",
            show_default=False,
        ),
    ] = None,
    inference: Annotated[str | None, Option(metavar="A,B", help="Backends to fit and score.")] = None,
    problems: Annotated[str | None, Option(metavar="A,B", help="Only these problems.")] = None,
    export: Annotated[
        Path | None, Option(metavar="DIR", help="Write the problems as `ppl export` does, a folder each.")
    ] = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Score methods on the suite of reference posteriors that comes with the package."""
    settings = parse_assignments(assignments or [])
    given: dict[str, Any] = {"problems": problems, "export": export, "config": config, "seed": seed}
    result = ppl.benchmark(*(answers or []), inference=inference, settings=settings, **given)
    terminal.show(result, terminal.leaderboard, json)


def _fit_arguments(
    inputs: str | None,
    group: str | None,
    model: str | None,
    inference: str | None,
    config: Path | None,
    assignments: list[str] | None,
    seed: int | None,
) -> dict[str, Any]:
    settings = parse_assignments(assignments or [])
    return {
        "inputs": inputs,
        "group": group,
        "model": model,
        "inference": inference,
        "config": config,
        "settings": settings,
        "seed": seed,
    }
