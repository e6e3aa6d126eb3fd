"""Commands as whole processes, imports and all."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import in_fresh_process, table, timed_command
from racing import Result, Results

import ppl_models as ppl

_PREDICT = ["predict", "run.nc", "rows.csv", "--out", "out.csv"]
_EXACT_ROWS = 4000  # `predict` never interpolates so few.


def two_inputs(rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    a, b = rng.uniform(-2, 2, (2, rows))
    return pd.DataFrame(
        {"a": a, "b": b, "y": np.sin(2 * a) * np.cos(b) + 0.3 * b**2 + rng.normal(0, 0.1, rows)}
    )


def prepared(rows: pd.DataFrame, new: pd.DataFrame, seed: int, folder: Path) -> tuple[pd.DataFrame, float]:
    """Save the default run and the `new` rows. Gives their exact predictions, and the seconds those took."""
    warnings.simplefilter("ignore")
    (run := ppl.fit(rows, rows.columns[-1], seed=seed)).save(folder / "run.nc")
    new.to_csv(folder / "rows.csv", index=False)
    start = time.perf_counter()
    parts = [run.predict(new[first : first + _EXACT_ROWS]) for first in range(0, len(new), _EXACT_ROWS)]
    return pd.concat(parts, ignore_index=True), time.perf_counter() - start


def repeated(commands: list[list[str]], folder: str, repeats: int) -> tuple[np.ndarray, float]:
    """The median seconds of each, once a first call has filled the cache; and the seconds of that call."""
    environment = {key: value for key, value in os.environ.items() if "COMPILATION_CACHE" not in key}
    options: Any = {"cwd": folder, "env": environment | {"XDG_CACHE_HOME": folder}}
    times = []
    for command in commands * (repeats + 1):
        start = time.perf_counter()
        subprocess.run([sys.executable, *command], check=True, capture_output=True, **options)
        times.append(time.perf_counter() - start)
    return np.median(np.reshape(times, (-1, len(commands)))[1:], axis=0), times[0]


def prediction(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    if (work := "`ppl predict`, 1,000 rows") in done:
        return
    with tempfile.TemporaryDirectory() as folder:
        new = (rows := table("example:gap")).sample(1000, replace=True, random_state=seed)
        expected, _ = in_fresh_process(prepared, rows, new, seed, Path(folder))
        commands = [["-m", "ppl_models", *_PREDICT], ["-c", "import jax, numpyro, xarray"]]
        (ours, bare), first = repeated(commands, folder, 3)
        is_right = np.allclose(pd.read_csv(Path(folder) / "out.csv").upper, expected.upper)
    answer = f"as in Python; the first call took {first:.1f} s"
    yield [Result(work, ours, answer, is_right, "importing JAX, NumPyro and xarray", bare)]


def many_predictions(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """On one core."""
    if (work := f"`ppl predict`, {budget['predicted_rows']:,} rows of two inputs") not in done:
        yield [in_fresh_process(_many_predictions, work, budget["predicted_rows"], seed)]


def _many_predictions(work: str, rows: int, seed: int) -> Result:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder:
        new = two_inputs(rows, 100 + seed).drop(columns="y")
        exact, seconds = in_fresh_process(prepared, two_inputs(200, seed), new, seed, Path(folder))
        (ours,), first = repeated([["-m", "ppl_models", *_PREDICT]], folder, 3)
        errors = (
            (pd.read_csv(Path(folder) / "out.csv") - exact)[["lower", "upper"]].abs().div(exact.sd, axis=0)
        )
    worst = errors.to_numpy().max()
    answer = f"bounds within {worst:.1%} of an sd; the first call took {first:.1f} s"
    return Result(work, ours, answer, worst < 0.01, "every row exactly, without the imports", seconds)


def samplers(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    for backend in ("auto", "nuts", "hmc", "mclmc"):
        if (work := f"`ppl fit --inference {backend}`, 200 rows of two inputs") in done:
            continue
        with tempfile.TemporaryDirectory() as folder:
            two_inputs(200, seed).to_csv(Path(folder) / "rows.csv", index=False)
            command = ["fit", "rows.csv", "--target", "y", "--inference", backend, "--seed", str(seed)]
            cost, _ = timed_command([*command, "--out", "run.nc"], Path(folder))
            check = ppl.load(Path(folder) / "run.nc").check()
        answer = f"R-hat {check.r_hat:.3f}, ESS {min(check.ess_bulk, check.ess_tail):.0f}"
        yield [Result(work, cost["seconds"], answer, check.converged)]
