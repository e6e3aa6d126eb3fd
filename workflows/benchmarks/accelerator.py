"""The same work on an accelerator and on the CPU beside it: chains, training steps and whole fits.

The two sides run at once, each on half of the cores. Without an accelerator, `--set device=cpu` rehearses it.
"""

import os
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd
from common import command_line, in_fresh_process, write
from race_processes import our_steps

import ppl_models as ppl
from ppl_models.data.preprocessor import Roles
from ppl_models.devices import cores, on_device
from ppl_models.inference.mcmc.chains import chain_pool
from ppl_models.inference.mcmc.collapsed import ensemble as collapsed
from ppl_models.inference.mcmc.collapsed.warmup import warm_up
from ppl_models.inference.mcmc.microcanonical import ensemble as microcanonical
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import Problem, read_rows

Figures = dict[str, Any]


def table(rows: int, seed: int = 0) -> pd.DataFrame:
    x = (rng := np.random.default_rng(seed)).normal(size=(rows, 5))
    return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 2, 0.3))


@jax.default_matmul_precision("highest")
def evaluation(sampler: str, rows: int, chains: int) -> Figures:
    """The time in which all the chains make one evaluation each, once they are compiled."""
    is_collapsed = sampler == "collapsed"
    config = resolve(settings={"model.likelihood": "gaussian" if is_collapsed else "heteroscedastic"})
    task = Problem.of(read_rows(table(rows), Roles(["y"]), config), config)
    with chain_pool(chains, sampler, 1, double=is_collapsed) as pool:
        given = task.model, task.data, jax.random.key(0), pool
        if is_collapsed:
            warm_up(ensemble := collapsed.Ensemble(*given), 500, negligible=0)
        else:
            (ensemble := microcanonical.Ensemble(*given)).leapfrogs = 10
        ensemble.draw(1)
        start, before = time.perf_counter(), ensemble.evaluations
        ensemble.draw(1)
        milliseconds = 1000 * (time.perf_counter() - start) / (ensemble.evaluations - before)
    return {"milliseconds": milliseconds, "multiplications": rows * task.model.work}


def step(network: str, steps: int) -> Figures:
    found = our_steps(network, steps, 0)
    return {"milliseconds": found["ms"], "gain": found["gain"]}


def fit(backend: str, rows: int, chains: int) -> Figures:
    """With the default model and budget."""
    run = ppl.fit(table(rows), "y", inference=backend, settings={f"inference.{backend}.chains": chains})
    score = run.score(table(1000, seed=1))
    return {"log_likelihood": score.log_likelihood, "converged": run.check().converged}


def measured(device: str, share: tuple[int, ...], jobs: list[tuple[Callable[..., Figures], Any]]) -> list:
    """`seconds` is the whole job, with its compilation."""
    os.sched_setaffinity(0, share)
    warnings.simplefilter("ignore")
    jax.config.update("jax_platforms", "cpu" if device.startswith("cpu") else None)
    rows = []
    with on_device(device):
        for function, arguments in jobs:
            start, work = time.perf_counter(), " ".join(map(str, [function.__name__, *arguments]))
            figures = function(*arguments)
            about = {"work": work, "device": device, "cores": len(share)}
            rows.append(about | {"seconds": time.perf_counter() - start} | figures)
            print(rows[-1], flush=True)
    return rows


def main() -> None:
    budget, out = command_line(__file__, __doc__)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    jobs = [(kind, arguments) for kind in (evaluation, step, fit) for arguments in budget[kind.__name__]]
    half = max(len(cores()) // 2, 1)
    with ThreadPoolExecutor(2) as pool:
        sides = [
            pool.submit(in_fresh_process, measured, device, share, jobs)
            for device, share in (("cpu", cores()[:half]), (budget["device"], cores()[-half:]))
        ]
        pairs = zip(*(side.result() for side in sides), strict=True)
    write([row for pair in pairs for row in pair], out / "accelerator.csv", budget)


if __name__ == "__main__":
    main()
