"""Small neural processes, and tasks for them."""

import jax
import numpy as np

from ppl_models.data.series.layout import Layout
from ppl_models.data.task import Points, Task
from ppl_models.inference.processes.batching import Trained
from ppl_models.models.processes.architecture import Architecture
from ppl_models.models.processes.assembly import assemble
from ppl_models.models.processes.settings import ProcessSettings


def untrained(name, axes=1, targets=1, sides=0, **settings):
    """With every parameter shaken, so that no zero bias hides a fault."""
    layout = Layout((4.0,) * axes, (0.5,) * axes, (1.0,) * axes, 40, (1.0,) * targets, sides, is_table=True)
    plan = Architecture.of(ProcessSettings(name=name, **{"width": 8, "depth": 2} | settings), layout)
    rng = np.random.default_rng(0)
    shaken = jax.tree.map(
        lambda leaf: (leaf + 0.1 * rng.normal(size=leaf.shape)).astype("f"), assemble(plan, 0)
    )
    return Trained(plan, shaken)


def random_task(context, targets, seed=0, axes=1, columns=1, sides=0):
    rng = np.random.default_rng(seed)

    def points(count):
        x, side, y = (rng.uniform(-2, 2, (count, size)) for size in (axes, sides, columns))
        return Points(x, side, y, np.zeros(y.shape), np.ones(y.shape, bool))

    return Task(points(context), points(targets))
