"""`ppl predict` on 1,000 rows as a whole process, beside one that only imports the libraries."""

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
from common import in_fresh_process, table
from racing import Result, Results

import ppl_models as ppl


def prepared(name: str, seed: int, folder: Path) -> np.ndarray:
    """The default run on a table, and what it should predict."""
    warnings.simplefilter("ignore")
    rows = table(name)
    (run := ppl.fit(rows, rows.columns[-1], seed=seed)).save(folder / "run.nc")
    (new := rows.sample(1000, replace=True, random_state=seed)).to_csv(folder / "rows.csv", index=False)
    return run.predict(new).upper.to_numpy()


def prediction(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """The median of five, after a first call has filled the command's compilation cache."""
    for name in dict.fromkeys(["example:gap", budget["tables"][-1]]):
        if (work := f"`ppl predict`, 1,000 rows of {name.removeprefix('example:')}") in done:
            continue
        with tempfile.TemporaryDirectory() as folder:
            expected = in_fresh_process(prepared, name, seed, Path(folder))
            environment = {key: value for key, value in os.environ.items() if "COMPILATION_CACHE" not in key}
            commands = (
                ["-m", "ppl_models", "predict", "run.nc", "rows.csv", "--out", "out.csv"],
                ["-c", "import jax, numpyro, xarray"],
            )
            times = []
            for command in commands * 6:
                start = time.perf_counter()
                options: Any = {"cwd": folder, "env": environment | {"XDG_CACHE_HOME": folder}}
                subprocess.run([sys.executable, *command], check=True, capture_output=True, **options)
                times.append(time.perf_counter() - start)
            is_right = np.allclose(pd.read_csv(Path(folder) / "out.csv").upper, expected)
        ours, bare = np.median(np.reshape(times[2:], (-1, 2)), axis=0)
        answer = f"{'as' if is_right else 'NOT as'} in Python; the first call took {times[0]:.1f} s"
        yield [Result(work, ours, answer, is_right, "importing JAX, NumPyro and xarray", bare, 0.5)]
