"""NumPyro's No-U-Turn sampler, on the model as written."""

import numpy as np
from jaxtyping import PRNGKeyArray
from numpyro.infer import NUTS, init_to_sample
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.mcmc.hamiltonian import ChainSettings, run_chains
from ppl_models.inference.mcmc.latents import by_hamiltonian
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count, Positive


class NUTSSettings(ChainSettings):
    max_tree_depth: Count = Field(10, le=20, description="a trajectory has fewer than 2^depth steps")
    step_size: Positive = Field(1.0, description="the first step size")


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: NUTSSettings) -> WeightDraws:
    kernel = NUTS(
        model,
        step_size=settings.step_size,
        target_accept_prob=settings.target_accept,
        max_tree_depth=settings.max_tree_depth,
        init_strategy=init_to_sample,
    )
    sites, stats = run_chains(kernel, data, key, settings, "NUTS")
    saturated = float(np.mean(stats["n_steps"] >= 2**settings.max_tree_depth - 1))
    info = settings.info() | {"at_max_tree_depth": saturated}
    return WeightDraws(model=model, sites=sites, stats=stats, info=info)


BACKEND = Backend(
    "nuts",
    "NumPyro's No-U-Turn sampler on the model as written",
    NUTSSettings,
    fit,
    exact=True,
    fit_latents=by_hamiltonian,
    for_a_latent={"warmup": 100, "draws": 300, "max_tree_depth": 6, "step_size": 0.1},
)
