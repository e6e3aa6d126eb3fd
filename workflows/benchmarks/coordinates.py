"""The transformer beside other processes and fitted Gaussian processes, with one to five coordinates.

Each task is a Matérn-5/2 process with length scales, an amplitude and a noise of its own. Half of its points
are the context. The fitted processes have the true form of kernel, and the true one knows its parameters too.
"""

import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
from common import command_line, write
from gaussian_processes import figures, fitted, predicted

import ppl_models as ppl

POINTS = 64


def kernel(logs: Any, x: Any, xp: Any = jnp) -> Any:
    scaled = xp.sqrt(5 * xp.sum(((x[:, None] - x) / xp.exp(logs[2:])) ** 2, axis=-1) + 1e-12)
    curve = (1 + scaled + scaled**2 / 3) * xp.exp(-scaled)
    return xp.exp(2 * logs[0]) * curve + xp.exp(2 * logs[1]) * xp.eye(len(x))


def tasks(count: int, axes: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their parameters, points and values. The length scales grow with the gaps between the points."""
    rng, usual = np.random.default_rng([seed, axes]), np.log([1, 0.1, *[3 * POINTS ** (-1 / axes)] * axes])
    logs, x = usual + rng.uniform(-0.7, 0.7, (count, axes + 2)), rng.random((count, POINTS, axes))
    roots = np.linalg.cholesky([kernel(*pair, np) for pair in zip(logs, x, strict=True)])
    return logs, x, np.einsum("tij,tj->ti", roots, rng.normal(size=(count, POINTS)))


def as_table(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    places = {f"x{axis}": values.ravel() for axis, values in enumerate(np.moveaxis(x, -1, 0))}
    return pd.DataFrame({"task": np.repeat(np.arange(len(y)), y.shape[1]), **places, "y": y.ravel()})


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore")
    rows, half = [], POINTS // 2
    for axes in budget["axes"]:
        (_, *training), (truth, x, y) = tasks(budget["training"], axes, 0), tasks(budget["test"], axes, 1)
        shared = fitted(kernel, training[0][:256], training[1][:256], [np.log([1, 0.2, *[0.5] * axes])], 100)
        own = [
            fitted(kernel, *pair, [shared], 20)
            for pair in zip(x[:, None, :half], y[:, None, :half], strict=True)
        ]
        for method, each in {
            "true GP": truth,
            "GP, shared": [shared] * len(x),
            "GP for each task": own,
        }.items():
            moments = [predicted(kernel, *three) for three in zip(each, x, y[:, :half], strict=True)]
            rows.append({"axes": axes, "method": method} | figures(y[:, half:], *np.swapaxes(moments, 0, 1)))
        table, context, targets = (
            as_table(*training),
            as_table(x[:, :half], y[:, :half]),
            as_table(x[:, half:], y[:, half:]),
        )
        for model in ("tnp", "convcnp" if axes == 1 else "acnp"):
            settings, coords = {"train.steps": budget[f"steps.{model}"]}, list(table.columns[1:-1])
            run = ppl.fit(table, "y", series="task", coords=coords, model=model, settings=settings)
            found = run.using({"score.extrapolate": True}).predict(targets, context=context)
            about = {
                "axes": axes,
                "method": model,
                "steps": run.check().facts["steps"],
                "seconds": run.record.seconds,
            }
            rows.append(about | figures(found.y, found["mean"], found.sd))
            write(rows, out / "coordinates.csv", budget)


if __name__ == "__main__":
    main()
