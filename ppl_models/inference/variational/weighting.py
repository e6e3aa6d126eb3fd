"""Which guide proposes the draws of importance sampling, and whether their weights can be trusted."""

from typing import Any

import numpy as np

from ppl_models.diagnostics.convergence import ESS_AIM
from ppl_models.diagnostics.weights import evidence, pareto_k_limit, smooth
from ppl_models.errors import FitError
from ppl_models.inference.variational.guides import Family, GuideSettings

# A mean-field guide is too narrow along every correlation, which gives the weights an infinite variance.
# A full-rank one costs little for this few unknowns, and with many more no Gaussian would do.
_MOST_FULL_RANK = 64


def proposal_family(settings: GuideSettings, unknowns: int) -> Family:
    return settings.guide or ("full-rank" if unknowns <= _MOST_FULL_RANK else "mean-field")


def judged(log_ratios: np.ndarray, sampler: str) -> tuple[np.ndarray, dict[str, Any], tuple[str, ...]]:
    """The smoothed log weights, their figures and any problem, for which the remedy is an exact `sampler`."""
    if not np.isfinite(log_ratios.max()):
        raise FitError(f"The importance weights are not finite. Keep data.standardize on, or use {sampler}.")
    (log_weight, pareto_k), draws = smooth(log_ratios), len(log_ratios)
    (log_evidence, error, effective), limit = evidence(log_ratios), pareto_k_limit(draws)
    degenerate = bool(pareto_k > limit or effective < min(ESS_AIM, draws / 10))
    info = {"log_evidence": log_evidence, "log_evidence_se": error, "pareto_k": pareto_k}
    problem = (
        f"The importance weights are degenerate: {draws:,} draws count as {effective:.1f}, and "
        f"Pareto k is {pareto_k:.2g} (at most {limit:.2g} is usable). Do not use its intervals; its "
        f"evidence is probably too low, by more than its standard error. More draws rarely help; use "
        f"{sampler}."
    )
    return (
        log_weight,
        info | {"effective_draws": effective, "degenerate": degenerate},
        (problem,) * degenerate,
    )
