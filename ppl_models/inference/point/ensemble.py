"""Deep ensembles (Lakshminarayanan et al. 2017): modes found from independent starts, weighted equally."""

import jax
import numpy as np
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data, beyond_memory
from ppl_models.inference.batches import batch_size
from ppl_models.inference.density import Density
from ppl_models.inference.point.modes import ModeSettings, find_modes
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Count


class EnsembleSettings(ModeSettings):
    members: Count = Field(5, ge=2, description="networks, trained side by side in one computation")


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: EnsembleSettings) -> WeightDraws:
    density = Density(model, len(data.y))
    starts = np.stack([density.start(data, member) for member in jax.random.split(key, settings.members)])
    descent = find_modes(density, starts, data, key, settings, "Ensemble")
    return WeightDraws(model=model, sites=density.as_draws(descent.parameters[None]), **descent.outcome())


def refusal(model: Model, rows: int, settings: EnsembleSettings) -> str | None:
    each = 32 * model.weight_count + batch_size(model, rows, settings.batch_size) * model.work / 2
    return beyond_memory(
        settings.members * each, f"{settings.members:,} members", "Take fewer, or a smaller batch_size."
    )


BACKEND = Backend(
    "ensemble",
    "a deep ensemble of networks trained from independent starts",
    EnsembleSettings,
    fit,
    infers_scales=False,
    refusal=refusal,
)
