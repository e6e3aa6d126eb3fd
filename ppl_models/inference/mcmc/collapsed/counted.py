"""Collapsed chains whose length is a count of draws, as for `nuts` and `hmc`."""

import sys
from collections.abc import Callable
from typing import TypeGuard

import jax
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import Budget
from ppl_models.checkpoints import GrowingList
from ppl_models.diagnostics.convergence import Mixing, probe_mixing, r_hat_limit
from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc.chains import chain_pool, join_draws
from ppl_models.inference.mcmc.collapsed.budget import collapses
from ppl_models.inference.mcmc.collapsed.ensemble import Ensemble
from ppl_models.inference.mcmc.collapsed.kernels import Hamiltonian
from ppl_models.inference.mcmc.collapsed.warmup import tune_hamiltonian
from ppl_models.inference.mcmc.hamiltonian import ChainSettings
from ppl_models.inference.mcmc.sampling import STRETCH, Draws
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Settings

_CHECKS = (150, 200, 275, 375, 500, 700)  # draws in each chain; a check takes as long as some tens of them


class Collapsible(Settings):
    collapse: bool = Field(
        True,
        description="where the model allows, integrate out the last of several layers, tune as auto does, "
        "and stop once converged unless draws is set. If false, sample the model as it is written, which "
        "takes far longer",
    )

    def collapses(self, model: Model, rows: int) -> TypeGuard[HasLayers]:
        return self.collapse and collapses(model, rows) and model.depth > 0


class CountedSettings(Collapsible, ChainSettings):
    def collapses(self, model: Model, rows: int) -> TypeGuard[HasLayers]:
        """Collapsed chains need their warm-up, and have no use for a step size of the user's."""
        is_tuned = "step_size" not in self.model_fields_set and self.warmup >= 2 * STRETCH
        return is_tuned and super().collapses(model, rows)


def run_collapsed(
    model: HasLayers,
    data: Data,
    key: PRNGKeyArray,
    settings: ChainSettings,
    title: str,
    kernel_type: Callable[..., Hamiltonian],
    leapfrogs: int | None = None,
) -> WeightDraws:
    """Warm-up ends once the chains have settled. So do the draws, unless the user gave their number."""

    def is_enough(stretches: list[Draws]) -> bool:
        if (count := STRETCH * len(stretches)) not in _CHECKS or "draws" in settings.model_fields_set:
            return count >= settings.draws
        f = join_draws([stretch[1] for stretch in stretches])
        return Mixing.of(probe_mixing(f), r_hat_limit(f[0, 0].size, len(f))).converged

    with chain_pool(settings.chains, title, None) as pool:
        chains = Ensemble(model, data, key, pool)
        tune_hamiltonian(
            chains, sys.maxsize, kernel_type, settings.target_accept, leapfrogs, settings.warmup / STRETCH
        )
        stretches = chains.resume("sampling", GrowingList())
        while not is_enough(stretches):
            chains.note = f"{STRETCH * len(stretches)} draws"
            stretches.append(chains.draw(1))
            chains.save(stretches)
    drawn = join_draws([Draws(*stretch) for stretch in stretches])
    sites, f, stats = jax.tree.map(lambda leaf: leaf[:, : settings.draws], drawn)
    info = settings.info() | {"sampler": chains.kernel.name} | Budget("draws", f.shape[1]).as_info()
    return WeightDraws(model=model, sites=sites, stats=stats, info=info)
