"""Subspace inference (Izmailov et al. 2020): NUTS along the principal directions of SGD's path.

The target is the model's own posterior restricted to that subspace, with no other prior and no tempering.
"""

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import NUTS, init_to_uniform
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.iterates import IterateSettings, sgd_path
from ppl_models.inference.mcmc.hamiltonian import ChainSettings, run_chains
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count, Integer


class SubspaceSettings(IterateSettings, ChainSettings):
    rank: Count = Field(10, description="dimensions of the subspace")
    chains: Integer = Field(4, ge=2, description="chains, each started at a random point of the subspace")
    warmup: Integer = Field(300, ge=0, description="adaptation steps in each chain")
    draws: Integer = Field(500, ge=4, description="draws kept from each chain")


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: SubspaceSettings) -> WeightDraws:
    density = Density(model, len(data.y))
    path = sgd_path(density, data, key, settings, "Subspace")
    centre = path.iterates.mean(axis=0)
    _, lengths, axes = np.linalg.svd(path.iterates - centre, full_matrices=False)
    rank = min(settings.rank, settings.snapshots - 1)
    directions = lengths[:rank, None] * axes[:rank] / np.sqrt(settings.snapshots)

    def restricted(x: Array, y: Array) -> None:
        flat = dist.ImproperUniform(dist.constraints.real, (), (len(directions),))
        numpyro.factor("posterior", density(centre + numpyro.sample("point", flat) @ directions, x, y))

    kernel = NUTS(
        restricted,
        dense_mass=True,
        max_tree_depth=7,
        target_accept_prob=settings.target_accept,
        init_strategy=init_to_uniform(radius=1),
    )
    points, stats = run_chains(kernel, data, key, settings, "Subspace")
    return WeightDraws(
        model=model,
        sites=density.as_draws((centre + points["point"] @ directions).astype(np.float32)),
        stats=stats,
        info=settings.info() | {"biased": True, "rank": len(directions)},
        notes=(f"The weights vary in {len(directions)} of their {density.size:,} directions.",),
        problems=path.descent.outcome()["problems"],
    )


BACKEND = Backend(
    "subspace", "NUTS in the subspace that SGD's iterates span", SubspaceSettings, fit, infers_scales=False
)
