"""Where a convolutional process lays its grid: tightly for training, and with room to spare afterwards."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.data.task import Task
from ppl_models.errors import InputError
from ppl_models.models.processes.architecture import Architecture
from ppl_models.nn.bodies import ConvolutionalBody
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid

MOST_CELLS = 2**17

_KERNEL_REACH = 8  # cells


def training_shape(plan: Architecture, network: NeuralProcess) -> tuple[int, ...]:
    if not isinstance(body := network.body, ConvolutionalBody):
        return ()
    stride, margins = body.encoder.stride, _training_margins(plan)
    cells = np.multiply(plan.span, plan.density) + 2 * margins
    return tuple(stride * math.ceil(count / stride - 1e-6) for count in cells)


def training_grid(plan: Architecture, network: NeuralProcess, task: Task, key: PRNGKeyArray) -> Grid | None:
    """Each task lies at random in one size of grid, so that the network learns nothing from its edges."""
    if not (shape := training_shape(plan, network)):
        return None
    points, density = task.context.joined(task.target), np.array(plan.density, "f4")
    present = points.present[..., None]
    low, high = (side * jnp.min(side * points.x, axis=-2, where=present, initial=1e6) for side in (1, -1))
    low, high = jnp.minimum(low, high), jnp.where(low > high, jnp.minimum(low, high), high)
    margins = _training_margins(plan).astype("f4")
    slack = np.array(shape, "f4") - 2 * margins - (high - low) * density
    before = margins + slack * jax.random.uniform(key, low.shape, "float32")
    return Grid(low - before / density, shape, plan.density)


def placed(plan: Architecture, network: NeuralProcess, task: Task) -> tuple[Task, tuple[int, ...]]:
    """One ragged task moved so that its grid starts at zero, and that grid's shape.

    The cells are counted from the context's first point, and reach so far that no prediction feels an edge.
    So shifting a task, or dropping some of its targets, changes nothing. Presets keep the thesis's margins.
    """
    if not isinstance(body := network.body, ConvolutionalBody):
        return task, ()
    stride, density = body.encoder.stride, np.array(plan.density)
    anchor = (task.context if len(task.context.x) else task.target).x.min(axis=0)
    cells = (np.vstack([task.context.x, task.target.x]) - anchor) * density
    decoder = 0 if body.decoder is None else body.decoder.reach
    reach = max((body.encoder.reach + decoder) / 2, decoder) + _KERNEL_REACH
    margins = _training_margins(plan) if plan.preset else reach
    first = stride * np.floor((cells.min(axis=0) - margins) / stride)
    needed = np.maximum(cells.max(axis=0) + margins - first, training_shape(plan, network))
    if needed.prod() > MOST_CELLS:
        lengths = np.max(np.ptp(cells, axis=0) / density / plan.span)
        raise InputError(
            f"A series and its targets stretch over {lengths:,.0f} times the longest in training, which is "
            "too far for the model's grid. Check the units of the coordinates, or predict nearer the context."
        )
    # Sizes go up by a quarter or so at a time, so that few are compiled.
    steps = np.maximum(stride, 2 ** np.floor(np.log2(needed) - 1.5))
    origin = anchor + first / density
    moved = Task(*(points._replace(x=points.x - origin) for points in task))
    return moved, tuple((steps * np.ceil(needed / steps)).astype(int).tolist())


def grid_at_zero(plan: Architecture, shape: tuple[int, ...]) -> Grid | None:
    return Grid(np.zeros(len(shape), "float32"), shape, plan.density) if shape else None


def _training_margins(plan: Architecture) -> np.ndarray:
    if plan.preset:
        return np.array(plan.density) * (1.0 if plan.preset == "thesis" else 0.1)
    return np.full(plan.axes, 4 if plan.axes > 1 else 16 if plan.latent else _KERNEL_REACH)
