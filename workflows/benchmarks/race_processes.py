"""Neural processes beside `neuralprocesses` on PyTorch.

A step is Adam's, on 16 tasks of up to 50 context points and 50 targets, with 64 cells to a unit and 64
channels; or on 16 images of 28 × 28, where, as for `tnp`, the peer is the same network in plain PyTorch.
Ours include drawing the tasks, and the peer's do not.
"""

import time
import warnings
from typing import Any

import jax
import numpy as np
import xarray as xr
from common import in_fresh_process
from racing import Result, Results, peer

import ppl_models as ppl
from ppl_models.compilation import jit
from ppl_models.data.datasets.processes import Process
from ppl_models.data.grids.training_tasks import grid_tasks
from ppl_models.data.preprocessor import Roles
from ppl_models.data.series.training_data import process_layout
from ppl_models.data.settings import DataSettings
from ppl_models.data.training_tasks import TaskSampler
from ppl_models.models.processes.settings import GridSettings, SeriesSettings
from ppl_models.training.parallel import advance
from ppl_models.training.settings import TrainSettings
from ppl_models.training.trainer import Trainer

PROCESS = Process("matern", noise_variance=0.05)
NETWORKS = {
    "separable": {"preset": "thesis"},
    "separable latent": {"name": "convlnp", "preset": "thesis"},
    "unet": {"width": 64, "spacing": 1 / 64},
    "attention": {"name": "acnp", "width": 128, "depth": 3},
    "tnp": {"name": "tnp", "width": 64, "depth": 3},
}
IN_PLAIN_PYTORCH = {"images": "image_convcnp", "tnp": "tnp"}
ADAM = {"optimiser": "adam", "learning_rate": 3e-4}
PARTICLES = 20

_TIMINGS = 3
_GAP = 0.02  # nats a point


def trainer_of(name: str, steps: int) -> tuple[Trainer, TaskSampler]:
    if name == "images":
        return on_images(steps)
    architecture = SeriesSettings(**NETWORKS[name]).build(process_layout(PROCESS))
    return Trainer(architecture, TrainSettings(**ADAM, particles=PARTICLES), steps), PROCESS


def on_images(steps: int) -> tuple[Trainer, TaskSampler]:
    images = xr.DataArray(np.random.default_rng(0).random((256, 28, 28)), name="grey")
    model = GridSettings(preset="thesis", noise_floor=0.1)
    settings = TrainSettings(**ADAM, validation_share=0.1, window=28, context_share=(0.01, 0.5))
    with grid_tasks(
        images, Roles("grey"), DataSettings(standardize=False), settings, model.traits(), 0
    ) as tasks:
        return Trainer(model.build(tasks.layout), settings, steps), jax.device_put(tasks.sampler)


def our_steps(name: str, steps: int, seed: int) -> dict[str, Any]:
    trainer, sampler = trainer_of(name, steps * (_TIMINGS + 1))
    state, times = trainer.start(trainer.architecture.assemble(seed)), []
    tasks, validate = sampler.draw(jax.random.key(99), 16), jit(Trainer.validate)
    before = validate(trainer, state.network, tasks)
    for until in steps * np.arange(1, _TIMINGS + 2, dtype="int32"):
        start = time.perf_counter()
        state, _ = jax.block_until_ready(advance(trainer, state, sampler, jax.random.key(seed), until))
        times.append(1000 * (time.perf_counter() - start) / steps)
    size = sum(leaf.size for leaf in jax.tree.leaves(state.network))
    gain = float(validate(trainer, state.network, tasks) - before)
    return {"ms": np.median(times[1:]), "parameters": size, "gain": gain}


def steps(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    for name in budget["networks"]:
        if (work := f"A training step: {name}") in done:
            continue
        count = max(budget["steps"] // (10 if "latent" in name else 1), 1)
        ours, theirs = in_fresh_process(our_steps, name, count, seed), {"ms": np.nan, "parameters": 0}
        script = IN_PLAIN_PYTORCH.get(name, "neuralprocesses")
        beside = "PyTorch" if name in IN_PLAIN_PYTORCH else "`neuralprocesses`"
        if "peer_python" in budget:
            settings = {
                "network": name,
                "steps": count,
                "timings": _TIMINGS,
                "particles": PARTICLES,
                "seed": seed,
            }
            theirs = peer(budget["peer_python"], script, settings | NETWORKS.get(name, {}))
        sizes = f"{ours['parameters']:,} parameters, to their {theirs['parameters']:,}"
        answer = f"{sizes}; gains {ours['gain']:.2g} nats"
        yield [Result(work, ours["ms"], answer, ours["gain"] > 0, beside, theirs["ms"], "ms")]


def test_tasks() -> tuple[Any, Any, float]:
    context, targets = PROCESS.tables(512, seed=12345)
    return context, targets, PROCESS.exact(targets, context).log_likelihood.mean()


def our_gap(steps: int, seed: int) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    run, (context, targets, best) = ppl.fit(PROCESS, settings={"train.steps": steps}, seed=seed), test_tasks()
    score = run.using({"score.autoregressive": False}).score(targets, context=context)
    return run.record.seconds, best - score.log_likelihood


def accuracy(budget: dict[str, Any], seed: int, done: set[str]) -> Results:
    """Each library's own ConvCNP and recipe, scored on the same tasks."""
    if (work := f"ConvCNP to within {_GAP} nats of the GP's marginals") in done:
        return
    for count in budget["accuracy_steps"]:
        seconds, gap = in_fresh_process(our_gap, count, seed)
        if gap <= _GAP:
            break
    context, targets, best = test_tasks()
    settings = {"network": "unet", "seed": seed, "aim": best - _GAP}
    settings["patience"] = budget["patience.neuralprocesses"] * seconds
    theirs = peer(budget["peer_python"], "neuralprocesses", settings, context=context, targets=targets)
    their_gap = best - theirs["log_likelihood"]
    answer = f"{gap:.3f} after {count:,} steps; theirs {their_gap:.3f}"
    yield [
        Result(
            work, seconds, answer, gap <= _GAP, "`neuralprocesses`", theirs["seconds"], "s", their_gap > _GAP
        )
    ]
