"""Importance sampling from a fitted guide, which also estimates the evidence."""

from typing import Any

import numpy as np
import numpyro
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.util import log_density
from pydantic import Field
from scipy.special import log_softmax

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.variational import guides
from ppl_models.inference.variational.guides import GuideSettings, draw_many, fit_guide
from ppl_models.inference.variational.latents import by_importance
from ppl_models.inference.variational.weighting import judged, proposal_family
from ppl_models.models.model import Model, Sites
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key
from ppl_models.settings import Count


class ImportanceSettings(GuideSettings):
    draws: Count = Field(4000, ge=100, description="draws from the guide, which are kept with their weights")
    prune: bool = Field(
        False, description="leave out draws that weigh under a millionth in all. True by default in an audit"
    )


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: ImportanceSettings) -> WeightDraws:
    family = proposal_family(settings, model.weight_count)
    guide, descent = fit_guide(model, data, key, settings, family)

    @numpyro.validation_enabled(False)
    def weigh(key: PRNGKeyArray, parameters: Any, x: Array, y: Array) -> tuple[Sites, Array]:
        sites, log_guide = guide.sample(key, parameters, x, y)
        return sites, log_density(model, (x, y), {}, sites)[0] - log_guide

    sites, weighed = draw_many(weigh, quick_key(key), settings.draws, descent.parameters, data.x, data.y)
    log_weight, figures, problems = judged(weighed[0].astype(float), "auto")
    info: dict[str, Any] = {"guide": family, "elbo": descent.history[-1]} | figures
    if model.temperature != 1:  # A tempered density has no evidence.
        del info["log_evidence"], info["log_evidence_se"]
    kept = log_weight > np.log(1e-6 / settings.draws) if settings.prune else slice(None)
    return WeightDraws(
        model=model,
        sites={name: site[:, kept] for name, site in sites.items()},
        stats={"log_weight": log_softmax(log_weight[kept])[None]},
        info=info,
        problems=problems,
        elbo=descent.history,
    )


BACKEND = Backend(
    "importance",
    "draws from a fitted guide, reweighted; gives the evidence",
    ImportanceSettings,
    fit,
    infers_scales=guides.infers_scales,
    refusal=guides.refusal,
    fit_latents=by_importance,
    for_a_latent={"learning_rate": 0.05, "max_steps": 4000, "draws": 2000},
)
