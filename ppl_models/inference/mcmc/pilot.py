"""Fixing the scales and noise, if the user allows it and chains do not converge otherwise."""

from collections.abc import Callable

import numpy as np

from ppl_models.diagnostics.convergence import levelled_off
from ppl_models.inference.mcmc.sampling import Chains, Sampling
from ppl_models.models.model import Model

# Shares of the cap. The pilot gets enough to show whether it is on course, and leaves most for the rest.
_PILOT_SHARE, _LONGEST_PILOT = 0.2, 0.5


def with_pilot(
    model: Model, chains: Chains, tuned: Callable[[], Sampling], cap: int
) -> tuple[Model, Sampling, list[str]]:
    """Sample the model as it is; failing that, with its scales fixed.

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
    sampling = tuned()
    sampling.run(cap)
    return fixed, sampling, notes
