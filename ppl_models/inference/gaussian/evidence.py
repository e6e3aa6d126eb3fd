"""Prior scales and noise that maximise the Laplace approximation to the marginal likelihood (MacKay 1992)."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models import checkpoints
from ppl_models.compilation import jit
from ppl_models.concurrency import call_compiled
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.density import Density
from ppl_models.inference.gaussian.curvature import determined_shares
from ppl_models.inference.point.modes import climb
from ppl_models.models.capabilities import HasPriorScales, has_gaussian_prior
from ppl_models.models.flat import Vector
from ppl_models.models.model import Sites

_ROUNDS = 12  # Bounds the time when the scales do not settle.
_STEPS, _RATE = 1500, 0.03  # of Adam in a round; more steps come nearer the mode, which the update assumes
_SETTLED = 0.04  # It stops when the noise and the median prior scale change by less than about 4%.
_MOST_CELLS = 4e6  # rows × weights in the curvature; a larger table is subsampled to bound a round's cost
_BLOCK = 4096  # rows in one pass through the network, which bounds the memory


class Optimum(NamedTuple):
    """The model with its scales fixed, and weights near its mode."""

    model: HasPriorScales
    weights: np.ndarray


def maximise_evidence(
    model: HasPriorScales,
    first_guess: Sites,
    data: Data,
    key: PRNGKeyArray,
    *,
    least_noise: float,
    is_kronecker: bool,
) -> Optimum:
    """Alternate between training the weights and a fixed-point update of the scales under their priors."""
    prior = model.prior if has_gaussian_prior(model) else "gaussian"
    density, rng = Density(replace(model, prior=prior, temperature=1.0), len(data.y)), numpy_generator(key)
    vector, index = density.start(data, key), np.arange(density.size)[density.weights]
    floors = model.scale_floors()
    for name, value in first_guess.items():
        excess = np.asarray(value) - floors[name]
        vector[density.slices[name]] = np.log(np.maximum(excess, 1e-6))
    free, rows = np.isin(np.arange(density.size), index), jax.device_put((data.x, data.y))
    for name in {"likelihood_df", "dispersion", "dispersion_ratio"} & set(
        model.inferred
    ):  # These have no such update.
        free[density.slices[name]] = True
    some = rng.permutation(len(data.y))[: max(int(_MOST_CELLS / len(index)), 1000)]
    number, vector, rng = checkpoints.restore("evidence", (0, vector, rng))

    while number < _ROUNDS:
        steps = _STEPS * (1 if number else 2)
        vector = np.array(
            call_compiled(
                jit(climb), density, vector, 0 * vector, free, *rows, rng.integers(2**31), steps, _RATE
            ),
            float,
        )
        determined = determined_shares(density, vector, data.x[some], is_kronecker)
        changes = [_update_prior_scales(density, vector, determined)]
        if "noise" in model.inferred:
            changes.append(_update_noise(density, vector, determined.sum(), data, least_noise))
        number = _ROUNDS if number and max(changes) < _SETTLED else number + 1
        checkpoints.save("evidence", (number, vector, rng))
    scales = {name: np.exp(vector[density.slices[name]]) + floors[name] for name in model.inferred}
    return Optimum(model.fixed_at(scales), vector[index])


def _update_prior_scales(density: Density, vector: np.ndarray, determined: np.ndarray) -> float:
    """Update the prior scales in place, keeping the scaled weights as they are. Returns the median change."""
    count, tied = len(density.hyperprior_scales), density.groups >= 0
    if not count:
        return 0.0
    weights, groups = vector[density.weights], density.groups[tied]
    squares, effective = (np.bincount(groups, values[tied], count) for values in (weights**2, determined))
    from_prior = np.exp(2 * vector[:count]) / density.hyperprior_scales**2
    change = np.clip(0.5 * np.log((squares + 1) / (effective + from_prior)), -1, 1)
    vector[:count] += change
    weights[tied] *= np.exp(-change[groups])
    return float(np.median(np.abs(change)))


def _update_noise(density: Density, vector: np.ndarray, determined: float, data: Data, least: float) -> float:
    """Update the noise in place. If Gaussian, its variance is the squared residuals per degree of freedom."""
    assert isinstance(density.model, HasPriorScales)
    part, floor, rows = density.slices["noise"], density.model.noise_floor, density.rows
    excess, blocks = np.exp(vector[part]), [slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK)]
    slope = sum(np.asarray(jit(_slope)(density, vector, data.x[block], data.y[block])) for block in blocks)
    squares = np.maximum(slope * (floor + excess) / excess + rows, 1e-6)
    left = max(rows - determined / density.model.targets, 1.0)
    noise = np.maximum((floor + excess) * np.sqrt(squares / left), least)
    vector[part] = np.log(np.maximum(noise - floor, 0.02 * noise))
    return float(np.abs(np.log((floor + np.exp(vector[part])) / (floor + excess))).max())


def _slope(density: Density, vector: Vector, x: Array, y: Array) -> Array:
    """The gradient of the log-likelihood by the noise's entries of the vector."""
    part, outputs = density.slices["noise"], density.outputs(vector, x)

    def log_likelihood(entries: Array) -> Array:
        sites = density.sites(vector.at[part].set(entries))
        return density.model.observe(outputs, sites, x).log_prob(y).sum()

    return jax.grad(log_likelihood)(vector[part])
