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
from ppl_models.results import Result, plain
from ppl_models.settings import flatten, read_toml
from ppl_models.sweeps.case import Case, CaseHasher
from ppl_models.sweeps.cluster import outcomes
from ppl_models.sweeps.grid import expand
from ppl_models.sweeps.preflight import require_named_columns
from ppl_models.sweeps.worker import BOOKKEEPING, Job, Outcome

TABLE = "results.csv"
_RESULTS = table_kind("a sweep's table", lambda names, _: tuple(names[-len(BOOKKEEPING) :]) == BOOKKEEPING)

Description = PathLike | Mapping[str, Any]
Rows = list[dict[str, Any]]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep(Result):
    """What `sweep` returns.

    Attributes:
        runs: The number of runs in the sweep.
        reused: How many of them the folder held already.
        failures: For each run that failed, its labels and its `error`.
        table: The rows of every case in order, each with its labels and its `run`. A failure has an `error`.
    """

    runs: int
    reused: int
    failures: list[dict[str, Any]]
    table: pd.DataFrame = field(repr=False, compare=False)
    out: Path = field(repr=False)

    def file(self, run: str) -> Path:
        """Find the file of one run.

        Args:
            run: A name from the table's column `run`.

        Returns:
            The path to give to `load`. There is no file if the run failed, or if its job kept none.
        """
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
        workers: That cluster's size, by default one for each core or GPU. With 0, this process does the work.
        settings: Settings for every run, which override the description's.
        seed: One seed to use in place of the description's.
        job: A function of a `Case` to run in place of one fit and its scores. It returns a row as a dict, or
            several as anything that makes a DataFrame.

    Returns:
        The table of results, and the runs that failed. A failed run does not stop the others.

    Raises:
        InputError: Before any fit, if the description, a file, the scheduler or `out` cannot be used.
        OSError: If the scheduler goes away or a result cannot be written. Finished runs are kept.
    """
    if workers is not None and (scheduler is not None or workers < 0):
        raise InputError("Give either the address of a scheduler, or a number of workers from 0 up.")
    out, overrides = as_path(out), flatten(settings or {}) | ({} if seed is None else {"seed": seed})
    parts: Any = description if isinstance(description, list | tuple) else [description]
    cases = [case for part in parts for case in _cases(part, overrides)]
    names = list(map(CaseHasher(job), cases))
    check_output(out / TABLE, _RESULTS)
    check_output(out / "runs" / TABLE, _RESULTS)
    if job is None:
        require_named_columns(cases)
    with exclusive(out / TABLE):
        (out / "runs").mkdir(parents=True, exist_ok=True)
        found = {name: _stored(out, name) for name in names}
        missing = {name: case for name, case in zip(names, cases, strict=True) if found[name] is None}
        logger.info("%s of %s run(s) are still to do.", f"{len(missing):,}", f"{len(found):,}")
        try:
            for count, (name, outcome) in enumerate(outcomes(missing, job, scheduler, workers), 1):
                found[name] = _store(out, name, outcome)
                labels = ", ".join(f"{key} {value}" for key, value in missing[name].labels.items())
                state = "done" if outcome.error is None else "FAILED"
                logger.info("%d/%d %s: %s", count, len(missing), state, labels)
        finally:
            save_table([table := _table(cases, names, found)], out / TABLE, _RESULTS, DataSettings())

    if "converged" in table and (count := table.run[table.converged.eq(False)].nunique()):
        message = f"{count} run(s) have not converged. See the columns converged and warnings."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    firsts = {name: (found[name] or [{}])[0] for name in missing}
    failures = [plain(missing[name].labels) | row for name, row in firsts.items() if "error" in row]
    return Sweep(len(found), len(found) - len(missing), failures, table, out)


def _cases(description: Description, overrides: Mapping[str, Any]) -> list[Case]:
    if isinstance(description, Mapping):
        return expand(description, overrides, Path())
    return expand(read_toml(description), overrides, as_path(description).parent)


def _store(out: Path, name: str, outcome: Outcome) -> Rows:
    """Write a finished run's files, and return its rows. The JSON file goes last, and marks it as done."""
    if outcome.error is not None:
        return [{"error": outcome.error}]
    if outcome.run_file is not None:
        with replacing(out / "runs" / f"{name}.nc") as temporary:
            temporary.write_bytes(outcome.run_file)
    rows = json.loads(outcome.rows)
    with replacing(out / "runs" / f"{name}.json") as temporary:
        temporary.write_text(json.dumps({"bytes": len(outcome.run_file or b""), "rows": rows}))
    return rows


def _stored(out: Path, name: str) -> Rows | None:
    """A run whose files are gone or cut short is done again."""
    try:
        record = json.loads((path := out / "runs" / f"{name}.json").read_text())
        is_whole = not record["bytes"] or path.with_suffix(".nc").stat().st_size == record["bytes"]
    except (OSError, ValueError, KeyError):
        return None
    return record["rows"] if is_whole else None


def _table(cases: list[Case], names: list[str], found: Mapping[str, Rows | None]) -> pd.DataFrame:
    rows = [
        case.labels | {"run": name} | row
        for case, name in zip(cases, names, strict=True)
        for row in found[name] or [{"error": "The sweep stopped before this run."}]
    ]
    labels = list(dict.fromkeys(key for case in cases for key in case.labels))
    keys = dict.fromkeys(key for row in rows for key in row)
    middle = [key for key in keys if key not in (*labels, *BOOKKEEPING)]
    return pd.DataFrame(rows, columns=[*labels, *middle, *BOOKKEEPING])
