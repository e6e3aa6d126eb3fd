"""Tasks as a compiled function takes them, with the random numbers that belong to each."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ppl_models.data.task import Cells, Points, Task, Values
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.models.processes.model import with_error_bars
from ppl_models.nn.neural_process import Encoded, NeuralProcess
from ppl_models.nn.set_convolution import Grid

as_keys = jax.jit(jax.vmap(jax.random.key))


class TaskBatch(eqx.Module):
    """Stacked tasks, a key for each, and any `grid` that they lie on.

    If their latents were inferred, `given` holds the draws, as tasks × draws × the latent's shape.
    """

    at_once: ClassVar[int] = 16  # draws of a latent to decode. More would leave a CPU's cache.

    task: Task
    keys: PRNGKeyArray
    grid: Grid | None = None
    given: Values | None = None

    def encode(self, network: NeuralProcess) -> Encoded:
        return network.encode(self.task, self.grid)

    def latent_normals(self, encoded: Encoded, step: ArrayLike, count: int) -> Array:
        """Standard normals as `count` draws × tasks × the latent's shape. Each `step` gives other ones."""
        if self.given is None:
            return self._fresh_normals(encoded, step, count)
        return jnp.take(self.given, count * step + jnp.arange(count), axis=1, mode="wrap").swapaxes(0, 1)

    def mixture_normals(self, encoded: Encoded, step: ArrayLike) -> Array:
        """The same for `at_once` components of a mixture, which need not be independent."""
        return self.latent_normals(encoded, step, self.at_once)

    @property
    def scored(self) -> Points | Cells:
        """The targets that this batch answers for."""
        return self.task.target

    def latent_share(self) -> ArrayLike:
        """Which entries of the latent this batch answers for."""
        return 1

    def _fresh_normals(self, encoded: Encoded, step: ArrayLike, count: int) -> Array:
        return normals(self.keys, (count, *encoded.scale.shape[1:]), step).swapaxes(0, 1)


def normals(keys: PRNGKeyArray, shape: tuple[int, ...], *path: ArrayLike) -> Array:
    """Tasks × `shape`, each from its task's key and the numbers in `path`."""

    def one(key: PRNGKeyArray) -> Array:
        for number in path:
            key = jax.random.fold_in(key, number)
        return jax.random.normal(key, shape)

    return jax.vmap(one)(keys)


def observations(network: NeuralProcess, parameters: tuple[Array, ...], batch: TaskBatch) -> Array:
    """A new value at each target, from its task's key."""
    likelihood = LIKELIHOODS[network.likelihood]

    def one(key: PRNGKeyArray, named: dict[str, Array]) -> Array:
        return jnp.asarray(likelihood.distribution(named).sample(jax.random.fold_in(key, 1)), "float32")

    return jax.vmap(one)(batch.keys, with_error_bars(network.likelihood, parameters, batch.task.target))


def decode_components(network: NeuralProcess, batch: TaskBatch, components: int) -> tuple[Array, ...]:
    """The likelihood's parameters for so many draws of any latent, each as tasks × components × targets.

    If the targets covary, the last is the variance that each shares with others.
    """
    encoded, target = batch.encode(network), batch.task.target
    if encoded.location is None:
        parameters, factor = network.decode(encoded, None, target)
        shared = [] if factor is None else [jnp.sum(factor**2, axis=-1)]
        return tuple(values[:, None] for values in (*parameters, *shared))

    def some(step: Array) -> tuple[Array, ...]:
        latent = encoded.location + encoded.scale * batch.mixture_normals(encoded, step)
        return network.decode(encoded, latent, target).parameters

    steps = jax.lax.map(some, jnp.arange(-(-components // batch.at_once)))
    return tuple(values.reshape(-1, *values.shape[2:])[:components].swapaxes(0, 1) for values in steps)
