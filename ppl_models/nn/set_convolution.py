"""From scattered points to a regular grid, and back, by Gaussian kernels of learned widths."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ppl_models.nn.dense import Parameter, filled

# In cells. A kernel that is narrower leaves a ripple at the grid's frequency, and a wider one blurs.
NARROWEST, WIDEST = 0.7, 3.0


class Grid(eqx.Module):
    """For each task, `shape` cells from its own `origin`, with `density` cells to a unit of each axis."""

    origin: Parameter
    shape: tuple[int, ...] = eqx.field(static=True)
    density: tuple[float, ...] = eqx.field(static=True)

    def position(self, x: Array) -> Array:
        """Points, counted in cells from the origin."""
        return (x - self.origin[..., None, :]) * jnp.asarray(self.density, x.dtype)

    def squared_distances(self, x: Array) -> Array:
        """Points × cells, with the grid's axes flattened."""
        cells = jnp.indices(self.shape, x.dtype).reshape(len(self.shape), -1)
        position = self.position(x)
        first, *rest = [(position[..., axis, None] - along) ** 2 for axis, along in enumerate(cells)]
        return sum(rest, first)


class Kernel(eqx.Module):
    """One width for all channels, or one for each. The thesis's are not `bounded` above."""

    log_excess: Parameter
    bounded: bool = eqx.field(static=True)

    def __init__(self, count: int, width: float, *, bounded: bool) -> None:
        self.log_excess, self.bounded = filled(count, np.log(width - NARROWEST)), bounded

    @property
    def widths(self) -> Array:
        excess = jnp.exp(self.log_excess)
        return NARROWEST + (jnp.minimum(excess, WIDEST - NARROWEST) if self.bounded else excess)

    def spread(self, values: Array, x: Array, grid: Grid) -> Array:
        """Points × channels, summed onto the grid."""
        maps = self._apply(grid.squared_distances(x).mT, values)
        return maps.reshape(*maps.shape[:-2], *grid.shape, maps.shape[-1])

    def gather(self, maps: Array, x: Array, grid: Grid) -> Array:
        """The maps, summed at each point. If `bounded`, the kernel's weights add up to one."""
        flat = maps.reshape(*maps.shape[: -len(grid.shape) - 1], -1, maps.shape[-1])
        values = self._apply(grid.squared_distances(x), flat)
        return values / ((2 * np.pi) ** 0.5 * self.widths) ** len(grid.shape) if self.bounded else values

    def weights(self, x: Array, grid: Grid) -> Array:
        """Points × cells, for a bounded kernel of one width. Maps times these are what `gather` gives."""
        width = self.widths[0]
        return jnp.exp(-0.5 / width**2 * grid.squared_distances(x)) / ((2 * np.pi) ** 0.5 * width) ** len(
            grid.shape
        )

    def _apply(self, squares: Array, values: Array) -> Array:
        rates = (-0.5 / self.widths**2).astype(values.dtype)
        if len(rates) == 1:
            return jnp.einsum("...ij,...jc->...ic", jnp.exp(rates[0] * squares), values)
        weights = jnp.exp(rates[:, None, None] * squares[..., None, :, :])
        return jnp.einsum("...cij,...jc->...ic", weights, values)
