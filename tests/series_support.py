"""Small neural processes, and tasks for them."""

from dataclasses import replace

import jax
import numpy as np

from ppl_models.data.task import Points, Seed, Task, stacked
from ppl_models.data.training_tasks import Layout
from ppl_models.models.processes.settings import SeriesSettings
from ppl_models.predictors.registry import amortised
from ppl_models.predictors.settings import ScoreSettings


def untrained(name, axes=1, targets=1, sides=0, objective="ml", **settings):
    """With every parameter shaken, so that no zero bias hides a fault."""
    lengths = {"span": (4.0,) * axes, "gap": (0.5,) * axes, "unit": (1.0,) * axes}
    layout = Layout(40, targets, sides, level_sd=(1.0,) * targets, **lengths)
    architecture = SeriesSettings(name=name, **{"width": 8, "depth": 2} | settings).build(layout, objective)
    rng = np.random.default_rng(0)
    shaken = jax.tree.map(
        lambda leaf: (leaf + 0.1 * rng.normal(size=leaf.shape)).astype("f"), architecture.assemble(0)
    )
    return amortised(architecture)(architecture=architecture, network=shaken)


def random_task(context, targets, seed=0, axes=1, columns=1, sides=0):
    rng = np.random.default_rng(seed)

    def points(count):
        x, side, y = (rng.uniform(-2, 2, (count, size)) for size in (axes, sides, columns))
        return Points(x, side, y, np.zeros(y.shape), np.ones(y.shape, bool))

    return Task((points(context),), points(targets))


def copies(task, count):
    """Each with another seed."""
    return [replace(task, seed=Seed(seed)) for seed in range(count)]


def padded(tasks, size):
    return Task(
        (stacked([task.context for task in tasks], size),), stacked([task.target for task in tasks], size)
    )


def joint(predictor, tasks, **settings):
    return predictor.using(ScoreSettings(**settings)).joint(tasks)


def mixtures(predictor, tasks):
    """One for each task, in order."""
    return [mixture for _, mixture in sorted(predictor.marginals(tasks), key=lambda pair: pair[0][0])]
