"""Where a convolutional process lays its grid: tightly for training, and with room to spare afterwards."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.data.task import Points, Task
from ppl_models.errors import InputError
from ppl_models.nn.set_convolution import Grid

MOST_CELLS = 2**17  # for one task. The set convolution holds a weight for each point and cell.
KERNEL_REACH = 8  # cells, beyond which a set convolution's kernel has died away


@dataclass(frozen=True, eq=False)
class Discretisation:
    """`span` is that of a training task, and `density` the cells to a unit. The rest are in cells.

    Attributes:
        stride, reach: Those of the encoder's network.
        margins: Around a task in training.
        clearance: Around a task in prediction.
    """

    span: tuple[float, ...]
    density: tuple[float, ...]
    stride: int
    reach: int
    margins: np.ndarray
    clearance: np.ndarray

    @property
    def training_shape(self) -> tuple[int, ...]:
        cells = np.multiply(self.span, self.density) + 2 * self.margins
        return tuple(self.stride * math.ceil(count / self.stride - 1e-6) for count in cells)

    def training_grid(self, points: Points, key: PRNGKeyArray) -> Grid:
        """Each task lies at random in one size of grid, so that the network learns nothing from its edges."""
        density, margins = np.array(self.density, "f4"), self.margins.astype("f4")
        present = points.present[..., None]
        low, high = (side * jnp.min(side * points.x, axis=-2, where=present, initial=1e6) for side in (1, -1))
        low, high = jnp.minimum(low, high), jnp.where(low > high, jnp.minimum(low, high), high)
        slack = np.array(self.training_shape, "f4") - 2 * margins - (high - low) * density
        before = margins + slack * jax.random.uniform(key, low.shape, "float32")
        return Grid(low - before / density, self.training_shape, self.density)

    def place(self, task: Task[Points]) -> tuple[np.ndarray, tuple[int, ...]]:
        """The origin and the shape of the grid for one task to predict.

        The cells are counted from the context's first point. So shifting a task, or dropping some of its
        targets, changes nothing.
        """
        stride, density = self.stride, np.array(self.density)
        anchor = (task.context if len(task.context.x) else task.target).x.min(axis=0)
        cells = (np.vstack([task.context.x, task.target.x]) - anchor) * density
        first = stride * np.floor((cells.min(axis=0) - self.clearance) / stride)
        needed = np.maximum(cells.max(axis=0) + self.clearance - first, self.training_shape)
        if needed.prod() > MOST_CELLS:
            lengths = np.max(np.ptp(cells, axis=0) / density / self.span)
            raise InputError(
                f"A series and its targets stretch over {lengths:,.0f} times the longest in training, which "
                "is too far for the model's grid. Check the units of the coordinates, or predict nearer the "
                "context."
            )
        # Sizes go up by a quarter or so at a time, so that few are compiled.
        steps = np.maximum(stride, 2 ** np.floor(np.log2(needed) - 1.5))
        return anchor + first / density, tuple((steps * np.ceil(needed / steps)).astype(int).tolist())
