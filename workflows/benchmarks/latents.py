"""Inferring the latents of a convlnp: its time for one series and for many, and its error beside the true GP.

The last study recovers a curve from interval averages, whose sensor has an unknown offset.
"""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import command_line, digest, fitted_once, timed_command, write
from numpyro.infer import MCMC, NUTS

import ppl_models as ppl
from ppl_models.data.datasets.processes import KERNELS
from ppl_models.plots.style import house_style

PROCESS = ppl.Process("eq", noise_variance=0.01)
SENSOR_NOISE, INTERVALS, EACH = 0.1, 8, 10


def timed(path: Path, inference: str, count: int) -> dict[str, Any]:
    """A whole `ppl score`, with nothing compiled beforehand."""
    context, targets = ppl.Process("eq", 0.01, context=(10, 30)).tables(count, seed=1)
    for name, rows in {"context": context, "targets": targets}.items():
        rows.to_csv(path.with_name(f"{name}.csv"), index=False)
    arguments = [
        "score",
        path.name,
        "targets.csv",
        "--context",
        "context.csv",
        "--inference",
        inference,
        "--json",
    ]
    cost, printed = timed_command(arguments, path.parent)
    score, exact = json.loads(printed), PROCESS.exact(targets, context).log_likelihood.mean()
    about = {"study": "score", "inference": inference, "series": count, "exact_log_likelihood": exact}
    return about | cost | {key: score[key] for key in ("log_likelihood", "coverage")}


def from_averages(run: ppl.Run, seed: int, draws: int, picture: Path | None) -> dict[str, Any]:
    x, rng, seen = np.linspace(-1.6, 1.6, INTERVALS * EACH), np.random.default_rng(seed), [12, 60]
    averaging, size = np.kron(np.eye(INTERVALS), np.full(EACH, 1 / EACH)), len(x)
    prior = np.block(
        [[np.asarray(KERNELS["eq"](x[:, None] - x), float), np.zeros((size, 1))], [np.zeros((1, size)), 1]]
    )
    design = np.vstack([np.eye(size + 1)[seen], np.column_stack([averaging, np.ones(INTERVALS)])])
    noise = np.array([PROCESS.noise_variance**0.5] * len(seen) + [SENSOR_NOISE] * INTERVALS)
    truth = rng.multivariate_normal(np.zeros(size + 1), prior, method="eigh")
    points, readings = np.split(observed := design @ truth + rng.normal(0, noise), [len(seen)])
    gain = prior @ design.T @ np.linalg.inv(design @ prior @ design.T + np.diag(noise**2))
    mean, sd = gain @ observed, np.sqrt(np.diag(prior - gain @ design @ prior))

    def model() -> None:
        curve = ppl.neural_process("curve", run, (x[seen], points), x)
        offset = numpyro.sample("offset", dist.Normal(0, 1))
        numpyro.sample("readings", dist.Normal(averaging @ curve + offset, SENSOR_NOISE), obs=readings)

    sampler = MCMC(
        NUTS(model, adapt_mass_matrix=False), num_warmup=draws // 5, num_samples=draws, progress_bar=False
    )
    sampler.run(jax.random.key(seed))
    found = np.column_stack([sampler.get_samples()[name] for name in ("curve", "offset")])
    if picture:
        with house_style():
            figure, ax = plt.subplots(figsize=(8, 3.2), layout="constrained")
            ax.fill_between(
                x, *np.quantile(found[:, :-1], [0.05, 0.95], axis=0), alpha=0.25, label="convlnp, 90%"
            )
            for side, label in ((-1.645, "exact GP, 90%"), (1.645, None)):
                ax.plot(x, (mean + side * sd)[:-1], "--", color="purple", linewidth=1, label=label)
            ax.plot(x, truth[:-1], color="black", linewidth=1, label="true curve")
            ax.hlines(
                readings,
                x[::EACH],
                x[EACH - 1 :: EACH],
                color="C1",
                linewidth=2.5,
                label="averages, with the offset",
            )
            ax.plot(x[seen], points, "o", color="black", label="context")
            figure.legend(loc="outside right center")
            figure.savefig(picture, dpi=90)
    error, ratio = (found.mean(axis=0) - mean) / sd, found.std(axis=0) / sd
    return {
        "study": "averages",
        "inference": "nuts",
        "seed": seed,
        "mean_error": np.sqrt(np.mean(error[:-1] ** 2)),
    } | {
        "sd_ratio": np.median(ratio[:-1]),
        "offset_error": error[-1],
        "offset_sd_ratio": ratio[-1],
    }


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    warnings.simplefilter("ignore")
    settings, rows = {"model.name": "convlnp", "train.steps": budget["steps"]}, []
    run = fitted_once(path := out / "runs" / f"latents-{digest(settings)}.nc", PROCESS, settings=settings)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    for inference, count in budget["timed"]:
        rows.append(timed(path, inference, count))
        write(rows, out / "latents.csv", budget)
    for seed in range(budget["curves"]):
        rows.append(from_averages(run, seed, budget["draws"], None if seed else out / "averages.png"))
        write(rows, out / "latents.csv", budget)


if __name__ == "__main__":
    main()
