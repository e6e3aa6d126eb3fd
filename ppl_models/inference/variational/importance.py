"""Importance sampling from a fitted guide, which also estimates the evidence."""

from typing import Any

import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.util import log_density
from pydantic import Field
from scipy.special import log_softmax

from ppl_models.diagnostics.convergence import ESS_AIM
from ppl_models.diagnostics.weights import evidence, pareto_k_limit, smooth
from ppl_models.errors import FitError
from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.variational import guides
from ppl_models.inference.variational.guides import GuideSettings, draw_many, fit_guide
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count

# A mean-field guide is too narrow along every correlation, which gives the weights an infinite variance.
# A full-rank one costs little for this few weights, and with many more no Gaussian would do.
_MOST_FULL_RANK = 64


class ImportanceSettings(GuideSettings):
    draws: Count = Field(4000, ge=100, description="draws from the guide, which are kept with their weights")
    prune: bool = Field(
        False, description="leave out draws that weigh under a millionth in all. True by default in an audit"
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: ImportanceSettings) -> WeightDraws:
    family = settings.guide or ("full-rank" if model.weight_count <= _MOST_FULL_RANK else "mean-field")
    sample, descent = fit_guide(model, data, key, settings, family)

    def weigh(key: PRNGKeyArray) -> tuple[dict[str, Array], Array]:
        sites, log_guide = sample(key)
        return sites, log_density(model, (data.x, data.y), {}, sites)[0] - log_guide

    sites, weighed = draw_many(weigh, key, settings.draws)
    log_ratios = weighed[0].astype(float)
    if not np.isfinite(log_ratios.max()):
        raise FitError("The importance weights are not finite. Keep data.standardize on, or use auto.")

    log_weight, pareto_k = smooth(log_ratios)
    log_evidence, error, effective = evidence(log_ratios)
    limit = pareto_k_limit(settings.draws)
    degenerate = pareto_k > limit or effective < min(ESS_AIM, settings.draws / 10)
    info: dict[str, Any] = {
        "guide": family,
        "elbo": descent.history[-1],
        "log_evidence": log_evidence,
        "log_evidence_se": error,
        "pareto_k": pareto_k,
        "effective_draws": effective,
        "degenerate": degenerate,
    }
    if model.temperature != 1:  # A tempered density has no evidence.
        del info["log_evidence"], info["log_evidence_se"]
    problem = (
        f"The importance weights are degenerate: {settings.draws:,} draws count as {effective:.1f}, and "
        f"Pareto k is {pareto_k:.2g} (at most {limit:.2g} is usable). Do not use its intervals; its "
        "evidence is probably too low, by more than its standard error. More draws rarely help; use auto."
    )
    kept = log_weight > np.log(1e-6 / settings.draws) if settings.prune else slice(None)
    return WeightDraws(
        model=model,
        sites={name: site[:, kept] for name, site in sites.items()},
        stats={"log_weight": log_softmax(log_weight[kept])[None]},
        info=info,
        problems=(problem,) if degenerate else (),
        elbo=descent.history,
    )


BACKEND = Backend(
    "importance",
    "draws from a fitted guide, reweighted; gives the evidence",
    ImportanceSettings,
    fit,
    infers_scales=guides.infers_scales,
    refusal=guides.refusal,
    for_a_latent={},
)
