"""The predictive distribution of a grid's cells, from their parameters stacked along a last axis."""

import numpy as np

from ppl_models.distributions.mixtures import NumericMixture
from ppl_models.distributions.registry import LIKELIHOODS


def mixture_of(likelihood: str, parameters: np.ndarray) -> NumericMixture:
    """From draws × values × parameters."""
    family, count = LIKELIHOODS[likelihood], len(parameters)
    named = dict(zip(family.parameter_names, np.moveaxis(parameters, -1, 0), strict=True))
    mixture = family.mixture(np.full(count, -np.log(count)), named)
    assert isinstance(mixture, NumericMixture)
    return mixture


def sampled(likelihood: str, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One observation for each set of parameters."""
    mixture = mixture_of(likelihood, parameters.reshape(1, -1, parameters.shape[-1]))
    return mixture.sample(rng, np.zeros((1, 1), int)).reshape(parameters.shape[:-1])


def expected(likelihood: str, parameters: np.ndarray) -> np.ndarray:
    return mixture_of(likelihood, parameters[None]).location[0].astype(parameters.dtype)
