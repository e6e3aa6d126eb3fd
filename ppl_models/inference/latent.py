"""One task's latent as a backend for latents is given it, and the draws that such a backend returns."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro import handlers
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density

from ppl_models.data.task import Cells, Points, Task
from ppl_models.models.processes.model import neural_process
from ppl_models.nn.neural_process import Encoded, NeuralProcess
from ppl_models.nn.set_convolution import Grid

SITE = "z_decentered"  # NumPyro's name for the standard normal behind the site z


class Latent(eqx.Module):
    """The process's NumPyro model of some `observed` values, with its latent in standard normal units.

    Compiled code takes it as an argument, and so serves every task of the same shapes. `location` and `scale`
    are a first guess at the posterior: the guide's, if the process was trained with one, or else the prior's.
    """

    network: NeuralProcess
    prior: Encoded
    observed: Points | Cells
    location: Array
    scale: Array

    def __call__(self) -> None:
        model = handlers.reparam(neural_process, {"z": LocScaleReparam(0)})
        model(self.network, self.prior, self.observed)

    def log_density(self, standard: Array) -> Array:
        return log_density(self, (), {}, {SITE: standard.reshape(self.location.shape)})[0]


class Inferred(NamedTuple):
    """One task's draws, as chains × draws × the latent's shape.

    Attributes:
        stats: As for a `Posterior`. Markov chains have `lp`. Draws that were weighted have been resampled.
        problems: Why they cannot be trusted, apart from how any chains have mixed.
        info: What the fit measured, with its `budget`.
    """

    standard: np.ndarray
    stats: dict[str, np.ndarray]
    problems: tuple[str, ...]
    info: dict[str, Any]


FitLatents = Callable[[Sequence[Latent], Sequence[int], Any], list[Inferred]]
"""From latents of one shape, a seed for each, and the backend's settings."""


def encode_latent(
    network: NeuralProcess, task: Task, grid: Grid | None, guided: bool
) -> tuple[Encoded, Points | Cells, Array, Array]:
    """The fields of a `Latent` after its network, from a batch of one task."""
    task = task.map(lambda points: points.cleaned())
    with jax.default_matmul_precision("highest"):
        prior = network.encode(task, grid)
        guess = network.guide(prior, task) if guided else prior
    location, scale = (guess.location - prior.location) / prior.scale, guess.scale / prior.scale
    return prior, task.target, location, jnp.minimum(scale, 1)
