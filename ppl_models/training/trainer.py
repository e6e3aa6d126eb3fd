"""The compiled part of meta-training: the stages of a step, and the score on validation tasks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from ppl_models.data.task import Source
from ppl_models.devices import current_mesh, on_accelerator, shared_out
from ppl_models.training.settings import TrainSettings

Network = Any  # an Equinox module
Batch = Any  # arrays with tasks along their first axis

_LOW_NOISE = 0.01
_LONGEST_MEMORY = 200  # steps, in the running average of the parameters
_THINNEST_MATRIX = 16


class State(NamedTuple):
    """`average` is a running average of `network`. Once a step is not finite, nothing changes any more."""

    network: Network
    average: Network
    moments: Any
    step: Any
    is_finite: Any


@dataclass(frozen=True)
class Stepper(ABC):
    """A subclass says what is trained, and is registered with JAX as static."""

    plan: Any
    settings: TrainSettings
    steps: int
    mesh: Mesh | None = field(default_factory=current_mesh)

    @abstractmethod
    def assemble(self, seed: int) -> Network: ...

    @abstractmethod
    def count(self, task: Batch) -> Array:
        """The target values in a batch."""

    @abstractmethod
    def objective(self, network: Network, task: Batch, key: PRNGKeyArray, noise_cap: Any) -> Array:
        """Summed over those values."""

    @property
    @abstractmethod
    def tasks_at_once(self) -> int:
        """On a CPU, so that their activations stay in its cache."""

    @jax.jit
    def start(self, network: Network) -> State:
        return State(network, network, self._optimiser.init(network), jnp.int32(0), jnp.bool(True))

    def draw(self, source: Source, key: PRNGKeyArray, step: Array) -> tuple[Batch, PRNGKeyArray, Array]:
        """A step's tasks, its key and its cap on the noise."""
        task_key, own_key = jax.random.split(jax.random.fold_in(key, step))
        low = step < self.settings.low_noise_share * self.steps
        cap = jnp.where(low, np.float32(_LOW_NOISE), np.float32(np.inf))
        return source.draw(task_key, self.settings.batch_size), own_key, cap

    def part_count(self, tasks: int) -> int:
        return 1 if on_accelerator() or tasks % self.tasks_at_once else tasks // self.tasks_at_once

    def divide(self, task: Batch, key: PRNGKeyArray) -> tuple[tuple[Batch, PRNGKeyArray], Array]:
        """A batch's parts with their keys, along a new first axis, and its count of live target values."""
        parts = self.part_count(tasks := len(jax.tree.leaves(task)[0]))
        keys = jax.random.split(key, parts) if parts > 1 else key[None]
        return (_in_batches(task, tasks // parts), keys), jnp.maximum(self.count(task), 1).astype("float32")

    def share(
        self, network: Network, part: tuple[Batch, PRNGKeyArray], count: Array, noise_cap: Any
    ) -> tuple[Array, Network]:
        """A part's share of the loss and of its gradient."""
        return jax.value_and_grad(lambda own: -self.objective(own, *part, noise_cap) / count)(network)

    def loss_and_gradient(
        self, network: Network, task: Batch, key: PRNGKeyArray, noise_cap: Any = np.inf
    ) -> tuple[Array, Network]:
        """The loss is minus the objective, for each live target value in the batch."""
        parts, count = self.divide(task, key)
        share = partial(self.share, network, count=count, noise_cap=noise_cap)
        if len(parts[1]) == 1:
            return share((shared_out(task, self.mesh), key))
        each = jax.vmap(share)(shared_out(parts, self.mesh))
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), each)

    def update(self, state: State, loss: Array, gradient: Network) -> State:
        updates, moments = self._optimiser.update(gradient, state.moments, state.network)
        network = optax.apply_updates(state.network, updates)
        rate = 1 / jnp.minimum(1 + state.step.astype("float32") / 20, _LONGEST_MEMORY)
        average = optax.incremental_update(network, state.average, rate)
        is_finite = jnp.isfinite(loss + optax.tree.norm(network))
        return jax.tree.map(
            lambda new, old: jnp.where(is_finite, new, old).astype(jnp.result_type(old)),
            State(network, average, moments, state.step + 1, True),
            state._replace(is_finite=False),
        )

    def validate(self, network: Network, tasks: Batch) -> Array:
        """The objective for each target value, with the same random numbers at every call."""
        batches = _in_batches(tasks, min(self.tasks_at_once, 16))
        keys = jax.random.split(jax.random.key(0), len(jax.tree.leaves(batches)[0]))
        totals = jax.lax.map(lambda own: self.objective(network, own[0], own[1], np.inf), (batches, keys))
        return totals.sum() / self.count(tasks)

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        settings = self.settings

        def rate(step: Array) -> Array | float:
            done = step.astype("float32")
            ramp = jnp.minimum((done + 1) / min(100, self.steps / 10), (1 - done / self.steps) / 0.7)
            return settings.learning_rate * (jnp.minimum(ramp, 1) if settings.schedule == "decaying" else 1)

        decay = settings.weight_decay
        if settings.optimiser == "adam":
            inner = optax.adamw(rate, b2=0.99, weight_decay=decay, mask=_weights)
        else:
            inner = optax.contrib.muon(
                rate,
                weight_decay=decay,
                adam_b2=0.99,
                consistent_rms=0.2,
                muon_weight_dimension_numbers=_matrices,
            )
        return optax.chain(optax.clip_by_global_norm(1.0), inner)


def _in_batches(task: Batch, size: int) -> Batch:
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), task)


def _weights(network: Network) -> Any:
    return jax.tree.map(lambda leaf: leaf.ndim > 1, network)


def _matrices(network: Network) -> Any:
    """Muon takes the weights of hidden layers, as inputs × outputs, and leaves the rest to Adam."""

    def axes(leaf: Array) -> optax.contrib.MuonDimensionNumbers | None:
        if leaf.ndim < 2 or min(leaf.shape[-2:]) < _THINNEST_MATRIX:
            return None
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map(axes, network)
