"""What a worker does with a case."""

import json
import os
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ppl_models.data.preprocessor import Roles
from ppl_models.data.tables.splits import hold_out
from ppl_models.errors import ConvergenceWarning, DataWarning, FitError, InputError, listing
from ppl_models.models.processes.architecture import PROCESSES
from ppl_models.predictors.posterior import Posterior
from ppl_models.results import plain
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import read_rows
from ppl_models.runs.score import Score
from ppl_models.runs.training_scores import score_without_test_rows
from ppl_models.sweeps.case import Case
from ppl_models.sweeps.placement import hardware

Job = Callable[[Case], Any]

BOOKKEEPING = ("job_seconds", "hardware", "warnings", "error", "run")

_ONE_AT_A_TIME = threading.Lock()  # NumPyro's handlers are one stack for the whole process.
_CHECKS = ("converged", "r_hat", "ess_bulk", "ess_tail", "elbo", "log_evidence")
_SCORES = (
    "basis",
    "log_likelihood",
    "log_likelihood_se",
    "joint_log_likelihood",
    "rmse",
    "coverage",
    "crps",
    "accuracy",
)


class Outcome(NamedTuple):
    """The `rows` as JSON and perhaps the bytes of a run file, or else an `error`."""

    rows: str = "[]"
    run_file: bytes | None = None
    error: str | None = None


def work(case: Case, job: Job | None) -> Outcome:
    with (
        _ONE_AT_A_TIME,
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            start, local = time.perf_counter(), case.unpacked(Path(folder))
            result = (job or fit_and_score)(local)
            rows = pd.DataFrame([result] if isinstance(result, dict | pd.Series) else result).to_dict(
                "records"
            )
            if taken := sorted({*case.labels, *BOOKKEEPING} & {key for row in rows for key in row}):
                raise InputError(f"The job returns {listing(taken)}, which the table has already. Rename it.")
            said = [str(one.message) for one in caught if one.category in (ConvergenceWarning, DataWarning)]
            about = {"job_seconds": time.perf_counter() - start, "hardware": hardware()}
            about["warnings"] = as_given(" ".join(list(dict.fromkeys(said))[-3:]), folder)
            for run in local.kept:
                run.save(path := Path(folder) / "run.nc")
            text = json.dumps([plain(row | about) for row in rows or [{}]], default=str)
            return Outcome(text, path.read_bytes() if local.kept else None)
        except (Exception, SystemExit) as error:  # It is the job's own failure, and must not stop the others.
            kind = "" if isinstance(error, InputError | FitError) else f"{type(error).__name__}: "
            return Outcome(error=kind + as_given(str(error), folder))


def fit_and_score(case: Case) -> dict[str, Any]:
    """On the test rows; without any, by leave-one-out where that is valid."""
    data, rows, test = case.data, None, case.data.get("test")
    if "target" not in data:
        raise InputError('The data set has no target. Name its column, as in target = "y".')
    if "holdout" in data:
        if case.settings.get("model.name") in tuple(PROCESSES):
            raise InputError("A holdout fraction splits rows, not series. Give a neural process test data.")
        frame = read_rows(
            data["rows"], Roles(data["target"], data.get("inputs")), resolve(case.settings)
        ).frame
        rows, test = hold_out(frame, data["holdout"], case.settings["seed"])
    case.keep(run := case.fit(rows))
    if test is not None:
        score: Score | None = run.score(test, context=data.get("context"))
    else:
        score = score_without_test_rows(run)
    values = run.check().to_dict() | (score.to_dict() if score else {})
    found = {key: values[key] for key in (*_CHECKS, *_SCORES) if values.get(key) is not None}
    found |= {"network": run.predictor.model.describe()} if isinstance(run.predictor, Posterior) else {}
    return found | {"seconds": run.record.seconds}


def as_given(message: str, folder: str) -> str:
    """Files by their own names, without the worker's folder."""
    for entry in Path(folder).iterdir():
        message = message.replace(f"{entry}{os.sep}", "")
    return message
