"""The best exact sampler for a model, run until the function values have converged."""

from collections.abc import Callable

from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import affordable
from ppl_models.inference.backend import Backend, Data, chain_count
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc import nuts
from ppl_models.inference.mcmc.chains import chain_pool
from ppl_models.inference.mcmc.collapsed import ensemble as collapsed
from ppl_models.inference.mcmc.collapsed.budget import (
    GOOD_CAP,
    POOR_CAP,
    WARMUP_SHARE,
    collapses,
    default_cap,
)
from ppl_models.inference.mcmc.collapsed.warmup import warm_up
from ppl_models.inference.mcmc.latents import by_microcanonical
from ppl_models.inference.mcmc.microcanonical import ensemble as microcanonical
from ppl_models.inference.mcmc.pilot import with_pilot
from ppl_models.inference.mcmc.sampling import FEWEST_EVALUATIONS, Chains, Sampling, SamplingSettings
from ppl_models.models.capabilities import HasLayers
from ppl_models.models.model import Model
from ppl_models.models.settings import MOST_SAMPLED_ROWS
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count

_TITLE = "Exact sampler (share of cap)"
_FULL_WORK = 1.44e12  # for each of four microcanonical chains: three or four minutes on two cores
_QUICK_WORK = _FULL_WORK / 12  # Microcanonical chains that are not on course stop here, to spare the user.
_OVERTIME = 1.6  # Collapsed chains that are on course may go so far past their usual cap.
_QUICK_WARMUP_SHARE = 0.7  # Chains that will not converge predict best after a long warm-up.


class AutoSettings(SamplingSettings):
    max_evaluations: Count | None = Field(
        None,
        description="the cap on each chain's likelihood and gradient evaluations. Unset, it follows from the "
        "size of the problem, and comes to three or four minutes on two cores; chains that are not on "
        "course to converge by then stop sooner",
    )
    fix_scales: bool = Field(
        False,
        description="if a pilot run does not converge, fix the scales and noise at its medians and go on",
    )
    whole_cap: bool = Field(
        False,
        description="go on to the cap even if the chains are not on course to converge. True by default for "
        "an audit's reference",
    )


def prospects(model: Model, rows: int, settings: AutoSettings) -> str:
    """How likely the chains are to converge within the default cap. A user who sets a cap is not warned."""
    if collapses(model, rows):
        cap = default_cap(model, rows) if model.depth else GOOD_CAP  # A linear model always converges.
    else:
        cap = affordable(_FULL_WORK, microcanonical.evaluation_cost(model, rows))
        cap = min(cap, POOR_CAP) if rows > MOST_SAMPLED_ROWS and model.noise_varies else cap
    return "good" if settings.max_evaluations or cap >= GOOD_CAP else "poor" if cap >= POOR_CAP else "none"


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    rows = len(data.y)
    if collapses(model, rows):
        return _collapsed(model, data, key, settings)
    if Density(model, rows).size < 2:  # The microcanonical dynamics need two dimensions.
        nuts_settings = nuts.NUTSSettings(chains=chain_count(settings), draws=settings.draws)
        return nuts.fit(model, data, key, nuts_settings)
    return _microcanonical(model, data, key, settings)


def _collapsed(model: HasLayers, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    default = default_cap(model, len(data.y))
    usual = settings.max_evaluations or default
    cap = settings.max_evaluations or int(_OVERTIME * usual)
    with chain_pool(chain_count(settings), _TITLE, cap) as pool:
        chains = collapsed.Ensemble(model, data, key, pool)

        def tuned() -> Sampling:
            thinning = warm_up(chains, int(WARMUP_SHARE * usual), negligible=WARMUP_SHARE * default)
            return Sampling(chains, thinning, settings, usual)

        return _sample(model, chains, tuned, usual, cap, settings)


def _microcanonical(model: Model, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    cost, asked = microcanonical.evaluation_cost(model, len(data.y)), settings.max_evaluations
    quick = asked or affordable(_QUICK_WORK, cost, FEWEST_EVALUATIONS)
    cap = asked or affordable(_FULL_WORK, cost, FEWEST_EVALUATIONS)
    warmup = int(min(_QUICK_WARMUP_SHARE * quick, 40_000))
    if settings.whole_cap or settings.fix_scales:
        quick, warmup = cap, min(warmup, int(WARMUP_SHARE * cap))
    with chain_pool(chain_count(settings), _TITLE, cap, double=model.needs_double_precision) as pool:
        chains = microcanonical.Ensemble(model, data, key, pool)

        def tuned() -> Sampling:
            return Sampling(chains, chains.warm_up(warmup), settings, cap)

        return _sample(model, chains, tuned, quick, cap, settings)


def _sample(
    model: Model, chains: Chains, tuned: Callable[[], Sampling], quick: int, cap: int, settings: AutoSettings
) -> WeightDraws:
    """Go past `quick` evaluations only while the chains are on course to converge within the cap."""
    if settings.fix_scales and model.inferred:
        fitted, sampling, notes = with_pilot(model, chains, tuned, quick)
    else:
        fitted, sampling, notes = model, tuned(), []
        sampling.run(quick)
    if sampling.shortfall > 1 and quick < cap:
        sampling.cap = cap
        # The collapsed sampler's warm-up is short, and a chain may have been late to leave a minor mode.
        if sampling.projected >= cap and isinstance(chains, collapsed.Ensemble):
            sampling.extend_warmup()
        if sampling.shortfall > 1 and sampling.projected < cap:
            sampling.run(cap, give_up_beyond=1.5 * cap)
    return sampling.posterior(fitted, notes, fixed_by_pilot=fitted != model)


BACKEND = Backend(
    "auto",
    "the best exact sampler for the model, run until it converges",
    AutoSettings,
    fit,
    exact=True,
    prospects=prospects,
    as_reference={"whole_cap": True},
    fit_latents=by_microcanonical,
    for_a_latent={"max_evaluations": 30_000},
)
