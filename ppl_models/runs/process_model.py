"""A trained neural process as a NumPyro model, in the user's units."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from ppl_models.data.grids.query import GridQuery
from ppl_models.data.io.dataframes import Table
from ppl_models.data.preprocessor import Preprocessor
from ppl_models.data.query import Query
from ppl_models.data.series.one_series import one_series
from ppl_models.data.series.preprocessor import SeriesPreprocessor
from ppl_models.data.settings import DataSettings
from ppl_models.data.task import Task
from ppl_models.distributions.registry import LIKELIHOODS
from ppl_models.distributions.user_units import InUserUnits
from ppl_models.errors import InputError
from ppl_models.models.processes.model import with_error_bars
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.nn.set_convolution import Grid
from ppl_models.predictors.amortised.predictor import Amortised
from ppl_models.predictors.amortised.scattered import ScatteredPredictor
from ppl_models.predictors.predictor import Predictor


class Fitted(Protocol):
    """What is needed of a run."""

    @property
    def preprocessor(self) -> Preprocessor: ...

    @property
    def predictor(self) -> Predictor: ...

    @property
    def file_settings(self) -> DataSettings: ...

    def open_query(
        self, data: Table, context: Table | None, seed: int | None
    ) -> AbstractContextManager[Query]: ...

    def warn_if_unconverged(self, stacklevel: int = 3) -> None: ...


def process_model(run: Fitted) -> Callable[..., None]:
    """The process's own model."""

    def model(x: Any, y: Any = None, context: Table | None = None) -> None:
        """The latent `z`, the function `f`, and `y` at the points `x`, given a `context`, in your units."""
        posed, target = pose(run, context, x), run.preprocessor.target
        parameters, name = posed.parameters("z"), posed.network.likelihood
        numpyro.deterministic("f", posed.function(parameters))
        named = with_error_bars(name, parameters, posed.task.target)
        noisy = LIKELIHOODS[name].distribution(
            {key: posed.at_points(values) for key, values in named.items()}
        )
        observed, is_known = InUserUnits.observed(y, target, noisy.batch_shape)
        with numpyro.plate("rows", noisy.batch_shape[0]):
            each = InUserUnits(noisy, target).mask(is_known)
            numpyro.sample("y", each.to_event(len(noisy.batch_shape) - 1), obs=observed)

    return model


@dataclass(frozen=True)
class Posed:
    """A batch of tasks, with the `index` of each of the user's points in it, and whether that `is_valid`."""

    run: Fitted
    network: NeuralProcess
    task: Task
    index: np.ndarray
    grid: Grid | None = None
    is_valid: Any = True

    def parameters(self, site: str) -> tuple[Array, ...]:
        """The likelihood's, given any latent, which is sampled."""

        def standard(shape: tuple[int, ...]) -> Array:
            shape = shape[1:] if shape[0] == 1 else shape
            return jnp.asarray(
                numpyro.sample(site, dist.Normal().expand(shape).to_event(len(shape))), "float32"
            )

        with jax.default_matmul_precision("highest"):
            with jax.ensure_compile_time_eval():  # Unless the points are traced, a sampler does this once.
                encoded = _encode(self.network, self.task, self.grid)
            latent = None
            if encoded.location is not None:
                latent = encoded.location + encoded.scale * standard(encoded.location.shape)
            (first, *others), factor = _decode(self.network, encoded, latent, self.task.target)
            return first if factor is None else first + factor @ standard((1, factor.shape[-1])), *others

    def function(self, parameters: tuple[Array, ...]) -> Array:
        f: Any = self.at_points(self.network.head.function(parameters))
        return jnp.where(jnp.transpose(self.is_valid), self.run.preprocessor.target.to_user(f).T, jnp.nan).T

    def at_points(self, values: Array) -> Array:
        values = values.reshape(-1, *values.shape[self.task.target.y.ndim - 1 :])
        return (values[:, 0] if values.shape[1] == 1 else values)[self.index].astype(float)


def pose(run: Fitted, context: Any, x: Any) -> Posed:
    process, preprocessor = run.predictor, run.preprocessor
    assert isinstance(process, Amortised)
    if not isinstance(preprocessor, SeriesPreprocessor):
        with run.open_query(x, context, None) as query:
            assert isinstance(query, GridQuery)
            return Posed(run, process.network, *query.whole())
    assert isinstance(process, ScatteredPredictor)
    run.warn_if_unconverged(stacklevel=4)
    task, box = one_series(preprocessor, run.file_settings, process.traits, context, x)
    grid, is_valid = None, ((box[0] - 1e-4 <= task.target.x) & (task.target.x <= box[1] + 1e-4)).all(axis=1)
    is_valid |= process.settings.extrapolate and not process.architecture.is_convolutional
    if isinstance(is_valid, np.ndarray) and not is_valid.all():
        raise InputError(
            f"Some points are beyond the coordinates in training, of which {process.traits.name} knows "
            "nothing. Leave them out, or use convlnp."
        )
    if cells := process.architecture.discretisation(process.network):
        origin, shape = cells.place(Task(task.contexts, task.context._replace(x=box)))
        grid = Grid(origin.astype("float32"), shape, cells.density)
    padded = jax.tree.map(lambda values: np.pad(values, [(0, 1), (0, 0)]), task.context)  # It may be empty.
    batch = jax.tree.map(_as_batch, Task((padded,), task.target))
    return Posed(run, process.network, batch, np.arange(len(task.target.x)), grid, is_valid)


def _as_batch(values: Any) -> Any:
    return values[None].astype(bool if values.dtype == bool else "float32")


@jax.jit
def _encode(network: NeuralProcess, task: Task, grid: Grid | None) -> Any:
    return network.encode(task.map(lambda points: points.cleaned()), grid)


@jax.jit
def _decode(network: NeuralProcess, encoded: Any, latent: Array | None, target: Any) -> Any:
    return network.decode(encoded, latent, target)
