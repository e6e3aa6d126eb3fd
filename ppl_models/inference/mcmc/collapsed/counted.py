"""Collapsed chains whose length is a count of draws, as for `nuts` and `hmc`."""

import math
import sys
from collections.abc import Callable
from typing import TypeGuard

import jax
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import Budget
from ppl_models.checkpoints import GrowingList
from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc.chains import chain_pool, join_draws
from ppl_models.inference.mcmc.collapsed.budget import collapses
from ppl_models.inference.mcmc.collapsed.ensemble import Ensemble
from ppl_models.inference.mcmc.collapsed.kernels import Hamiltonian
from ppl_models.inference.mcmc.collapsed.warmup import tune_hamiltonian
from ppl_models.inference.mcmc.hamiltonian import ChainSettings
from ppl_models.inference.mcmc.sampling import STRETCH, Draws, Sampling, SamplingSettings
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Integer, Positive, Settings

_PATIENCE = 3  # Chains whose draws were not set may take so many times the default, thinned to that.


class Collapsible(Settings):
    collapse: bool = Field(
        True,
        description="where the model allows, integrate out the last layer, and tune as auto does. "
        "If false, sample the model as it is written, which takes far longer",
    )

    def collapses(self, model: Model, rows: int) -> TypeGuard[HasLayers]:
        return self.collapse and collapses(model, rows) and model.depth > 0


class CountedSettings(Collapsible, ChainSettings):
    warmup: Integer | None = Field(  # type: ignore[assignment]
        None,
        ge=0,
        description="adaptation steps in each chain. Unset, 1,000; or collapsed, as needed",
    )
    draws: Integer | None = Field(  # type: ignore[assignment]
        None, ge=4, description="draws kept from each chain. Unset, 1,000; or collapsed, until they converge"
    )
    step_size: Positive | None = Field(
        None, description="the first step size, which warm-up tunes. Setting it samples the model as written"
    )

    def collapses(self, model: Model, rows: int) -> TypeGuard[HasLayers]:
        """Collapsed chains need their warm-up, and have no use for a step size of the user's."""
        is_tuned = self.step_size is None and (self.warmup is None or self.warmup >= 2 * STRETCH)
        return is_tuned and super().collapses(model, rows)

    @property
    def as_written(self) -> ChainSettings:
        return ChainSettings(**self.model_dump(include=set(ChainSettings.model_fields), exclude_none=True))


def run_collapsed(
    model: HasLayers,
    data: Data,
    key: PRNGKeyArray,
    settings: CountedSettings,
    title: str,
    kernel_type: Callable[..., Hamiltonian],
    leapfrogs: int | None = None,
) -> WeightDraws:
    """Unless the user set their numbers, warm-up and the draws go on as `auto`'s do."""
    usual = settings.as_written
    count, warmup = (math.ceil(steps / STRETCH) for steps in (usual.draws, usual.warmup))
    with chain_pool(settings.chains, title, None) as pool:
        chains = Ensemble(model, data, key, pool)
        tune_hamiltonian(
            chains,
            sys.maxsize,
            kernel_type,
            settings.target_accept,
            leapfrogs,
            (warmup if settings.warmup else 0, warmup),
        )
        if settings.draws:
            drawn, used = _first_draws(chains, count, settings.draws), settings.draws
        else:
            cap = chains.evaluations + _PATIENCE * count * chains.cost(1)
            (sampling := Sampling(chains, 1, SamplingSettings(chains=settings.chains), cap)).run(cap)
            drawn = sampling.draws
            used = drawn.f.shape[1] * sampling.thinning
    info = usual.info() | {"sampler": chains.kernel.name} | Budget("draws", used).as_info()
    return WeightDraws(model=model, sites=drawn.sites, stats=drawn.stats, info=info)


def _first_draws(chains: Ensemble, stretches: int, draws: int) -> Draws:
    parts = chains.resume("sampling", GrowingList())
    while len(parts) < stretches:
        chains.note = f"{STRETCH * len(parts)} of {draws} draws"
        parts.append(chains.draw(1))
        chains.save(parts)
    return jax.tree.map(lambda leaf: leaf[:, :draws], join_draws([Draws(*part) for part in parts]))
