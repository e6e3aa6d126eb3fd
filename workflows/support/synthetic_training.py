"""What the synthetic workflows share: the tasks, the names of the models, and training that resumes."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from benchmarks.common import cached_rows, digest, fitted_once

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS
from ppl_models.models.processes.architecture import CONVOLUTIONAL
from ppl_models.settings import section

REGIMES = ("interpolation", "beyond", "extrapolation")

_THESIS_FIELDS = {"eq": 2, "matern": 2, "noisy-mixture": 4, "weakly-periodic": 4, "sawtooth": 16}


def test_process(table: str, name: str, regime: str) -> ppl.Process:
    """`table` is 5.1 or 5.3 of Foong (2022), or `later` for the benchmark of Bruinsma (2022)."""
    saw, far = name == "sawtooth", ((-4.0, -2.0), (2.0, 4.0))
    if table == "5.1":
        process = ppl.Process(name, context=(3, 50), targets=(3, 50))
    elif table == "5.3":
        process = ppl.Process(name, context=(0, 10), targets=(100, 100) if saw else (50, 50))
    elif saw:
        process, far = ppl.Process("sharp-sawtooth", context=(0, 75), targets=(100, 100)), ((2.0, 6.0),)
    else:
        process, far = ppl.Process(name, noise_variance=0.05, context=(0, 30)), ((2.0, 6.0),)
    if regime == "beyond":
        return replace(process, context_range=(2.0, 6.0), target_ranges=((2.0, 6.0),))
    return replace(process, target_ranges=far) if regime == "extrapolation" else process


def ceilings(process: ppl.Process, context: pd.DataFrame, targets: pd.DataFrame) -> dict[str, float]:
    """The true GP's scores on the same tasks, for each target point."""
    if process.name not in KERNELS:
        return {}
    means = process.exact(targets, context).groupby("task").mean().mean()
    return {"exact_marginal": means.log_likelihood, "exact_joint": means.joint_log_likelihood}


def trained(row: str, budget: dict[str, Any], out: Path, **others: Any) -> ppl.Run:
    """A row is `FAMILY/PROCESS/MODEL[-OBJECTIVE][@PRESET]`, with the family `thesis` or `later`.

    A run with `others` among its settings is kept apart, so that no figure takes it for the row's own.
    """
    process, settings = _recipe(row, budget)
    settings |= others
    path = out / ("variants" if others else "runs") / f"{row.replace('/', '_')}-{digest(settings)}.nc"
    return fitted_once(path, process, settings=settings)


def scored(
    function: Callable[..., list[dict[str, Any]]], row: str, budget: dict[str, Any], out: Path, *more: Any
) -> pd.DataFrame:
    """The result of `function(row, budget, out, *more)`, which replaces any earlier one for that row."""
    name = "_".join([function.__name__, row.replace("/", "_"), *map(str, more)])
    path = out / "jobs" / f"{name}-{digest([_recipe(row, budget)[1], section(budget, 'test')])}.nc"
    return cached_rows(path, function, (row, budget, out, *more), True, row=row, budget=budget["budget"])


def _recipe(row: str, budget: dict[str, Any]) -> tuple[ppl.Process, dict[str, Any]]:
    if row.count("/") != 2 or row.split("/")[0] not in ("thesis", "later"):
        raise SystemExit(
            f"Cannot read the row {row!r}. Write it as thesis/matern/convlnp-ml or later/eq/cnp."
        )
    family, name, label = row.split("/")
    label, _, preset = label.partition("@")
    model, _, objective = label.partition("-")
    settings: dict[str, Any] = {"model.name": model, "train.patience": 40}
    settings |= {"train.objective": objective} if objective else {}
    if family == "later":
        process = test_process("later", name, "interpolation")
    elif preset in ("thesis-small", "thesis-xl") or model in ("cnp", "acnp"):
        process = test_process("5.1", name, "interpolation")
    else:
        most = 100 if name == "sawtooth" else 50
        process = ppl.Process(name, context=(0, most), targets=(most, most))
    if preset:
        rate = {"thesis-small": 3e-4, "thesis-xl": 1e-3}.get(
            preset, 3e-4 if process.targets[0] == 3 else 5e-4
        )
        settings |= {"model.preset": preset, "train.optimiser": "adam", "train.schedule": "constant"}
        settings |= {"train.learning_rate": rate, "train.weight_decay": 0.0}
        if objective:
            settings |= {"train.particles": 20 if objective == "ml" else 5, "train.low_noise_share": 0.2}
        if preset == "thesis" and model in CONVOLUTIONAL:
            settings["model.receptive_field"] = _THESIS_FIELDS[name]
    for scope in ("all", model, label, preset or "default", f"{family}/{name}", row):
        settings |= section(budget, f"settings.{scope}")
    return process, settings
