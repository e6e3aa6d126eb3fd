"""The best exact sampler for a model, run until the function values have converged."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.budget import affordable
from ppl_models.inference.backend import Backend, Data, chain_count, numpy_generator
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc import nuts
from ppl_models.inference.mcmc.chains import chain_pool, thread_count
from ppl_models.inference.mcmc.collapsed import ensemble as collapsed
from ppl_models.inference.mcmc.collapsed.target import Target
from ppl_models.inference.mcmc.collapsed.warmup import warm_up
from ppl_models.inference.mcmc.microcanonical import ensemble as microcanonical
from ppl_models.inference.mcmc.microcanonical.exploration import explored_starts
from ppl_models.inference.mcmc.pilot import with_pilot
from ppl_models.inference.mcmc.sampling import Sampling, SamplingSettings
from ppl_models.models.bnn import BNN
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.progress import progress_bar
from ppl_models.settings import Count, Integer

_WARMUP_SHARE = 0.15
_OVERTIME = 1.6
_MOST_FEATURES = 4096
_MOST_CELLS = 5e7
_COLLAPSED_WORK, _FULL_WORK, _QUICK_WORK = 1.7e12, 1.44e12, 1.2e11
_FEWEST_EVALUATIONS, _BARE_EVALUATIONS, _AMPLE_EVALUATIONS = 3000, 15_000, 50_000
_QUICK_WARMUP_SHARE = 0.7  # Chains that will not converge predict best after a long warm-up.
_MOST_EXPLORED_WEIGHTS = 1000
_EXPLORERS = (8, 16)  # the fewest and the most chains
_EXPLORING_WORK, _EXPLORED_EVALUATIONS = 3.2e11, 45_000
_EXPLORED_SHARES = (0.8, 0.1)  # for exploring and for tuning


class AutoSettings(SamplingSettings):
    chains: Integer | None = Field(  # type: ignore[assignment]
        None,
        ge=2,
        description="chains. Unset, 4, or 8 to 16 for a small network whose noise depends on the inputs",
    )
    max_evaluations: Count | None = Field(
        None,
        description="the cap on each chain's likelihood and gradient evaluations. Unset, it follows from the "
        "size of the problem, and comes to three or four minutes on two cores; chains that are not on "
        "course to converge by then stop sooner",
    )
    fix_scales: bool = Field(
        False,
        description="if a pilot run does not converge, fix the scales and noise at its medians and go on, "
        "with 30% more noise if need be. True by default for an audit's reference",
    )


def default_cap(model: BNN, rows: int) -> int:
    """A fixed amount of arithmetic, counted in evaluations so that a seed always gives the same draws."""
    sizes = [fan_in + 1 for _, fan_in in model.layer_shapes]
    products = sum(a * b for a, b in pairwise(sizes)) + sizes[-1] ** 2
    work = 3e5 + rows * (products + 60 * sum(sizes)) + 3 * sizes[-1] ** 3 + 100 * model.weight_count
    return affordable(_COLLAPSED_WORK, work, _FEWEST_EVALUATIONS)


def prospects(model: Model, rows: int, settings: AutoSettings) -> str:
    """By what the default cap affords. A cap of the user's own is theirs to judge."""
    if isinstance(model, BNN) and _collapses(model, rows):
        cap = default_cap(model, rows)
    else:
        cap = affordable(_FULL_WORK, microcanonical.evaluation_cost(model, rows))
    is_linear = isinstance(model, BNN) and _collapses(model, rows) and not model.depth
    if settings.max_evaluations or is_linear or cap >= _AMPLE_EVALUATIONS:
        return "good"
    return "poor" if cap >= _BARE_EVALUATIONS else "none"


def _collapses(model: BNN, rows: int) -> bool:
    units = model.layer_shapes[-1][1]
    return model.is_dense_gaussian and units <= _MOST_FEATURES and rows * units < _MOST_CELLS


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    rows = len(data.y)
    explorers = _explorers(model, rows, settings) if isinstance(model, BNN) else 0
    settings = settings.model_copy(update={"chains": explorers or chain_count(settings)})
    if isinstance(model, BNN) and _collapses(model, rows):
        return _collapsed(model, data, key, settings)
    if Density(model, rows).size < 2:
        return nuts.fit(
            model, data, key, nuts.NUTSSettings(chains=chain_count(settings), draws=settings.draws)
        )
    if isinstance(model, BNN) and explorers:
        return _explored(model, data, key, settings)
    return _microcanonical(model, data, key, settings)


def _explorers(model: BNN, rows: int, settings: AutoSettings) -> int:
    """How many chains start by exploring: none, unless the network is small and its noise varies."""
    count = (
        4 * affordable(_EXPLORING_WORK, microcanonical.evaluation_cost(model, rows)) // _EXPLORED_EVALUATIONS
    )
    suits = model.noise_varies and model.weight_count <= _MOST_EXPLORED_WEIGHTS and not settings.fix_scales
    if not suits or count < _EXPLORERS[0]:
        return 0
    return settings.chains or min(count // 2 * 2, _EXPLORERS[1])


def _explored(model: BNN, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    quick = settings.max_evaluations or _EXPLORED_EVALUATIONS
    cap = settings.max_evaluations or 4 * affordable(
        _FULL_WORK, microcanonical.evaluation_cost(model, len(data.y))
    ) // chain_count(settings)
    exploring, tuning = (int(share * min(quick, _EXPLORED_EVALUATIONS)) for share in _EXPLORED_SHARES)
    with (
        chain_pool(chain_count(settings), double=False) as each_chain,
        progress_bar("Exact sampler (share of cap)", cap) as update,
    ):
        starts = explored_starts(model, data, key, chain_count(settings), each_chain, exploring, update)
        chains = microcanonical.Ensemble.start(
            model,
            data,
            key,
            chain_count(settings),
            each_chain,
            starts,
            on_progress=update,
            evaluations=exploring,
        )
        sampling = Sampling(chains, chains.warm_up(tuning), data.probes.region, settings.draws, cap)
        return _sample(model, lambda _: sampling, quick, cap, settings)


def _collapsed(model: BNN, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    default = default_cap(model, len(data.y))
    usual = settings.max_evaluations or default
    cap = settings.max_evaluations or int(_OVERTIME * usual)
    rng, target = numpy_generator(key), Target.of(model, data)
    with (
        chain_pool(chain_count(settings)) as each_chain,
        progress_bar("Exact sampler (share of cap)", cap) as update,
    ):
        positions = [target.start(rng) for _ in range(chain_count(settings))]
        chains = collapsed.Ensemble(target, positions, rng, each_chain, update, probes=len(data.probes.x))

        def begin(model: Any) -> Sampling:
            chains.aim_at(Target.of(model, data))
            thinning = warm_up(chains, int(_WARMUP_SHARE * usual), trifle=_WARMUP_SHARE * default)
            return Sampling(chains, thinning, data.probes.region, settings.draws, usual)

        return _sample(model, begin, usual, cap, settings)


def _microcanonical(model: Model, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    quick, cap = (
        settings.max_evaluations
        or affordable(work, microcanonical.evaluation_cost(model, len(data.y)), _FEWEST_EVALUATIONS)
        for work in (_QUICK_WORK, _FULL_WORK)
    )
    allowance = int(
        min(_QUICK_WARMUP_SHARE * quick, _WARMUP_SHARE * cap if settings.fix_scales else cap, 40_000)
    )
    with (
        chain_pool(chain_count(settings), double=model.needs_double_precision) as each_chain,
        progress_bar("Exact sampler (share of cap)", cap) as update,
    ):
        chains = microcanonical.Ensemble.start(
            model, data, key, chain_count(settings), each_chain, on_progress=update
        )

        def begin(model: Model) -> Sampling:
            chains.aim_at(model)
            return Sampling(chains, chains.warm_up(allowance), data.probes.region, settings.draws, cap)

        return _sample(model, begin, cap if settings.fix_scales else quick, cap, settings)


def _sample(
    model: Model, begin: Callable[[Model], Sampling], quick: int, cap: int, settings: AutoSettings
) -> WeightDraws:
    """Go past `quick` evaluations only while the chains are on course to converge within the cap."""
    if settings.fix_scales and model.inferred:
        fitted, sampling, notes = with_pilot(model, begin, quick)
    else:
        fitted, sampling, notes = model, begin(model), []
        sampling.run(quick)
    if not sampling.mixing.converged and quick < cap:
        sampling.cap = cap
        # The collapsed sampler's warm-up is short, and a chain may have been late to leave a minor mode.
        if sampling.projected >= cap and isinstance(sampling.chains, collapsed.Ensemble):
            sampling.extend_warmup()
        if not sampling.mixing.converged and sampling.projected < cap:
            sampling.run(cap, give_up_beyond=1.5 * cap)
    info = sampling.info() | {
        "fixed_by_pilot": fitted != model,
        "threads": thread_count(chain_count(settings)),
    }
    draws = sampling.draws
    return WeightDraws(model=fitted, sites=draws.sites, stats=draws.stats, info=info, notes=tuple(notes))


BACKEND = Backend(
    "auto",
    "the best exact sampler for the model, run until it converges",
    AutoSettings,
    fit,
    exact=True,
    prospects=prospects,
    as_reference={"fix_scales": True},
    for_a_latent={"max_evaluations": 30_000},
)
