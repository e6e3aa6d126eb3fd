"""Prior scales and noise that maximise the Laplace approximation to the marginal likelihood (MacKay 1992)."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.checkpoints import remembering
from ppl_models.compilation import jit
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.density import Density, Vector
from ppl_models.inference.gaussian.curvature import determined_shares
from ppl_models.inference.point.modes import climb
from ppl_models.models.model import Sites
from ppl_models.models.network import Network
from ppl_models.models.priors import GAUSSIAN_PRIORS

_ROUNDS = 12
_STEPS = 1500
_RATE = 0.03
_SETTLED = 0.04  # in the logarithm of the noise, and of the typical prior scale
_MOST_CELLS = 4e6  # rows × weights in the curvature


class Optimum(NamedTuple):
    """The model with its scales fixed, and weights near its mode."""

    model: Network
    weights: np.ndarray


def maximise_evidence(model: Network, first_guess: Sites, data: Data, key: PRNGKeyArray) -> Optimum:
    """Alternate between training the weights and a fixed-point update of the scales under their priors."""
    prior = model.prior if model.prior in GAUSSIAN_PRIORS else "gaussian"
    density, rng = Density(replace(model, prior=prior, temperature=1.0), len(data.y)), numpy_generator(key)
    vector, index = density.start(data, key), np.arange(density.size)[density.weights]
    floors = {"noise": model.noise_floor}
    for name, value in first_guess.items():
        excess = np.asarray(value) - floors.get(name, 0)
        vector[density.slices[name]] = np.log(np.maximum(excess, 1e-6))
    free, rows = np.isin(np.arange(density.size), index), jax.device_put((data.x, data.y))
    some = rng.permutation(len(data.y))[: max(int(_MOST_CELLS / len(index)), 1000)]
    train = remembering(jit(climb))

    for number in range(_ROUNDS):
        steps = _STEPS * (1 if number else 2)
        vector = np.array(
            train(density, vector, 0 * vector, free, *rows, rng.integers(2**31), steps, _RATE), float
        )
        determined = determined_shares(density, vector, data.x[some])
        changes = [_update_prior_scales(density, vector, determined)]
        if "noise" in model.inferred:
            changes.append(_update_noise(density, vector, determined.sum(), data))
        if number and max(changes) < _SETTLED:
            break
    scales = {name: np.exp(vector[density.slices[name]]) + floors.get(name, 0) for name in model.inferred}
    return Optimum(model.fixed_at(scales), vector[index])


def _update_prior_scales(density: Density, vector: np.ndarray, determined: np.ndarray) -> float:
    """In place, and with the weights themselves kept. Returns the typical change."""
    count, tied = len(density.breadths), density.groups >= 0
    if not count:
        return 0.0
    weights, groups = vector[density.weights], density.groups[tied]
    squares, effective = (np.bincount(groups, values[tied], count) for values in (weights**2, determined))
    pull = np.exp(2 * vector[:count]) / density.breadths**2
    change = np.clip(0.5 * np.log((squares + 1) / (effective + pull)), -1, 1)
    vector[:count] += change
    weights[tied] *= np.exp(-change[groups])
    return float(np.median(np.abs(change)))


def _update_noise(density: Density, vector: np.ndarray, determined: float, data: Data) -> float:
    """In place: for Gaussian noise, the squared residuals over the degrees of freedom that are left."""
    assert isinstance(density.model, Network)
    part, floor, rows = density.slices["noise"], density.model.noise_floor, density.rows
    excess, x, y = np.exp(vector[part]), data.x, data.y
    slope = sum(
        np.asarray(jit(_slope)(density, vector, x[i : i + 4096], y[i : i + 4096]))
        for i in range(0, rows, 4096)
    )
    squares = np.maximum(slope * (floor + excess) / excess + rows, 1e-6)
    left = max(rows - determined / density.model.targets, 1.0)
    noise = (floor + excess) * np.sqrt(squares / left)
    vector[part] = np.log(np.maximum(noise - floor, 0.02 * noise))
    return float(np.abs(np.log((floor + np.exp(vector[part])) / (floor + excess))).max())


def _slope(density: Density, vector: Vector, x: Array, y: Array) -> Array:
    """Of the log-likelihood, by the noise's entries alone."""
    part, outputs = density.slices["noise"], density.outputs(vector, x)

    def log_likelihood(entries: Array) -> Array:
        return (
            density.model.observe(outputs, density.sites(vector.at[part].set(entries)), x).log_prob(y).sum()
        )

    return jax.grad(log_likelihood)(vector[part])
