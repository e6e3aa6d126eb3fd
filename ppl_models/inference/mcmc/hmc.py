"""Hamiltonian Monte Carlo with a fixed number of leapfrog steps (Neal 1995)."""

from jaxtyping import PRNGKeyArray
from numpyro.infer import HMC, init_to_sample
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.mcmc.collapsed.counted import CountedSettings, run_collapsed
from ppl_models.inference.mcmc.collapsed.kernels import Hamiltonian
from ppl_models.inference.mcmc.hamiltonian import run_chains
from ppl_models.inference.mcmc.latents import by_hamiltonian
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count

_FIRST_STEP = 0.01


class HMCSettings(CountedSettings):
    leapfrogs: Count = Field(127, description="steps in every trajectory; Foong (2022) allows 31")


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: HMCSettings) -> WeightDraws:
    if settings.collapses(model, len(data.y)):
        return run_collapsed(model, data, key, settings, "HMC", Hamiltonian, settings.leapfrogs)
    kernel = HMC(
        model,
        step_size=settings.step_size or _FIRST_STEP,
        num_steps=settings.leapfrogs,
        trajectory_length=None,
        target_accept_prob=settings.target_accept,
        init_strategy=init_to_sample,
    )
    sites, stats = run_chains(kernel, data, key, settings.as_written, "HMC", jitter=True)
    return WeightDraws(model=model, sites=sites, stats=stats, info=settings.as_written.info())


BACKEND = Backend(
    "hmc",
    "Hamiltonian Monte Carlo with trajectories of fixed length",
    HMCSettings,
    fit,
    exact=True,
    fit_latents=by_hamiltonian,
    for_a_latent={"warmup": 100, "draws": 300, "leapfrogs": 31, "step_size": _FIRST_STEP},
)
