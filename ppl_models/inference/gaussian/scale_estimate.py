"""Point estimates of the scales and noise, for backends that cannot infer them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from jaxtyping import PRNGKeyArray
from scipy.special import ndtri

from ppl_models.inference.backend import Data
from ppl_models.inference.gaussian.evidence import Optimum, maximise_evidence
from ppl_models.inference.gaussian.scale_posterior import ScalePosterior
from ppl_models.models import wide_limit
from ppl_models.models.capabilities import (
    HasLayers,
    HasPriorScales,
    has_dense_layers,
    has_gaussian_last_layer,
)
from ppl_models.models.model import Sites

M = TypeVar("M", bound=HasPriorScales)

# The wide limit's evidence costs the cube of the rows, so it takes a subsample; a first guess needs fewer.
_MOST_ROWS, _GUESS_ROWS = 500, 200
_GUESS_TOLERANCE = 1e-4
_NODES = 3  # Enough to place the scales, at a seventh of the cost.


def estimate_scales(model: M, data: Data, key: PRNGKeyArray, backend: str) -> tuple[M, str]:
    """The model with its scales fixed at their mode on a log scale, and a note that says so."""
    if has_gaussian_last_layer(model) and len(data.y) <= 2 * _MOST_ROWS:
        scales: Sites = under_wide_limit(model, data, _MOST_ROWS).mode()
        basis = "the network's wide limit"
    else:
        scales = search_scales(model, data, key).model.fixed_scales()
        basis = "a Laplace approximation"
    return model.fixed_at(scales), (
        f"{backend} does not infer {model.inferred_in_words} here. It uses point estimates: "
        f"the most probable values under {basis}."
    )


def search_scales(
    model: HasPriorScales, data: Data, key: PRNGKeyArray, *, is_kronecker: bool = False
) -> Optimum:
    """Maximise Laplace's evidence, from the wide limit's scales.

    On few rows that evidence favours a network that fits the noise. So where the wide limit has seen every
    row, under the model's own likelihood, its noise is the least allowed.
    """
    guess = _first_guess(model, data)
    is_trusted = has_gaussian_last_layer(model) and len(data.y) <= _GUESS_ROWS
    least = float(np.min(guess.get("noise", 0))) if is_trusted else 0.0
    return maximise_evidence(model, guess, data, key, least_noise=least, is_kronecker=is_kronecker)


def _first_guess(model: HasPriorScales, data: Data) -> Sites:
    """Scales at which the network can fit the data, so that a search does not stop at calling them noise.

    A few rows show too smooth a function, and a search seldom leaves that.
    A target that the wide limit cannot fit, such as classes, starts at the half-normal priors' medians.
    """
    if not has_dense_layers(model):
        return {}
    if model.family.support not in ("real", "nonnegative"):
        priors = zip(("weight_scale", "bias_scale"), model.hyperprior_scales(), strict=True)
        return {name: ndtri(0.75) * scale for name, scale in priors if name in model.inferred}
    simple = replace(model, likelihood="gaussian", targets=1, noise=None, known_noise=False)
    y = data.y.reshape(len(data.y), -1)
    rows = slice(None) if (found := model.family.gaussian_values(y, model.offset)) is None else found[:, 0]
    posterior = under_wide_limit(simple, replace(data, x=data.x[rows], y=y[rows, 0]), _GUESS_ROWS)
    scales, typical = dict(replace(posterior, tolerance=_GUESS_TOLERANCE).mode()), model.typical_scales()
    if model.depth and "weight_scale" in scales:
        sizes, groups = scales["weight_scale"], model.scale_groups()
        inputs, output = groups["raw_weight_0"][0], groups[f"raw_weight_{model.depth}"][0, 0]
        sizes[inputs], sizes[output] = np.maximum(sizes[inputs], 1), min(sizes[output], model.target_sd)
    return {name: np.resize(scales[name], typical[name].shape) for name in typical if name in scales}


def under_wide_limit(model: HasLayers, data: Data, most_rows: int) -> ScalePosterior:
    rows = np.random.default_rng(0).permutation(len(data.y))[:most_rows]
    return ScalePosterior(
        model,
        lambda scales, x: wide_limit.covariance(model, scales, x, x, _NODES),
        data.x[rows].astype(float),
        data.y[rows],
    )
