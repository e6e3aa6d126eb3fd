"""Fits that are not exact, each beside the peer that a user would take. Times include compilation."""

import time
import warnings
from typing import Any

import numpy as np
from common import EVERY_ROW, in_fresh_process, table
from race_samplers import on_clusters, problem
from racing import BDE, Result, Results, peer, split_arrays

import ppl_models as ppl
from ppl_models.data.tables.splits import uci_split

_FIRST_SPLIT = 6  # The default model was developed on earlier splits.
_WINDOW = 1000


def fitted(name: str, split: int, settings: dict[str, Any]) -> dict[str, float]:
    warnings.simplefilter("ignore")
    (training, test), fit, start = uci_split(table(name), split), ppl.fit, time.perf_counter()
    run = fit(training, training.columns[-1], settings=EVERY_ROW | settings)
    seconds, score = time.perf_counter() - start, run.score(test)
    return {"seconds": seconds, "in_all": time.perf_counter() - start, "log_likelihood": score.log_likelihood}


def beside_bde(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    for name in budget["tables"]:
        if (work := f"`ppl fit` to the peer's test log-likelihood: {name}") in done:
            continue
        split = _FIRST_SPLIT + seed
        theirs = peer(budget["bde_python"], "bde", BDE, **split_arrays(*uci_split(table(name), split)))
        for chains, cap in budget["efforts"]:
            ours = in_fresh_process(
                fitted, name, split, {"inference.auto": {"chains": chains, "max_evaluations": cap}}
            )
            if is_there := ours["log_likelihood"] >= theirs["log_likelihood"]:
                break
        effort = f"{chains} chains of {cap:,} gradients"
        answer = f"{ours['log_likelihood']:.2f} from {effort}; theirs {theirs['log_likelihood']:.2f}"
        yield [Result(work, ours["seconds"], answer, is_there, "`sklearn-contrib-bde`", theirs["seconds"])]


def laplace(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """From the rows to scores on test rows, for one hidden layer of 100 SiLU units."""
    name, split = budget["tables"][-1], _FIRST_SPLIT + seed
    for structure in ("full", "kronecker"):
        if (work := f"Laplace, {structure}: fit, tune and predict {name}") not in done:
            settings = {"inference.name": "laplace", "inference.laplace.curvature": structure}
            ours = in_fresh_process(fitted, name, split, settings | {"model.bias_scale": 1})
            arrays = split_arrays(*uci_split(table(name), split))
            theirs = peer(
                budget["peer_python"], "laplace_torch", {"structure": structure, "seed": seed}, **arrays
            )
            answer = (
                f"test log-likelihood {ours['log_likelihood']:.2f}; theirs {theirs['log_likelihood']:.2f}"
            )
            is_right = ours["log_likelihood"] >= theirs["log_likelihood"]
            yield [Result(work, ours["in_all"], answer, is_right, "`laplace-torch`", theirs["seconds"])]


def our_elbos(name: str, depth: int, seed: int, steps: int) -> tuple[float, np.ndarray]:
    warnings.simplefilter("ignore")
    svi = {"local_reparameterisation": True, "particles": 1, "max_steps": steps}
    task = problem(name, on_clusters(depth) | {"inference.svi": svi}, seed)
    run = task.solve(task.config.method("svi"))
    return run.record.seconds, np.array(run.predictor.elbo)


def their_elbos(name: str, depth: int, seed: int, steps: int, particles: int) -> np.ndarray:
    """The seconds so far and the mean ELBO after each window of steps."""
    import jax
    from numpyro.infer import SVI, TraceMeanField_ELBO
    from numpyro.infer.autoguide import AutoNormal
    from numpyro.optim import Adam

    task, start, rows = problem(name, on_clusters(depth), seed), time.perf_counter(), []
    svi = SVI(task.model, AutoNormal(task.model), Adam(0.01), TraceMeanField_ELBO(particles))
    state = svi.init(jax.random.key(seed), task.data.x, task.data.y)
    window = jax.jit(
        lambda state: jax.lax.scan(
            lambda carry, _: svi.update(carry, task.data.x, task.data.y), state, length=_WINDOW
        )
    )
    for _ in range(steps // _WINDOW):
        state, losses = window(state)
        elbo = -np.asarray(losses).mean()
        rows.append((time.perf_counter() - start, elbo))
    return np.array(rows)


def variational(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """To within a nat of the best ELBO that the peer reaches. The thesis takes 32 draws, and NumPyro one."""
    for depth in budget["depths"]:
        if (work := f"Mean-field VI to the same ELBO, depth {depth}") in done:
            continue
        given, results = (budget["clusters"], depth, seed), []
        elbos = in_fresh_process(our_elbos, *given, 3 * budget["svi_steps"])[1]
        for particles in (32, 1):
            seconds, theirs = in_fresh_process(their_elbos, *given, budget["svi_steps"], particles).T
            level = theirs.max() - 1
            windows = 1 + np.argmax(elbos >= min(level, elbos.max()))
            our_seconds, reached = in_fresh_process(our_elbos, *given, int(windows * _WINDOW))
            answer, beside = (
                f"ELBO {reached[-1]:.1f}; theirs {level:.1f}",
                f"NumPyro SVI, {particles} draw(s)",
            )
            taken = seconds[np.argmax(theirs >= level)]
            results.append(Result(work, our_seconds, answer, bool(reached[-1] >= level), beside, taken))
        yield results
