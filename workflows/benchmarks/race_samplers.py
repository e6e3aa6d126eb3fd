"""The exact sampler: whether it converges, and how soon beside its peers. Times include compilation."""

import multiprocessing
import warnings
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from common import in_fresh_process, peak_gigabytes, table
from racing import Result, Results

from ppl_models.data.preprocessor import Roles
from ppl_models.data.tables.splits import uci_split
from ppl_models.diagnostics.convergence import Mixing, mixing_by_region
from ppl_models.runs.config import resolve
from ppl_models.runs.problem import Problem, read_rows

RELU_NAVAL = "55 rows of naval, ReLU"
SPLIT = ("yacht", "energy", "concrete", "power", "kin8nm")
THESIS = {"data.standardize": False, "model.width": 50, "model.activation": "relu", "model.bias_scale": 1}
ONE_LAYER = {"model.depth": 1, "model.likelihood": "gaussian"}
_PEERS = {"blackjax": "BlackJAX adjusted MCLMC", "nuts": "NumPyro NUTS"}
_GRACE = 3


def on_clusters(depth: int) -> dict[str, Any]:
    return THESIS | {
        "model.depth": depth,
        "model.weight_scale": {1: 4, 2: 3, 4: 2}[depth],
        "model.noise": 0.1,
    }


def split(name: str) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    if name not in (*SPLIT, RELU_NAVAL):
        return table(name), None
    if name in SPLIT:
        return uci_split(table(name), 0)
    rows = (rows := table("naval")).loc[:, rows.nunique() > 1]
    training, test = uci_split((rows - rows.mean()) / rows.std(), 0)
    return training[:55], test


def problem(name: str, settings: dict[str, Any], seed: int) -> Problem:
    rows = split(name)[0]
    if name == RELU_NAVAL:
        settings = THESIS | {"model.weight_scale": 2**0.5, "model.noise": 0.01} | settings
    config = resolve(settings=settings, seed=seed)
    return Problem.of(read_rows(rows, Roles([rows.columns[-1]]), config), config)


def measured(task: Problem, f: np.ndarray, seconds: float) -> dict[str, Any]:
    """`ess` is the least bulk ESS of f and of (f − mean)² over 30 probes."""
    mixing = Mixing.worst(list(mixing_by_region(f, task.data.probes.region).values()))
    some = f[:, :, np.linspace(0, f.shape[2] - 1, 30).astype(int)]
    both = np.concatenate([some, (some - some.mean(axis=(0, 1))) ** 2], axis=2)
    return {
        "seconds": seconds,
        "ess": array_stats.ess(both, chain_axis=0, draw_axis=1, method="bulk").min(),
        "converged": mixing.converged,
        "mixing": f"R-hat {mixing.r_hat:.3f}, ESS {min(mixing.ess_bulk, mixing.ess_tail):.0f}",
        "sd": f.std(axis=(0, 1)),
    }


def ours(name: str, settings: dict[str, Any], seed: int, label: str = "auto") -> dict[str, Any]:
    warnings.simplefilter("ignore")
    task = problem(name, settings, seed)
    run = task.solve(task.config.method(label))
    found = measured(task, run.predictor.draws_at(task.data.probes.x), run.record.seconds)
    return found | {"converged": run.check().converged, "gigabytes": peak_gigabytes()}


def _report(looks: Any, sampler: str, name: str, settings: dict[str, Any], seed: int, draws: int) -> None:
    """Send the measures of all the draws so far, after each round. The checks are not timed."""
    import jax
    import peer_samplers

    jax.config.update("jax_num_cpu_devices", peer_samplers.CHAINS)
    task, parts = problem(name, settings, seed), []
    at_probes = jax.jit(jax.vmap(jax.vmap(lambda sites: task.model.outputs(sites, task.data.probes.x)[:, 0])))
    looks.send({"seconds": 0.0, "converged": False, "mixing": "still tuning", "sd": np.nan})
    for seconds, sites in getattr(peer_samplers, sampler)(task.model, task.data.x, task.data.y, seed, draws):
        parts.append(np.asarray(at_probes(sites)))
        looks.send(measured(task, np.concatenate(parts, axis=1), seconds))


def theirs(*given: Any, patience: float | None = None) -> dict[str, Any]:
    """A peer in a fresh process: for one round, or until it converges or has had `patience` seconds.

    A round that is under way then may finish, unless it takes `_GRACE` times as long.
    """
    looks, sender = multiprocessing.Pipe(duplex=False)
    with sender:
        (
            process := multiprocessing.get_context("spawn").Process(target=_report, args=(sender, *given))
        ).start()
    try:
        found = looks.recv()
        while not found["converged"] and found["seconds"] <= (patience or 0):
            if patience and not looks.poll(_GRACE * patience - found["seconds"]):
                return found | {"seconds": _GRACE * patience}
            found = looks.recv()
        return found
    finally:
        process.kill()
        process.join()


def many_rows(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """A reference for the default model with one hidden layer, whose last layer can be integrated out."""
    for name in budget["large_tables"]:
        if (work := f"A reference with one hidden layer: {name}") not in done:
            cap = {"inference.reference.max_evaluations": budget["large_evaluations"]}
            our_fit = in_fresh_process(ours, name, ONE_LAYER | cap, seed, "reference")
            answer = f"{our_fit['mixing']}; {our_fit['gigabytes']:.1f} GB"
            yield [Result(work, our_fit["seconds"], answer, our_fit["converged"])]


def hard_models(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    cases = {"two clusters, depth 4": (budget["clusters"], on_clusters(4)), "penguins": ("penguins", {})}
    for title, (name, settings) in cases.items():
        if (work := f"`auto` converges within its cap: {title}") not in done:
            our_fit = in_fresh_process(ours, name, settings, seed)
            yield [Result(work, our_fit["seconds"], our_fit["mixing"], our_fit["converged"])]


def clusters(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    for depth in budget["depths"]:
        if (work := f"1,000 effective samples, two clusters, depth {depth}") not in done:
            given = (
                budget["clusters"],
                on_clusters(depth) | {"inference.auto.enough_draws": budget["nuts_draws"]},
                seed,
            )
            our_fit, peer = (
                in_fresh_process(ours, *given),
                theirs("nuts", *given, budget["nuts_draws"]),
            )
            ratio, (cost, their_cost) = (
                _sd_ratio(our_fit, peer),
                (1000 * one["seconds"] / one["ess"] for one in (our_fit, peer)),
            )
            answer, is_right = (
                f"{our_fit['mixing']}; sd ÷ theirs {ratio:.2f}",
                our_fit["converged"] and 0.9 < ratio < 1.1,
            )
            yield [Result(work, cost, answer, is_right, "NumPyro NUTS", their_cost)]


def convergence(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """All three sample the same model, with its scales and noise."""
    for name in budget["converged_tables"]:
        if (work := f"Convergence: {name}") in done:
            continue
        our_fit, results = in_fresh_process(ours, name, {}, seed, "reference"), []
        for sampler in budget["samplers"]:
            if not our_fit["converged"]:  # There is then nothing to race.
                results = [Result(work, our_fit["seconds"], our_fit["mixing"], False)]
                break
            patience = budget[f"patience.{sampler}"] * our_fit["seconds"]
            peer = theirs(sampler, name, {}, seed, budget["nuts_draws"], patience=patience)
            answer, ratio = f"{our_fit['mixing']}; theirs {peer['mixing']}", _sd_ratio(our_fit, peer)
            answer += f"; sd ÷ theirs {ratio:.2f}" if np.isfinite(ratio) else ""
            times = _PEERS[sampler], peer["seconds"]
            results.append(
                Result(
                    work, our_fit["seconds"], answer, our_fit["converged"], *times, "s", not peer["converged"]
                )
            )
        yield results


def _sd_ratio(our_fit: dict[str, Any], peer: dict[str, Any]) -> float:
    return float(np.median(our_fit["sd"] / peer["sd"]))
