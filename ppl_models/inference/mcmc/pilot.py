"""Giving up the scales and noise, in stages, where that is what it takes for chains to converge."""

from collections.abc import Callable

import numpy as np

from ppl_models.diagnostics.convergence import ESS_AIM, levelled_off
from ppl_models.inference.mcmc.sampling import STRETCH, Chains, Sampling
from ppl_models.models.model import Model

# Shares of the cap. Each stage gets enough to show whether it is on course, and leaves most to the last one.
_PILOT_SHARE, _LONGEST_PILOT, _TRIAL_SHARE = 0.2, 0.5, 0.15
_NOISE_RAISE = 1.3  # Barriers between modes fall with the noise variance; predictions barely change.


def with_pilot(
    model: Model, chains: Chains, tuned: Callable[[], Sampling], cap: int
) -> tuple[Model, Sampling, list[str]]:
    """Sample the model as it is; failing that, with its scales fixed; failing that, with more noise too.

    Each call of `tuned` warms the chains up anew. Returns the model that was sampled, its draws, and notes.
    """
    pilot = tuned()
    if not pilot.run(_PILOT_SHARE * cap, give_up_beyond=cap) and not levelled_off(pilot.draws.stats["lp"]):
        pilot = tuned()  # Chains that are still climbing have not found the scales, so warm up further.
        pilot.run(2 * _PILOT_SHARE * cap, give_up_beyond=cap)
    if not pilot.mixing.converged and pilot.projected < (longest := _LONGEST_PILOT * cap):
        pilot.run(longest, give_up_beyond=longest)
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
    chains.switch_to(fixed := model.fixed_at(medians))
    trial = max(_PILOT_SHARE * cap, chains.evaluations) + _TRIAL_SHARE * cap
    sampling = tuned()
    if not sampling.run(min(trial, cap)):
        room_to_restart = chains.cost(sampling.thinning) * ESS_AIM / STRETCH < cap - chains.evaluations
        if "noise" in medians and sampling.projected > 1.5 * cap and room_to_restart:
            notes.append(
                f"That would not have converged within the cap either (R-hat {sampling.mixing.r_hat:.2f}), "
                f"so the noise is fixed at {_NOISE_RAISE} times the pilot's median, which widens the "
                "intervals a little. Set model.noise to keep a value of your own."
            )
            chains.switch_to(fixed := model.fixed_at(medians | {"noise": _NOISE_RAISE * medians["noise"]}))
            sampling = tuned()
        sampling.run(cap)
    return fixed, sampling, notes
