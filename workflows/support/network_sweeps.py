"""What the network experiments share: the thesis's model, and running a sweep under a budget."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from benchmarks.common import command_line, save_summary, table

import ppl_models as ppl

THESIS = {"data.standardize": False, "model.width": 50, "model.activation": "relu", "model.bias_scale": 1}
PLAIN_ENSEMBLE = {"inference.ensemble": {"members": 5, "randomised": False}}


def start(script: str, description: str | None) -> tuple[dict[str, Any], Path]:
    """`--set scheduler=ADDRESS` or `workers=N` says where the sweeps run."""
    (logger := logging.getLogger("ppl_models.sweeps")).setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)  # Every table has a column for it.
    sns.set_theme("notebook", "ticks", "colorblind", font_scale=0.85, rc={"legend.frameon": False})
    return command_line(script, description, optional=("scheduler", "workers", "settings."))


def as_in_thesis(steps: int, particles: int) -> dict[str, Any]:
    """Appendix B's training of mean-field VI and of MC dropout."""
    common = {"preset": "thesis", "max_steps": steps}
    return {"inference.svi": common | {"particles": particles}, "inference.dropout": common}


def swept(description: Any, budget: dict[str, Any], out: Path, job: Callable[..., Any] | None = None) -> Any:
    """The budget's `settings.*` beat the description's."""
    settings = {key[9:]: value for key, value in budget.items() if key.startswith("settings.")}
    where = {key: budget.get(key) for key in ("scheduler", "workers")}
    result = ppl.sweep(description, out / "sweep", settings=settings, job=job, **where)
    if result.failures:
        raise SystemExit("\n".join(["These runs failed:", *map(str, result.failures)]))
    return result


def save(rows: pd.DataFrame, path: Path, budget: dict[str, Any]) -> None:
    rows = rows.drop(columns=["warnings", "error", "run"], errors="ignore").assign(budget=budget["budget"])
    save_summary(rows, path)
    print(
        rows.drop(columns=["budget", "hardware"], errors="ignore").head(60).round(3).to_string(), flush=True
    )


def two_clusters(budget: dict[str, Any]) -> dict[str, Any]:
    return {"clusters": {"rows": table(budget["data"]), "target": "y"}}


def diagonal(points: int = 500) -> pd.DataFrame:
    """The dashed line of Figure 3.6, with its signed distance `along` from the origin."""
    x = np.linspace(-2, 2, points)
    return pd.DataFrame({"x1": x, "x2": x, "along": 2**0.5 * x})


def band(ax: Any, x: Any, mean: Any, sd: Any, colour: Any, label: str | None = None) -> None:
    ax.plot(x, mean, color=colour, label=label, linewidth=1.2)
    ax.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=colour, alpha=0.25, linewidth=0)
