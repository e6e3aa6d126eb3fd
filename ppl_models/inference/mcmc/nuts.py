"""NumPyro's No-U-Turn sampler, on the collapsed posterior or on the model as written."""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import PRNGKeyArray
from numpyro.infer import NUTS, init_to_sample
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.mcmc.collapsed.counted import CountedSettings, run_collapsed
from ppl_models.inference.mcmc.collapsed.trajectories import TREE_DEPTH, NoUTurn
from ppl_models.inference.mcmc.hamiltonian import run_chains
from ppl_models.inference.mcmc.latents import by_hamiltonian
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count


class NUTSSettings(CountedSettings):
    max_tree_depth: Count | None = Field(
        None,
        le=20,
        description="a trajectory has under 2^depth steps. Unset, 10; or collapsed, an orbit of the prior",
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: NUTSSettings) -> WeightDraws:
    if settings.collapses(model, len(data.y)):
        kernel_type = partial(NoUTurn, max_tree_depth=settings.max_tree_depth)
        posterior = run_collapsed(model, data, key, settings, "NUTS", kernel_type)
    else:
        posterior = _as_written(model, data, key, settings)
    saturated = float(np.mean(posterior.stats["reached_max_treedepth"]))
    return replace(posterior, info=posterior.info | {"at_max_tree_depth": saturated})


def _as_written(model: Model, data: Data, key: PRNGKeyArray, settings: NUTSSettings) -> WeightDraws:
    depth, counts = settings.max_tree_depth or TREE_DEPTH, settings.as_written
    kernel = NUTS(
        model,
        step_size=settings.step_size or 1.0,
        target_accept_prob=settings.target_accept,
        max_tree_depth=depth,
        init_strategy=init_to_sample,
    )
    sites, stats = run_chains(kernel, data, key, counts, "NUTS")
    stats["reached_max_treedepth"] = stats["n_steps"] >= 2**depth - 1
    return WeightDraws(model=model, sites=sites, stats=stats, info=counts.info())


BACKEND = Backend(
    "nuts",
    "NumPyro's No-U-Turn sampler",
    NUTSSettings,
    fit,
    exact=True,
    fit_latents=by_hamiltonian,
    for_a_latent={"warmup": 100, "draws": 300, "max_tree_depth": 6, "step_size": 0.1},
)
