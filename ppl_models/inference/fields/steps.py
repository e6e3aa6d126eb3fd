"""Training on windows of a grid: the objective of a batch, and how many steps to take."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import kl_divergence

from ppl_models.data.grids.frames import Frames
from ppl_models.inference.fields.settings import FieldTrainSettings
from ppl_models.models.fields.architecture import FieldArchitecture
from ppl_models.models.fields.generative import log_likelihood, observation
from ppl_models.models.latents import latent_distribution, sampled_latents
from ppl_models.nn.grids.process import FieldProcess
from ppl_models.training.loop import FEWEST_STEPS
from ppl_models.training.trainer import Stepper

_SET_TARGETS = 192  # cells in each task of a model for sets
_PASSES = 400
_WORK = 3.7e12  # multiplications in forward passes; about ten minutes on two cores


@jax.tree_util.register_static
@dataclass(frozen=True)
class FieldStepper(Stepper):
    plan: FieldArchitecture
    settings: FieldTrainSettings

    def assemble(self, seed: int) -> FieldProcess:
        return self.plan.assemble(seed)

    def count(self, task: Frames) -> Array:
        return task.wanted.sum()

    def objective(self, network: FieldProcess, task: Frames, key: PRNGKeyArray, noise_cap: Any) -> Array:
        """As for series. A body's first guess, which its decoder improves on, is trained too."""
        thinning_key, latent_key = jax.random.split(key)
        context, target = (task, task) if self.plan.is_convolutional else self._thinned(task, thinning_key)
        prior = network.encode(context)
        weight = task.wanted.sum(axis=(1, 2, 3)) / jnp.maximum(target.wanted.sum(axis=(1, 2, 3)), 1)
        if prior.location is None:
            return jnp.sum(weight * log_likelihood(network, prior, None, target))
        if self.settings.objective == "ml":
            each = log_likelihood(network, prior, sampled_latents(prior, latent_key, self.particles), target)
            bound = weight * (jax.nn.logsumexp(each, axis=0) - np.log(self.particles, dtype="f4"))
        else:
            guide = network.guide(prior, task)
            each = log_likelihood(network, prior, sampled_latents(guide, latent_key, self.particles), target)
            bound = weight * each.mean(axis=0) - kl_divergence(*map(latent_distribution, (guide, prior)))
        if prior.guess is None:
            return bound.sum()
        guessed = observation(network.head, network.head.parameters(prior.guess))
        return (bound.sum() + jnp.sum(task.wanted * guessed.log_prob(task.values(task.wanted)))) / 2

    @property
    def tasks_at_once(self) -> int:
        return 1 if self.plan.preset else 4

    @property
    def particles(self) -> int:
        return self.settings.particles or {"ml": 16, "npvi": 1}[self.settings.objective]

    def _thinned(self, task: Frames, key: PRNGKeyArray) -> tuple[Frames, Frames]:
        """Attention costs context × targets, so it gets no more padding than it needs, and a few targets."""
        cells, noise = task.y[0, ..., 0].size, jax.random.uniform(key, task.y.shape[:3])
        most = cells if self.plan.shares is None else int(self.plan.shares[1] * cells + 2 * cells**0.5)
        context = task.gathered(task.seen.any(axis=-1) + noise / 2, most)
        return context, task.gathered(task.wanted.any(axis=-1) + noise / 2, _SET_TARGETS)


def default_steps(plan: FieldArchitecture, settings: FieldTrainSettings, cells: int, values: int) -> int:
    """A fixed amount of arithmetic on windows of so many `cells`, or less if there are few `values`."""
    draws = FieldStepper(plan, settings, 1).particles if plan.latent else 0
    if plan.preset:
        parameters = sum(leaf.size for leaf in jax.tree.leaves(plan.assemble(0)))
        each = 1.5 * parameters * (1 + draws) / (1 + bool(draws))
    elif plan.is_convolutional:
        each = plan.width**2 * (42 + 2.3 * plan.depth + 16 * draws + 10 * plan.has_guide)
    else:
        each = plan.width**2 * plan.depth * (3 + bool(draws) + 0.3 * draws) + 500 * _SET_TARGETS * (
            "a" in plan.name
        )
    batch = settings.batch_size * cells
    steps = min(_WORK / (1e8 + batch * each), max(_PASSES * values / (batch * plan.targets), 1000))
    return int(float(f"{max(steps, FEWEST_STEPS):.2g}"))
