"""The synthetic processes of Foong (2022) and Bruinsma (2022), with their exact predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray
from scipy.linalg import solve_triangular

from ppl_models.data.task import Points, Task
from ppl_models.errors import InputError, listing

Range = tuple[float, float]


def _eq(gap: Array, length: float) -> Array:
    return jnp.exp(-0.5 * (gap / length) ** 2)


def _matern(gap: Array) -> Array:
    scaled = 4 * 5**0.5 * jnp.abs(gap)
    return (1 + scaled + scaled**2 / 3) * jnp.exp(-scaled)


KERNELS: dict[str, Callable[[Array], Array]] = {
    "eq": lambda gap: _eq(gap, 0.25),
    "matern": _matern,
    "noisy-mixture": lambda gap: _eq(gap, 0.25) + _eq(gap, 1.0),
    "weakly-periodic": lambda gap: _eq(gap, 0.5) * jnp.exp(-2 * jnp.sin(4 * jnp.pi * gap) ** 2),
}
NAMES = (*KERNELS, "sawtooth", "sharp-sawtooth")


@jax.tree_util.register_static
@dataclass(frozen=True)
class Process:
    """Random functions of one coordinate. Give it to `fit` in place of a table, for fresh tasks at each step.

    Attributes:
        name: A Gaussian process: `eq`, `matern`, `noisy-mixture` or `weakly-periodic`. Or `sawtooth`, the
            thesis's truncated Fourier series, or `sharp-sawtooth`, Bruinsma's.
        noise_variance: Of the observations. The noisy mixture has 0.001 more.
        context: The fewest and the most context points in a task.
        targets: The fewest and the most targets in a task.
        context_range: Where the context lies.
        target_ranges: Where the targets lie; each range is as likely as another.

    Raises:
        InputError: If the name is unknown, a count is impossible, or the noise variance is below 1e-12.
    """

    name: str
    noise_variance: float = 1e-8
    context: tuple[int, int] = (0, 50)
    targets: tuple[int, int] = (50, 50)
    context_range: Range = (-2.0, 2.0)
    target_ranges: tuple[Range, ...] = ((-2.0, 2.0),)

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"There is no process called {self.name!r}. Choose from {listing(NAMES)}.")
        if not (0 <= self.context[0] <= self.context[1] and 1 <= self.targets[0] <= self.targets[1]):
            raise InputError("Give context and targets as (fewest, most), with at least one target.")
        if not self.noise_variance >= 1e-12:
            raise InputError("A process needs a noise_variance of at least 1e-12. Raise it.")

    def tables(self, tasks: int, *, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Draw some tasks as tables.

        Args:
            tasks: How many to draw.
            seed: The same seed gives the same tasks.

        Returns:
            The context and the targets, each with the columns `task`, `x` and `y`.
        """
        with jax.enable_x64(True):
            keys = jax.random.split(jax.random.key(seed), tasks)
            drawn = jax.device_get(jax.jit(lambda keys: jax.lax.map(self._task, keys))(keys))
        context, targets = (
            pd.DataFrame({"task": np.nonzero(one.live)[0], "x": one.x[one.live], "y": one.y[one.live]})
            for one in (drawn.context, drawn.target)
        )
        return context, targets

    def exact(self, targets: pd.DataFrame, context: pd.DataFrame) -> pd.DataFrame:
        """Predict with the true Gaussian process, which no model can beat on average.

        Args:
            targets: The points to predict, with the columns `task`, `x` and perhaps `y`.
            context: The points that are given, with the columns `task`, `x` and `y`.

        Returns:
            `targets` with a `mean` and an `sd`. If it has `y`, also each row's `log_likelihood`, and its
                `joint_log_likelihood` given the task's earlier rows, which sums to that of the task.

        Raises:
            InputError: If the process is a sawtooth, which is not Gaussian.
        """
        if self.name not in KERNELS:
            raise InputError(f"{self.name} has no exact predictions. Those with: {listing(KERNELS)}.")
        contexts, columns = dict(tuple(context.groupby("task"))), np.zeros((len(targets), 4))
        for task, rows in targets.groupby("task").indices.items():
            columns[rows] = self._conditioned(contexts.get(task, context[:0]), targets.iloc[rows])
        names = ["mean", "sd", *(["log_likelihood", "joint_log_likelihood"] if "y" in targets else [])]
        return targets.assign(**dict(zip(names, columns.T, strict=False)))

    @property
    def needs_double_precision(self) -> bool:
        return self.name in KERNELS and self._noise < 1e-3

    @property
    def extent(self) -> Range:
        ends = np.ravel([self.context_range, *self.target_ranges])
        return float(ends.min()), float(ends.max())

    def draw(self, key: PRNGKeyArray, tasks: int) -> Task:
        batch = jax.vmap(self._task)(jax.random.split(key, tasks))
        return jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf.astype("float32"), batch)

    @property
    def _noise(self) -> float:
        return self.noise_variance + (1e-3 if self.name == "noisy-mixture" else 0)

    def _task(self, key: PRNGKeyArray) -> Task:
        keys, split = jax.random.split(key, 5), self.context[1]
        chosen = jax.random.choice(keys[0], jnp.array(self.target_ranges), (self.targets[1],))
        low, high = jnp.vstack([jnp.tile(jnp.array(self.context_range), (split, 1)), chosen]).T
        x = low + (high - low) * jax.random.uniform(keys[1], low.shape)
        normals = jax.random.normal(keys[2], x.shape)
        if self.name in KERNELS:
            y = jnp.matmul(jnp.linalg.cholesky(self._covariance(x)), normals, precision="highest")
        else:
            y = self._sawtooth(keys[3], x) + self._noise**0.5 * normals
        fewest, most = jnp.array([self.context, self.targets]).T
        counts = jax.random.randint(keys[4], (2,), fewest, most + 1)
        parts = zip(jnp.split(x[:, None], [split]), jnp.split(y[:, None], [split]), counts, strict=True)
        context, target = (Points.of(x, y, jnp.arange(len(x))[:, None] < count) for x, y, count in parts)
        return Task((context,), target)

    def _sawtooth(self, key: PRNGKeyArray, x: Array) -> Array:
        rate, shift, kind = jax.random.uniform(key, (3,))
        if self.name == "sharp-sawtooth":
            return (jnp.sign(kind - 0.5) * (2 + 2 * rate) * x + shift) % 1
        term = jnp.arange(1, 21)[:, None]
        waves = jnp.sin(2 * jnp.pi * term * (3 + 2 * rate) * (x + 5 - 10 * shift))
        return 0.5 - jnp.sum((term <= 10 + 11 * kind) * (-1) ** term * waves / term, axis=0) / jnp.pi

    @jax.jit
    def _covariance(self, x: Array) -> Array:
        return KERNELS[self.name](x[:, None] - x) + self._noise * jnp.eye(len(x))

    def _conditioned(self, context: pd.DataFrame, targets: pd.DataFrame) -> np.ndarray:
        x, split = np.r_[context.x, targets.x], len(context)
        y = np.r_[context.y, targets.get("y", np.zeros(len(targets)))]
        with jax.enable_x64(True):  # Padded, so that few sizes are compiled.
            covariance = np.asarray(self._covariance(np.pad(x, (0, -len(x) % 64))))[: len(x), : len(x)]
        root = np.linalg.cholesky(covariance)
        white = solve_triangular(root, y, lower=True)
        mean, sd = root[split:, :split] @ white[:split], np.linalg.norm(root[split:, split:], axis=1)
        marginal = _log_density((y[split:] - mean) / sd, sd)
        return np.column_stack([mean, sd, marginal, _log_density(white, np.diag(root))[split:]])


def _log_density(standard: np.ndarray, sd: np.ndarray) -> np.ndarray:
    return -0.5 * standard**2 - np.log(sd * np.sqrt(2 * np.pi))
