"""What the races share. Each takes a budget, a seed and the work that is done, and yields its results."""

import json
import math
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

BDE = {"n_members": 4, "hidden_layers": [16, 16], "warmup_steps": 20_000, "n_samples": 5000}
BDE |= {"n_thinning": 10, "epochs": 200, "patience": 10}


class Result(NamedTuple):
    """The costs are `ours` and `theirs`. A peer that `is_cut_off` had not finished by then."""

    work: str
    ours: float
    answer: str
    is_right: bool
    beside: str = ""
    theirs: float = math.nan
    unit: str = "s"
    is_cut_off: bool = False


Results = Iterator[list[Result]]


def peer(python: str, name: str, settings: dict[str, Any], **arrays: Any) -> dict[str, Any]:
    """What a script in `peers` prints, given a file of arrays and its settings."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "arrays.npz", **arrays)
        command = [python, Path(__file__).parent / f"peers/run_{name}.py", path, json.dumps(settings)]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"The peer failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def split_arrays(*parts: Any) -> dict[str, np.ndarray]:
    """Of a training and a test table whose last column is the target."""
    training, test = (part.to_numpy() for part in parts)
    return {"x": training[:, :-1], "y": training[:, -1], "x_test": test[:, :-1], "y_test": test[:, -1]}
