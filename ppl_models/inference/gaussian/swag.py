"""SWAG (Maddox et al. 2019): a Gaussian, half diagonal and half low-rank, fitted to SGD's iterates."""

import numpy as np
from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data, KeptDraws, numpy_generator
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.iterates import IterateSettings, sgd_path
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws


class SWAGSettings(IterateSettings, KeptDraws):
    pass


def gaussian_draws(iterates: np.ndarray, rank: int, count: int, rng: np.random.Generator) -> np.ndarray:
    mean = iterates.mean(axis=0)
    recent = iterates[-rank:] - mean
    diagonal = iterates.std(axis=0) * rng.normal(size=(count, len(mean)))
    low_rank = rng.normal(size=(count, len(recent))) @ recent / np.sqrt(len(recent) - 1)
    return mean + (diagonal + low_rank) / np.sqrt(2)


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: SWAGSettings) -> WeightDraws:
    density = Density(model, len(data.y))
    path = sgd_path(density, data, key, settings, "SWAG")
    draws = gaussian_draws(path.iterates, settings.rank, settings.draws, numpy_generator(key))
    sites = density.as_draws(draws[None].astype(np.float32))
    return WeightDraws(model=model, sites=sites, **path.descent.outcome(sgd_rate=path.rate))


BACKEND = Backend("swag", "a Gaussian fitted to the iterates of SGD", SWAGSettings, fit, infers_scales=False)
