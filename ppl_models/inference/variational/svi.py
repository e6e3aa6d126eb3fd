"""Variational inference: NumPyro's SVI with `AutoNormal`, or with a low-rank or full-rank Gaussian guide."""

from typing import ClassVar

from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, KeptDraws
from ppl_models.inference.variational import closed_form, guides
from ppl_models.inference.variational.guides import Family, GuideSettings, draw_many, fit_guide
from ppl_models.inference.variational.latents import by_svi
from ppl_models.inference.variational.preset import HasThesisPreset
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.random_keys import quick_key


class SVISettings(GuideSettings, KeptDraws, HasThesisPreset):
    thesis: ClassVar = {"initialisation": "thesis", "local_reparameterisation": True, "particles": 32}

    guide: Family = Field("mean-field", description="mean-field, low-rank or full-rank")


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: SVISettings) -> WeightDraws:
    if settings.local_reparameterisation and closed_form.applies(model):
        return closed_form.fit(model, data, key, settings, settings.draws)
    guide, descent = fit_guide(model, data, key, settings, settings.guide)
    given = descent.parameters, data.x, data.y
    sites = draw_many(
        lambda key, *given: guide.sample(key, *given)[0], quick_key(key), settings.draws, *given
    )
    return WeightDraws(model=model, sites=sites, **descent.outcome(guide=settings.guide))


BACKEND = Backend(
    "svi",
    "variational inference by NumPyro's SVI, with a mean-field, low-rank or full-rank guide",
    SVISettings,
    fit,
    infers_scales=guides.infers_scales,
    refusal=guides.refusal,
    fit_latents=by_svi,
    for_a_latent={"learning_rate": 0.05, "particles": 1, "max_steps": 4000},
)
