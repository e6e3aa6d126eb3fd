"""The verbs that start from a run file."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import ppl_models as ppl
from ppl_models.cli import options, outputs, terminal
from ppl_models.errors import InputError
from ppl_models.files import check_output
from ppl_models.settings import parse_assignments

if TYPE_CHECKING:
    from ppl_models.runs.run import Run

logger = logging.getLogger(__name__)


def predict(
    run: options.RunFile,
    data: Annotated[
        list[Path] | None,
        Argument(
            metavar="DATA...",
            help=f"{options.DATA} For a map, by default the context's frames.",
            show_default=False,
        ),
    ] = None,
    level: Annotated[float, Option(help="The probability between lower and upper.")] = 0.9,
    context: options.Context = None,
    inference: options.LatentInference = None,
    draws: Annotated[int, Option(metavar="N", min=0, help="Joint draws to add.")] = 0,
    smooth: Annotated[bool, Option("--smooth", help="Draw the curve, without the noise.")] = False,
    out: Annotated[
        str | None, Option(metavar="FILE", help="A CSV file, or for a field a .nc file; by default, stdout.")
    ] = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
) -> None:
    """Give each row or cell a mean, sds and an interval, or each class's probability with its interval."""
    from ppl_models.data.io.netcdf import is_field

    fitted, data = _load(run, assignments), data or []
    kind = outputs.predictions_kind(out, fitted.preprocessor.is_gridded)
    outputs.check_result(
        out, kind, fitted.preprocessor.is_gridded and all(map(is_field, data)), [run, *data, *(context or [])]
    )
    parts = fitted.predict_in_parts(
        _files(data),
        level=level,
        context=_files(context),
        inference=inference,
        draws=draws,
        smooth=smooth,
        seed=seed,
    )
    outputs.write_result(parts, out, kind, fitted.file_settings)


def suggest(
    run: options.RunFile,
    pool: Annotated[
        list[str],
        Argument(
            metavar="POOL...",
            help="Files of candidates; or for each input, NAME=LOW:HIGH, NAME=LOW:HIGH:STEP or NAME=A,B.",
            show_default=False,
        ),
    ],
    strategy: Annotated[
        str,
        Option(
            metavar="NAME", help="variance to learn the function; log-ei, ucb or thompson for its optimum."
        ),
    ] = "variance",
    n: Annotated[int, Option("-n", metavar="N", help="How many to measure together.")] = 1,
    minimize: Annotated[bool, Option("--minimize", help="Look for the minimum.")] = False,
    pending: Annotated[
        Path | None, Option(metavar="DATA", help="Experiments that are still running.")
    ] = None,
    target: options.Output = None,
    exploration: Annotated[float, Option(metavar="SDS", help="What ucb adds to the mean.")] = 2.0,
    each: Annotated[bool, Option("--each", help="Choose N for each series or frame.")] = False,
    context: options.Context = None,
    inference: options.LatentInference = None,
    out: options.Table = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
) -> None:
    """Say where to measure next, best first."""
    fitted = _load(run, assignments)
    kind = outputs.predictions_kind(out, fitted.preprocessor.is_gridded, scored=True)
    files = [Path(word) for word in pool if "=" not in word or Path(word).exists()]
    ranges = {
        name.strip(): text
        for name, _, text in (word.rpartition("=") for word in pool if Path(word) not in files)
    }
    outputs.check_result(out, kind, False, [run, *files, pending, *(context or [])])
    given: dict[str, Any] = {
        "strategy": strategy,
        "n": n,
        "minimize": minimize,
        "target": target,
        "each": each,
    }
    given |= {"exploration": exploration, "context": _files(context), "inference": inference, "seed": seed}
    candidates = fitted.preprocessor.read(_files(files), fitted.file_settings) if files else None
    rows = ppl.suggest(fitted, candidates, ranges=ranges or None, pending=pending, **given)
    outputs.write_result([rows], out, kind, fitted.file_settings)


def score(
    run: options.RunFile,
    data: options.Data,
    context: options.Context = None,
    inference: options.LatentInference = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Say how well a run predicts rows whose targets are known."""
    result = _load(run, assignments).score(
        _files(data), context=_files(context), inference=inference, seed=seed
    )
    terminal.show(result, terminal.score, json)


def check(
    run: options.RunFile,
    context: options.Context = None,
    inference: Annotated[
        str | None,
        Option(metavar="NAME", help="With a context, the backend for the latents; by default, nuts."),
    ] = None,
    out: Annotated[
        str | None, Option(metavar="FILE.nc", help="With a context, where to save the latents' draws.")
    ] = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Say whether a run has converged or, given a context, a process's latents have. Exits 3 if not."""
    fitted = _load(run, assignments)
    if context or inference or out:
        from ppl_models.runs.latents import LATENTS_FILE

        if out:
            check_output(out, LATENTS_FILE, [run, *(context or [])])
        latents = fitted.infer(_files(context), inference=inference, seed=seed)
        if out:
            latents.save(out)
        result = latents.check()
    else:
        result = fitted.check()
    terminal.show_check(result, fitted.held_out, json)
    raise typer.Exit(0 if result.converged else terminal.UNCONVERGED)


def compare(
    reference: Annotated[
        Path,
        Argument(metavar="REFERENCE", help="An exact run, or a latent neural process.", show_default=False),
    ],
    runs: Annotated[
        list[Path] | None,
        Argument(
            metavar="RUN...",
            help="Runs on the same rows, or tables with an outside method's answer at the probes.",
            show_default=False,
        ),
    ] = None,
    at: Annotated[
        Path | None, Option(metavar="DATA", help="Points to compare at, instead of the probes.")
    ] = None,
    test: options.Test = None,
    context: options.Context = None,
    inference: Annotated[
        str | None,
        Option(metavar="A,B", help="Backends for a latent; the first, by default nuts, is the reference."),
    ] = None,
    out: Annotated[str | None, Option(metavar="report.html", help="Also write the report.")] = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
    json: options.Json = False,
) -> None:
    """Rank runs and outside methods by their distance from a reference, or judge a process's encoder."""
    from ppl_models.audits.compare import opened
    from ppl_models.audits.comparison import REPORT_FILE

    paths = [reference, *(runs or [])]
    if out:
        check_output(out, REPORT_FILE, [*paths, at, test, *(context or [])])
    comparison = ppl.compare(
        _load(reference, assignments),
        *(opened(path, parse_assignments(assignments or [])) for path in paths[1:]),
        at=at,
        test=test,
        context=_files(context),
        inference=inference,
        seed=seed,
    )
    if out:
        comparison.save_report(out)
    terminal.show(comparison, terminal.comparison, json)


def export(
    reference: Annotated[Path, Argument(metavar="REFERENCE", help="An exact run.", show_default=False)],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the three files.", show_default=False)],
    assignments: options.Assignments = None,
    seed: options.Seed = None,
) -> None:
    """Write train.csv, probes.csv and model.json, from which another library can fit the same model."""
    ppl.export(_load(reference, assignments), out)
    logger.info("The problem is in %s. Give your answer at its probes to `ppl compare`.", out)


def plot(
    run: options.RunFile,
    out: options.Picture,
    context: options.Context = None,
    test: Annotated[
        Path | None, Option(metavar="DATA", help="Rows to check the run on, which it is not given.")
    ] = None,
    count: Annotated[
        int | None, Option(metavar="N", min=1, help="How many: 6 inputs, 6 series or 3 frames.")
    ] = None,
    target: options.Output = None,
    draws: Annotated[int, Option(metavar="N", min=0, help="How many draws of each.")] = 3,
    prior: Annotated[bool, Option("--prior", help="With no context, draw the prior on series.")] = False,
    inference: options.LatentInference = None,
    assignments: options.Assignments = None,
    seed: options.Seed = None,
    device: options.Device = None,
) -> None:
    """Plot what a network learned and how well it predicts, or a neural process's training or predictions."""
    with outputs.picture(out, inputs=[run, *(context or []), test]) as save:
        fitted = _load(run, assignments)
        given: dict[str, Any] = {"test": test, "seed": seed} | ({"count": count} if count else {})
        if not fitted.preprocessor.has_context:
            if context or prior or inference:
                raise InputError(
                    "--context, --prior and --inference are for a neural process. Leave them out, or for a "
                    "network's prior use `ppl prior`."
                )
            return save(ppl.plot_network(fitted, target=target, **given))
        if target:
            raise InputError("--target is for a network. Leave it out.")
        if not context and test is None and not prior:
            return save(ppl.plot_training(fitted))
        draw: Any = ppl.plot_fields if fitted.preprocessor.is_gridded else ppl.plot_series
        return save(draw(fitted, _files(context), draws=draws, inference=inference, **given))


def _load(path: Path, assignments: list[str] | None) -> "Run":
    return ppl.load(path, settings=parse_assignments(assignments or []))


def _files(paths: list[Path] | None) -> Any:
    return paths[0] if paths and len(paths) == 1 else paths or None
