"""One cell of the synthetic tables, with the luck of its tasks taken out by the true process's score."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from support.synthetic_training import test_process

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS
from ppl_models.files import replacing

Place = tuple[str, str, str]  # a table, a process and a regime


def cell(run: ppl.Run, place: Place, tasks: int, most: int, out: Path) -> dict[str, Any]:
    """The joint log-likelihood for each target, on the first `tasks` of the `most` that any model gets.

    For a Gaussian process, its exact marginal score on each task is a control variate.
    """
    context, targets, exact = _tasks(place, most, out)
    context, targets = (rows[rows.task < tasks] for rows in (context, targets))
    with run.open_query(targets, context, None, is_scored=True) as query:
        batch = next(query.batches())
    joint, order = run.predictor.joint(batch.tasks), [int(name) for name in batch.names]
    scores = joint.log_density / [len(task.target.x) for task in batch.tasks]
    found = {"tasks": len(scores), "estimator": joint.estimator, "particles": joint.particles}
    if exact is None:
        return found | {"log_likelihood": scores.mean(), "se": scores.std(ddof=1) / len(scores) ** 0.5}
    luck = exact.exact_marginal[order].to_numpy() - exact.exact_marginal.mean()
    slope = np.polyfit(luck, scores, 1)[0]
    adjusted = scores - slope * luck
    variance = adjusted.var(ddof=1) / len(scores) + slope**2 * exact.exact_marginal.var() / most
    return found | {"log_likelihood": adjusted.mean(), "se": variance**0.5} | dict(exact.mean())


def _tasks(place: Place, count: int, out: Path) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
    """The context, the targets and any exact scores of each task. They are drawn once for all the models."""
    if not (path := out / "tasks" / f"{'_'.join(place)}_{count}.nc").exists():
        process = test_process(*place)
        parts = dict(zip(("context", "targets"), process.tables(count, seed=1), strict=True))
        if process.name in KERNELS:
            means = process.exact(parts["targets"], parts["context"]).groupby("task").mean()
            parts["exact"] = pd.DataFrame(
                {"exact_marginal": means.log_likelihood, "exact_joint": means.joint_log_likelihood}
            )
        with replacing(path) as temporary:
            xr.DataTree.from_dict({name: rows.to_xarray() for name, rows in parts.items()}).to_netcdf(
                temporary
            )
    with xr.open_datatree(path) as tree:
        parts = {name: node.to_dataset().to_dataframe() for name, node in tree.children.items()}
    return parts["context"], parts["targets"], parts.get("exact")
