"""Microcanonical Langevin Monte Carlo (Robnik et al. 2023), with or without a Metropolis test."""

from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import affordable
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import chain_pool
from ppl_models.inference.mcmc.collapsed import budget
from ppl_models.inference.mcmc.collapsed import ensemble as collapsed
from ppl_models.inference.mcmc.collapsed.counted import Collapsible
from ppl_models.inference.mcmc.collapsed.trajectories import Isokinetic
from ppl_models.inference.mcmc.collapsed.warmup import tune_hamiltonian
from ppl_models.inference.mcmc.latents import by_microcanonical
from ppl_models.inference.mcmc.microcanonical.ensemble import Ensemble, evaluation_cost
from ppl_models.inference.mcmc.sampling import FEWEST_EVALUATIONS, Sampling, SamplingSettings
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count, Positive

_TITLE = "MCLMC (share of cap)"
_WORK = 2.4e11  # for each of four chains: about half a minute on two cores
_BIASED = (
    "Without a Metropolis test the draws are biased, however long the chains run. To bound the bias, "
    "compare with a run at a tenth of the energy_error, or set adjusted=true."
)


class MCLMCSettings(Collapsible, SamplingSettings):
    adjusted: bool = Field(
        True,
        description="whether a Metropolis test makes it exact; if not, it is biased, and never collapses",
    )
    energy_error: Positive = Field(
        5e-4, description="unadjusted, the variance of a step's change in energy, for each dimension"
    )
    max_evaluations: Count | None = Field(
        None,
        description="the cap on each chain's gradients. Unset, about half a minute on two cores, or for "
        "collapsed chains that of auto",
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: MCLMCSettings) -> WeightDraws:
    if settings.adjusted and settings.collapses(model, len(data.y)):
        return _collapsed(model, data, key, settings)
    default = affordable(_WORK, evaluation_cost(model, len(data.y)), FEWEST_EVALUATIONS)
    cap = settings.max_evaluations or default
    with chain_pool(settings.chains, _TITLE, cap, double=model.needs_double_precision) as pool:
        chains = Ensemble(model, data, key, pool)
        thinning = chains.warm_up(min(cap // 3, 30_000))
        if not settings.adjusted:
            chains.drop_metropolis_test(settings.energy_error)
        sampling = Sampling(chains, thinning, settings, cap)
        sampling.run(cap)
    return sampling.posterior(model, () if settings.adjusted else (_BIASED,), biased=not settings.adjusted)


def _collapsed(model: HasLayers, data: Data, key: PRNGKeyArray, settings: MCLMCSettings) -> WeightDraws:
    cap = settings.max_evaluations or budget.default_cap(model, len(data.y))
    with chain_pool(settings.chains, _TITLE, cap) as pool:
        chains = collapsed.Ensemble(model, data, key, pool)
        tune_hamiltonian(chains, int(budget.WARMUP_SHARE * cap), Isokinetic)
        sampling = Sampling(chains, 1, settings, cap)
        sampling.run(cap)
    return sampling.posterior(model, (), biased=False)


BACKEND = Backend(
    "mclmc",
    "microcanonical Langevin Monte Carlo; exact when adjusted, and biased when not",
    MCLMCSettings,
    fit,
    exact=True,
    fit_latents=by_microcanonical,
    for_a_latent={"max_evaluations": 30_000},
    needs="at least two unknowns",
    accepts=lambda model, rows: Density(model, rows).size >= 2,
)
