"""Microcanonical Langevin Monte Carlo (Robnik et al. 2023), with or without a Metropolis test."""

from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import affordable
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import chain_pool, thread_count
from ppl_models.inference.mcmc.microcanonical.ensemble import Ensemble, evaluation_cost
from ppl_models.inference.mcmc.sampling import Sampling, SamplingSettings
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.progress import progress_bar
from ppl_models.settings import Count, Positive

_WORK = 2.4e11
_BIASED = (
    "Without a Metropolis test the draws are biased, however long the chains run. To bound the bias, "
    "compare with a run at a tenth of the energy_error, or set adjusted=true."
)


class MCLMCSettings(SamplingSettings):
    adjusted: bool = Field(True, description="whether a Metropolis test makes it exact; if not, it is biased")
    energy_error: Positive = Field(
        5e-4, description="unadjusted, the variance of a step's change in energy, for each dimension"
    )
    max_evaluations: Count | None = Field(
        None, description="the cap on each chain's gradients. Unset, about half a minute on two cores"
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: MCLMCSettings) -> WeightDraws:
    cap = settings.max_evaluations or affordable(_WORK, evaluation_cost(model, len(data.y)), 3000)
    error = None if settings.adjusted else settings.energy_error
    with (
        chain_pool(settings.chains, double=model.needs_double_precision) as each_chain,
        progress_bar("MCLMC (share of cap)", cap) as update,
    ):
        chains = Ensemble.start(
            model, data, key, settings.chains, each_chain, on_progress=update, energy_error=error
        )
        sampling = Sampling(
            chains, chains.warm_up(min(cap // 3, 30_000)), data.probes.region, settings.draws, cap
        )
        sampling.run(cap)
    info = sampling.info() | {"threads": thread_count(settings.chains), "biased": not settings.adjusted}
    draws, notes = sampling.draws, () if settings.adjusted else (_BIASED,)
    return WeightDraws(model=model, sites=draws.sites, stats=draws.stats, info=info, notes=notes)


BACKEND = Backend(
    "mclmc",
    "microcanonical Langevin Monte Carlo; exact when adjusted, and biased when not",
    MCLMCSettings,
    fit,
    exact=True,
    for_a_latent={"max_evaluations": 30_000},
    needs="at least two unknowns",
    accepts=lambda model, rows: Density(model, rows).size >= 2,
)
