"""Running what a sweep lacks, and gathering all of it into one table."""

import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ppl_models.data.io.csv_output import save_table, table_kind
from ppl_models.data.settings import DataSettings
from ppl_models.errors import ConvergenceWarning, InputError
from ppl_models.files import PathLike, as_path, check_output, exclusive, replacing
from ppl_models.runs.results import Result, plain
from ppl_models.settings import flatten, read_toml
from ppl_models.sweeps.case import Case, Namer
from ppl_models.sweeps.cluster import outcomes
from ppl_models.sweeps.grid import expand
from ppl_models.sweeps.preflight import require_named_columns
from ppl_models.sweeps.worker import BOOKKEEPING, Job

TABLE = "results.csv"
_RESULTS = table_kind("a sweep's table", lambda names, _: tuple(names[-len(BOOKKEEPING) :]) == BOOKKEEPING)

Description = PathLike | Mapping[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep(Result):
    """What `sweep` returns.

    Attributes:
        runs: How many the sweep has, of which `reused` were there already.
        failures: For each run that failed, its labels and its `error`.
        table: The rows of every case in order, each with its labels and its `run`. A failure has an `error`.
    """

    runs: int
    reused: int
    failures: list[dict[str, Any]]
    table: pd.DataFrame = field(repr=False, compare=False)
    out: Path = field(repr=False)

    def file(self, run: str) -> Path:
        """The run file for a name in the table."""
        return self.out / "runs" / f"{run}.nc"


def sweep(
    description: Description | Sequence[Description],
    out: PathLike,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    job: Job | None = None,
) -> Sweep:
    """Fit every combination of data, models, backends and seeds that `out` does not hold yet.

    A script that calls this needs the usual `if __name__ == "__main__":` guard.

    Args:
        description: A TOML file, or a mapping like it in which data may also be objects. Or several.
        out: A folder for `results.csv`, and for each run's files under `runs`.
        scheduler: The address of a Dask scheduler. By default, a cluster is started on this machine.
        workers: Its size; by default one for each core, or each GPU. With 0, all runs in this process.
        settings, seed: These beat the description's.
        job: A function of a `Case` to run in place of one fit and its scores. It returns a row as a dict, or
            several as anything that makes a DataFrame.
    """
    if workers is not None and (scheduler is not None or workers < 0):
        raise InputError("Give either the address of a scheduler, or a number of workers from 0 up.")
    out, overrides = as_path(out), flatten(settings or {}) | ({} if seed is None else {"seed": seed})
    parts: Any = description if isinstance(description, list | tuple) else [description]
    cases = [case for own in parts for case in _cases(own, overrides)]
    names = list(map(Namer(job), cases))
    check_output(out / TABLE, _RESULTS)
    check_output(out / "runs" / TABLE, _RESULTS)
    if job is None:
        require_named_columns(cases)
    with exclusive(out / TABLE):
        return _run(cases, names, out, job, scheduler, workers)


def _run(
    cases: list[Case],
    names: list[str],
    out: Path,
    job: Job | None,
    scheduler: str | None,
    workers: int | None,
) -> Sweep:
    (out / "runs").mkdir(parents=True, exist_ok=True)
    found = {name: _stored(out, name) for name in names}
    missing = {name: case for name, case in zip(names, cases, strict=True) if found[name] is None}
    logger.info("%s of %s run(s) are still to do.", f"{len(missing):,}", f"{len(found):,}")
    try:
        for count, (name, outcome) in enumerate(outcomes(missing, job, scheduler, workers), 1):
            if outcome.error is None:
                _store(out, name, outcome.rows, outcome.run_file)
            found[name] = json.loads(outcome.rows) if outcome.error is None else [{"error": outcome.error}]
            state = "done" if outcome.error is None else "FAILED"
            logger.info("%d/%d %s: %s", count, len(missing), state, _describe(missing[name].labels))
    finally:
        table = _table(cases, names, found)
        save_table([table], out / TABLE, _RESULTS, DataSettings())

    if "converged" in table and (count := table.run[table.converged.eq(False)].nunique()):
        message = f"{count} run(s) have not converged. See the columns converged and warnings."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    failures = [
        plain(case.labels) | rows[0]
        for name, case in missing.items()
        if "error" in (rows := found[name] or [{}])[0]
    ]
    return Sweep(len(found), len(found) - len(missing), failures, table, out)


def _describe(labels: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in labels.items())


def _cases(description: Description, overrides: Mapping[str, Any]) -> list[Case]:
    if isinstance(description, Mapping):
        return expand(description, overrides, Path())
    return expand(read_toml(description), overrides, as_path(description).parent)


def _store(out: Path, name: str, rows: str, run_file: bytes | None) -> None:
    """The record goes last, and marks the run as done."""
    if run_file is not None:
        with replacing(out / "runs" / f"{name}.nc") as temporary:
            temporary.write_bytes(run_file)
    with replacing(out / "runs" / f"{name}.json") as temporary:
        temporary.write_text(json.dumps({"bytes": len(run_file or b""), "rows": json.loads(rows)}))


def _stored(out: Path, name: str) -> list[dict[str, Any]] | None:
    """A run whose files are gone or cut short is done again."""
    try:
        record = json.loads((path := out / "runs" / f"{name}.json").read_text())
        is_whole = not record["bytes"] or path.with_suffix(".nc").stat().st_size == record["bytes"]
    except (OSError, ValueError, KeyError):
        return None
    return record["rows"] if is_whole else None


def _table(cases: list[Case], names: list[str], found: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        case.labels | {"run": name} | row
        for case, name in zip(cases, names, strict=True)
        for row in found[name] or [{"error": "The sweep stopped before this run."}]
    ]
    labels = list(dict.fromkeys(key for case in cases for key in case.labels))
    middle = [
        key for key in dict.fromkeys(key for row in rows for key in row) if key not in (*labels, *BOOKKEEPING)
    ]
    return pd.DataFrame(rows, columns=[*labels, *middle, *BOOKKEEPING])
