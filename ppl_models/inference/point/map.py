"""Ordinary training: one set of weights, at a mode of the posterior."""

from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.density import Density
from ppl_models.inference.point.modes import ModeSettings, find_mode
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws

_NOTE = "A single network has no uncertainty about the function: its intervals hold the noise alone."


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: ModeSettings) -> WeightDraws:
    density = Density(model, len(data.y))
    descent = find_mode(density, data, key, settings, "MAP")
    sites = density.as_draws(descent.parameters[None, None])
    return WeightDraws(model=model, sites=sites, notes=(_NOTE,), **descent.outcome())


BACKEND = Backend(
    "map", "one network, trained to a mode of the posterior", ModeSettings, fit, infers_scales=False
)
