"""The tuned exact sampler: collapsed MCMC that runs until the function values have converged."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.diagnostics.convergence import ESS_AIM, levelled_off
from ppl_models.inference.backend import Backend, Data, numpy_generator
from ppl_models.inference.chains import chain_pool, thread_count
from ppl_models.inference.collapsed.ensemble import STRETCH, Ensemble
from ppl_models.inference.collapsed.kernels import Hamiltonian
from ppl_models.inference.collapsed.sampling import Sampling
from ppl_models.inference.collapsed.target import Target
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.progress import progress_bar
from ppl_models.settings import Count, Integer, Settings

_PILOT_SHARE = 0.2
_TRIAL_SHARE = 0.15
_NOISE_RAISE = 1.3  # Barriers between modes fall with the noise variance; predictions barely change.
_MOST_FEATURES = 4096
_MOST_CELLS = 5e7


class AutoSettings(Settings):
    chains: Integer = Field(4, ge=2, description="chains, each started from a draw of the prior")
    draws: Integer = Field(
        1000, ge=2 * STRETCH, description="draws kept from each chain; longer ones are thinned"
    )
    max_evaluations: Count | None = Field(
        None,
        description="the cap on each chain's likelihood and gradient evaluations. Unset, it follows from the "
        "size of the problem, and comes to about three minutes on two cores",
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
    return int(float(f"{max(1.7e12 / work, 3000):.2g}"))


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: AutoSettings) -> WeightDraws:
    cap = settings.max_evaluations or default_cap(model, len(data.y))
    rng, target = numpy_generator(key), Target.of(model, data)
    with (
        chain_pool(settings.chains) as each_chain,
        progress_bar("Exact sampler (share of cap)", cap) as update,
    ):
        chains = Ensemble(
            target, [target.start(rng) for _ in range(settings.chains)], rng, each_chain, update
        )

        def begin(model: BNN) -> Sampling:
            chains.aim_at(Target.of(model, data))
            return Sampling(chains, data.probes.region, settings.draws, cap)

        if settings.fix_scales and model.inferred:
            model, sampling, notes = _with_pilot(model, begin, cap)
        else:
            sampling, notes = begin(model), []
            sampling.run(cap)

    kernel, draws = chains.kernel, sampling.draws
    facts = {
        "sampler": "collapsed HMC" if isinstance(kernel, Hamiltonian) else "collapsed pCN",
        "fixed_by_pilot": model.inferred != target.inferred,
        "threads": thread_count(settings.chains),
        "step_size": float(chains.steps[0]),
        "leapfrogs": int(kernel.leapfrogs) if isinstance(kernel, Hamiltonian) else None,
        "budget": {
            "setting": "max_evaluations",
            "used": chains.evaluations,
            "warmup": sampling.start,
            "cap": cap,
        },
    }
    return WeightDraws(model=model, sites=draws.sites, stats=draws.stats, facts=facts, notes=tuple(notes))


def _with_pilot(model: BNN, begin: Callable[[BNN], Sampling], cap: int) -> tuple[BNN, Sampling, list[str]]:
    """Sample the model as it is; failing that, with its scales fixed; failing that, with more noise too."""
    pilot = begin(model)
    if not pilot.run(_PILOT_SHARE * cap, give_up_beyond=cap) and not levelled_off(pilot.draws.stats["lp"]):
        pilot = begin(model)  # Chains that are still climbing have not found the scales, so warm up further.
        pilot.run(2 * _PILOT_SHARE * cap, give_up_beyond=cap)
    if pilot.mixing.converged:
        return model, pilot, []

    sites = pilot.draws.sites
    medians = {name: np.median(sites[name], axis=(0, 1)) for name in model.inferred}
    notes = [
        f"A pilot run that inferred {model.inferred_in_words} did not converge (R-hat "
        f"{pilot.mixing.r_hat:.2f}), so the sampler went on with its medians fixed. "
        "The intervals leave out the uncertainty in those values."
    ]
    if not levelled_off(pilot.draws.stats["lp"]):
        notes.append(
            "The pilot's chains were still climbing, so those values may be well off, and the intervals with "
            "them. Check the coverage on held-out rows, or raise max_evaluations."
        )
    fixed, chains = model.fixed_at(medians), pilot.chains
    trial = max(_PILOT_SHARE * cap, chains.evaluations) + _TRIAL_SHARE * cap
    sampling = begin(fixed)
    if not sampling.run(min(trial, cap)):
        room_to_restart = chains.cost(sampling.thinning) * ESS_AIM / STRETCH < cap - chains.evaluations
        if "noise" in medians and sampling.projected > 1.5 * cap and room_to_restart:
            notes.append(
                f"That would not have converged within the cap either (R-hat {sampling.mixing.r_hat:.2f}), "
                f"so the noise is fixed at {_NOISE_RAISE} times the pilot's median, which widens the "
                "intervals a little. Set model.noise to keep a value of your own."
            )
            fixed = model.fixed_at(medians | {"noise": _NOISE_RAISE * medians["noise"]})
            sampling = begin(fixed)
        sampling.run(cap)
    return fixed, sampling, notes


BACKEND = Backend(
    "auto",
    "exact MCMC with the last layer integrated out, run until it converges",
    AutoSettings,
    fit,
    exact=True,
    needs=f"a last hidden layer of at most {_MOST_FEATURES:,} units, and rows × units < {_MOST_CELLS:.0e}",
    accepts=lambda model, rows: (
        (units := model.layer_shapes[-1][1]) <= _MOST_FEATURES and rows * units < _MOST_CELLS
    ),
    as_reference={"fix_scales": True},
)
