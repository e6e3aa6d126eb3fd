"""Kriging as a neural process: a learned covariance, and a perceptron to calibrate what it gives.

A network of stations shows each place's peculiarities once, however many days it has. A large network learns
them by heart, so this one has a few hundred parameters, and none of them knows where it is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.task import Points, Task
from ppl_models.nn.dense import Parameter, Perceptron, filled
from ppl_models.nn.heads import GaussianHead, Head
from ppl_models.nn.neural_process import Encoded, NeuralProcess, Predictive
from ppl_models.nn.set_convolution import Grid

# The first lengths of the parts of a covariance, where a task spans four units, and their first sds.
_LENGTHS, _SDS = (2.0, 1.0, 0.3), (1.0, 0.5, 0.2)
_PACE = 10.0  # Parameters are stored so many times too small, since they travel further than a weight does.
_JITTER = 2e-5  # of a value's variance, which keeps a Cholesky factor finite in single precision
_WAVES = 256  # in each part of a draw. They are drawn afresh each time, so the covariance has no bias.
_PRECISION = 6.0  # of the prior on how side inputs matter, as chosen on temperatures in Morocco and Iberia


class Covariance(eqx.Module):
    """A sum of Matérn 3/2 parts, a linear drift in the side inputs, and a nugget.

    In each part, places lie further apart the more their side inputs differ, by `stretch`. The slope in each
    side input varies from place to place too, with an sd of `slope` times the part's own.
    """

    log_length: Parameter
    shear: Parameter
    stretch: Parameter
    log_sd: Parameter
    slope: Parameter
    log_drift: Parameter
    log_nugget: Parameter

    def __init__(self, axes: int, sides: int) -> None:
        parts = len(_LENGTHS)
        self.log_length = np.log(np.outer(_LENGTHS, np.ones(axes)), dtype="f4")
        self.shear, self.log_sd = filled(parts), np.log(_SDS, dtype="f4")
        self.stretch, self.slope = (np.full((parts, sides), size, "f4") for size in (0.1, 0.2))
        self.log_drift, self.log_nugget = filled(sides, -0.5), filled(1, -2.0)

    def __call__(self, first: Points, second: Points) -> Array:
        """Of the function, and so without the nugget."""
        centre = jnp.asarray(first.x)[jnp.argmax(first.live[:, 0])]  # Single precision is finest near zero.
        features = (self._features(points._replace(x=points.x - centre)) for points in (first, second))
        (one, loadings, drift), (other, others, drifts) = features
        squares = sum((a[..., None] - b[:, None]) ** 2 for a, b in zip(one, other, strict=True))
        distance = jnp.sqrt(squares + 1e-12)
        return jnp.sum((1 + distance) * jnp.exp(-distance) * (loadings @ others.mT), 0) + drift @ drifts.T

    def variance(self, points: Points) -> Array:
        _, loadings, drift = self._features(points)
        return jnp.sum(loadings**2, axis=(0, 2)) + jnp.sum(drift**2, axis=1)

    def nugget(self, points: Points) -> Array:
        return jnp.exp(2 * self.log_nugget) + _JITTER * self.variance(points)

    def draw(self, key: PRNGKeyArray, points: Points) -> Array:
        """The function that a key stands for, as a sum of random waves (Rahimi and Recht 2007)."""
        place, loadings, drift = self._features(points)
        sizes = np.cumsum([len(place), 3, 2, loadings.shape[2]])
        normals = jax.random.normal(key, (len(_LENGTHS), sizes[-1] + drift.shape[1], _WAVES), "float32")
        direction, tail, turn, amplitude, slopes = jnp.split(normals, sizes, axis=1)
        frequency = direction / jnp.linalg.norm(
            tail, axis=1, keepdims=True
        )  # Student's t, as the spectrum is
        phase = jnp.einsum("ajp,jaw->jpw", place, frequency) + jnp.arctan2(turn[:, :1], turn[:, 1:])
        waves = jnp.sum(loadings * (jnp.cos(phase) @ amplitude.mT), axis=(0, 2))
        return (2 / _WAVES) ** 0.5 * waves + drift @ slopes[0, :, 0]

    def log_prior(self) -> Array:
        squares = sum(jnp.sum(jnp.square(values)) for values in (self.stretch, self.slope, 2 * self.shear))
        return (
            -_PRECISION / 2 * (squares + jnp.sum((self.log_length.T - np.log(_LENGTHS, dtype="f4")) ** 2) / 5)
        )

    def _features(self, points: Points) -> tuple[Array, Array, Array]:
        """Axes × parts × points of places, parts × points × terms of loadings, and the drift's terms."""
        x = (points.x + self.shear[:, None, None] * points.x[:, ::-1]) / jnp.exp(self.log_length)[:, None]
        place = jnp.concatenate([x, points.side * self.stretch[:, None]], axis=-1)
        loadings = jnp.concatenate([jnp.ones_like(x[..., :1]), points.side * self.slope[:, None]], axis=-1)
        drift = points.side * jnp.exp(self.log_drift)
        return jnp.moveaxis(place, -1, 0), loadings * jnp.exp(self.log_sd)[:, None, None], drift


class Weights(NamedTuple):
    """How one task's targets follow from its context, for one target column.

    A frame's level is a term of its own, since its variance may dwarf the rest.

    Attributes:
        whitening: The inverse Cholesky factor of the context's covariance.
        shared: The whitened covariances of the context with the targets, and `ones` the whitened ones.
        doubt: The variance of the level given the context.
        left: How much of any error in the level is left at each target.
        variance: That of the function at each target, given the context.
    """

    whitening: Array
    shared: Array
    ones: Array
    doubt: Array
    left: Array
    variance: Array

    def kriged(self, values: Array) -> tuple[Array, Array]:
        """Columns of values at the context's points, at the targets; and their whitened residuals."""
        white = self.whitening @ values
        level = self.doubt * (self.ones @ white)
        return self.shared.T @ white + self.left[:, None] * level, white - self.ones[:, None] * level


class Column(eqx.Module):
    """The model of one target column. Its methods take one task, with that column alone.

    The perceptron `takes_mean` if the likelihood has zeros or counts. In any other it would only tell places
    apart.
    """

    covariance: Covariance
    trend: Parameter
    log_level_sd: Parameter
    calibration: Perceptron
    takes_mean: bool = eqx.field(static=True)

    def __init__(
        self, sizes: tuple[int, int, int], level_sd: float, head: Head, rng: np.random.Generator
    ) -> None:
        """`sizes` are those of the coordinates, the side inputs and the perceptron's layer."""
        marks = len(head.indicators(jnp.zeros(len(head.offset) or 1)))
        self.covariance, self.trend = Covariance(*sizes[:2]), filled(sizes[1])
        self.log_level_sd = filled(1, np.log(level_sd))
        self.calibration = Perceptron([3 + 2 * marks, sizes[2], head.size], rng, last_gain=0.01)
        self.takes_mean = marks > 0 or not isinstance(head, GaussianHead)

    def weights(self, context: Points, target: Points) -> Weights:
        live, covariance = context.live[:, 0], self.covariance
        noise = jnp.where(live, covariance.nugget(context) + context.error[:, 0] ** 2, 1)
        root = jnp.linalg.cholesky(covariance(context, context) * live * live[:, None] + jnp.diag(noise))
        whitening = jax.scipy.linalg.solve_triangular(root, jnp.diag(live.astype(root.dtype)), lower=True)
        # As a product with `whitening`, JAX 0.10 compiles this wrongly on a CPU if it is large and square.
        shared = jax.scipy.linalg.solve_triangular(
            root, live[:, None] * covariance(context, target), lower=True
        )
        ones = whitening.sum(axis=1)
        doubt, left = 1 / (ones @ ones + jnp.exp(-2 * self.log_level_sd)), 1 - ones @ shared
        variance = jnp.maximum(covariance.variance(target) - jnp.sum(shared**2, axis=0), 0)
        return Weights(whitening, shared, ones, doubt, left, variance + doubt * left**2)

    def marginals(self, context: Points, target: Points) -> tuple[Array, Array, Array]:
        """The kriged mean and sd, and the perceptron's outputs. `y` holds the signal and its indicators."""
        weights, count = self.weights(context, target), context.live.sum()
        kriged, white = weights.kriged(context.y.at[:, 0].add(-context.side @ self.trend))
        mean, marks = kriged[:, 0] + target.side @ self.trend, kriged[:, 1:]
        sd = jnp.sqrt(weights.variance + self.covariance.nugget(target))
        # How rough this frame is, against the usual.
        roughness = jnp.log((jnp.sum(white**2, axis=0) + 4) / (count + 4)) / 2
        level = jnp.arcsinh(mean) * self.takes_mean
        features = [jnp.log(sd)[:, None], level[:, None], 2 * marks - 1, roughness + 0 * kriged]
        return mean, sd, self.calibration(jnp.concatenate(features, axis=1))

    def correlation(self, context: Points, target: Points) -> Array:
        """Between the errors of the targets' observations."""
        weights, covariance = self.weights(context, target), self.covariance
        between = covariance(target, target) - weights.shared.T @ weights.shared
        between += weights.doubt * jnp.outer(weights.left, weights.left)
        sd = jnp.sqrt(weights.variance + covariance.nugget(target))
        return jnp.fill_diagonal(between / jnp.outer(sd, sd), 1, inplace=False)

    def errors(self, context: Points, target: Points, keys: Array) -> tuple[Array, Array]:
        """Draws of the function's error, in an observation's sds; and the nugget's share of that variance.

        Each is a draw from the prior less what kriging makes of it (Matheron's rule), so one key gives one
        function, whichever targets are asked for.
        """
        weights, covariance = self.weights(context, target), self.covariance
        noise = jnp.sqrt(covariance.nugget(context) + context.error[:, 0] ** 2)

        def prior(key: PRNGKeyArray) -> tuple[Array, Array]:
            normals = jax.random.normal(jax.random.fold_in(key, 1), (len(noise) + 1,), "float32")
            function = covariance.draw(key, context.union(target._replace(y=context.y[:1] + target.y[:, :1])))
            given, asked = jnp.split(function + jnp.exp(self.log_level_sd) * normals[0], [len(noise)])
            return given + noise * normals[1:], asked

        given, asked = jax.lax.map(prior, keys)
        variance = weights.variance + (nugget := covariance.nugget(target))
        return (asked - weights.kriged(given.T)[0].T) / jnp.sqrt(variance), nugget / variance


class Kriging(NeuralProcess):
    """It takes a batch of cleaned points along one axis, and kriges each target column by itself."""

    columns: tuple[Column, ...]

    def __init__(self, columns: list[Column], head: Head, likelihood: str) -> None:
        self.columns = jax.tree.map(lambda values: values / np.float32(_PACE), tuple(columns))
        self.head, self.likelihood = head, likelihood

    def encode(self, task: Task, grid: Grid | None = None) -> Encoded:
        return Encoded(task.context)

    def guide(self, prior: Encoded, task: Task) -> Encoded:
        return prior

    def decode(self, encoded: Encoded, latent: Array | None, target: Points) -> Predictive:
        mean, sd, outputs = self.each(Column.marginals, encoded.memory, target)
        return Predictive(self.head.parameters(self.head.near(mean.mT, sd.mT, outputs.swapaxes(1, 2))))

    def log_prior(self) -> Array | float:
        return sum(column.covariance.log_prior() for column in self._paced)

    def each(self, method: Callable[..., Any], context: Points, target: Points, *keys: Array) -> Any:
        """A method of `Column`, for tasks × columns. Any `keys` have those axes too."""
        signal = jnp.stack([self.head.signal(context.y), *self.head.indicators(context.y)], axis=-1)

        def of_column(points: Points, index: int) -> Points:
            """In the finest precision that JAX is set to."""
            x, side = (jnp.asarray(values, float) for values in (points.x, points.side))
            return points._replace(
                x=x, side=side, live=points.live[..., [index]], error=points.error[..., [index]]
            )

        def results(index: int, column: Column) -> Any:
            given = of_column(context, index)._replace(y=signal[..., index, :].astype(float))
            arguments = given, of_column(target, index), *(each[:, index] for each in keys)
            return jax.lax.map(lambda one: method(column, *one), arguments)  # JAX 0.10 can hang on a batch.

        with jax.default_matmul_precision("highest"):
            found = [results(index, column) for index, column in enumerate(self._paced)]
        return jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *found)

    @property
    def _paced(self) -> tuple[Column, ...]:
        return jax.tree.map(lambda values: _PACE * jnp.asarray(values), self.columns)
