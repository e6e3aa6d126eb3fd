"""The compiled part of meta-training: the stages of a step, and the score on validation tasks."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ppl_models.data.task import Task
from ppl_models.data.training_tasks import TaskSampler
from ppl_models.devices import current_mesh, on_accelerator, shared_out
from ppl_models.models.processes.architecture import Architecture
from ppl_models.nn.neural_process import NeuralProcess
from ppl_models.random_keys import quick_key
from ppl_models.training.objectives import objective
from ppl_models.training.packing import VECTORS, Packed, Packing
from ppl_models.training.settings import TrainSettings

_LOW_NOISE = 0.01  # the cap on the noise sd during `train.low_noise_share`, as in the thesis
_LONGEST_MEMORY = 200  # steps in the running average of the parameters. More would lag behind training.


class State(NamedTuple):
    """`averaged` is a running average of the `parameters`. Once a step is not finite, nothing changes."""

    packing: Packing
    parameters: Packed
    averaged: Packed
    moments: optax.OptState
    step: Array
    is_finite: Array

    @property
    def network(self) -> NeuralProcess:
        return self.packing.unpack(jax.device_get(self.parameters))

    @property
    def average(self) -> NeuralProcess:
        return self.packing.unpack(jax.device_get(self.averaged))


@jax.tree_util.register_static
@dataclass(frozen=True)
class Trainer:
    """How one architecture is trained for so many `steps`. Its methods are pure, for JAX to compile."""

    architecture: Architecture
    settings: TrainSettings
    steps: int
    mesh: Mesh | None = field(default_factory=current_mesh)

    def objective(
        self, network: NeuralProcess, tasks: Task, key: PRNGKeyArray, noise_cap: ArrayLike
    ) -> Array:
        kind = self.settings.objective
        particles = self.settings.particles or self.architecture.particles[kind]
        return objective(self.architecture, network, tasks, key, kind, particles, noise_cap)

    @jax.jit
    def start(self, network: NeuralProcess) -> State:
        packing = Packing.of(network, stacks=self.settings.optimiser == "muon")
        packed = packing.pack(network)
        return State(packing, packed, packed, self._optimiser.init(packed), jnp.int32(0), jnp.bool(True))

    def draw(self, sampler: TaskSampler, key: PRNGKeyArray, step: Array) -> tuple[Task, PRNGKeyArray, Array]:
        """A step's tasks, its key and its cap on the noise."""
        task_key, step_key = jax.random.split(jax.random.fold_in(quick_key(key), step))
        low = step < self.settings.low_noise_share * self.steps
        cap = jnp.where(low, np.float32(_LOW_NOISE), np.float32(np.inf))
        return sampler.draw(task_key, self.settings.batch_size), step_key, cap

    def part_count(self, tasks: int) -> int:
        return (
            1
            if on_accelerator() or tasks % self.architecture.tasks_at_once
            else tasks // self.architecture.tasks_at_once
        )

    def divide(self, task: Task, key: PRNGKeyArray) -> tuple[tuple[Task, PRNGKeyArray], Array]:
        """A batch's parts with their keys, along a new first axis, and its count of live target values."""
        parts = self.part_count(tasks := len(task.target.x))
        keys = jax.random.split(key, parts) if parts > 1 else key[None]
        return (_in_batches(task, tasks // parts), keys), jnp.maximum(_live_values(task), 1).astype("float32")

    def share(
        self, network: NeuralProcess, part: tuple[Task, PRNGKeyArray], count: Array, noise_cap: ArrayLike
    ) -> tuple[Array, NeuralProcess]:
        """A part's share of the loss and of its gradient."""

        def loss(network: NeuralProcess) -> Array:
            # On average, half of a task's values are targets.
            prior = len(part[0].target.x) * network.log_prior() / 2
            return -(self.objective(network, *part, noise_cap) + prior) / count

        return jax.value_and_grad(loss)(network)

    def loss_and_gradient(
        self, network: NeuralProcess, task: Task, key: PRNGKeyArray, noise_cap: ArrayLike = np.inf
    ) -> tuple[Array, NeuralProcess]:
        """The loss is minus the objective, for each live target value in the batch."""
        parts, count = self.divide(task, key)
        share = partial(self.share, network, count=count, noise_cap=noise_cap)
        if len(parts[1]) == 1:
            return share((shared_out(task, self.mesh), key))
        each = jax.vmap(share)(shared_out(parts, self.mesh))
        return jax.tree.map(lambda leaf: leaf.sum(axis=0), each)

    def update(self, state: State, loss: Array, gradient: Packed) -> State:
        updates, moments = self._optimiser.update(gradient, state.moments, state.parameters)
        parameters: Any = optax.apply_updates(state.parameters, updates)
        # The average remembers a twentieth of the steps so far, so it soon forgets the first parameters.
        rate = 1 / jnp.minimum(1 + state.step.astype("float32") / 20, _LONGEST_MEMORY)
        averaged: Any = optax.incremental_update(parameters, state.averaged, rate)
        is_finite = jnp.isfinite(loss + optax.tree.norm(parameters))
        return jax.tree.map(
            lambda new, old: jnp.where(is_finite, new, old).astype(jnp.result_type(old)),
            State(state.packing, parameters, averaged, moments, state.step + 1, jnp.bool(True)),
            state._replace(is_finite=jnp.bool(False)),
        )

    def validate(self, network: NeuralProcess, tasks: Task) -> Array:
        """The objective for each target value, with the same random numbers at every call."""
        batches = _in_batches(tasks, min(self.architecture.tasks_at_once, 16))
        keys = jax.random.split(quick_key(0), len(batches.target.x))
        totals = jax.lax.map(lambda part: self.objective(network, part[0], part[1], np.inf), (batches, keys))
        return totals.sum() / _live_values(tasks)

    @property
    def _optimiser(self) -> optax.GradientTransformation:
        settings = self.settings

        def rate(step: Array) -> Array | float:
            done = step.astype("float32")
            # Up over 100 steps or a tenth of training, and down to zero over its last 70%.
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


def _live_values(tasks: Task) -> Array:
    return tasks.target.cleaned().live.sum()


def _in_batches(task: Task, size: int) -> Task:
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), task)


def _weights(packed: Packed) -> Packed:
    return {name: name != VECTORS for name in packed}


def _matrices(packed: Packed) -> Packed:
    """Muon takes the stacks, and leaves the rest to Adam."""
    return jax.tree.map(
        lambda array: optax.contrib.MuonDimensionNumbers(1, 2) if array.ndim > 1 else None, packed
    )
