"""Which models the collapsed sampler takes, and how many evaluations its chains get."""

from itertools import pairwise
from typing import TypeGuard

from ppl_models.budget import affordable
from ppl_models.inference.mcmc.sampling import FEWEST_EVALUATIONS
from ppl_models.models.capabilities import (
    HasLayers,
    has_dense_layers,
    has_gaussian_prior,
    regressed_outputs,
    whitened_outputs,
)
from ppl_models.models.model import Model
from ppl_models.models.settings import MOST_SAMPLED_ROWS

POOR_CAP, GOOD_CAP = 15_000, 50_000  # rules of thumb: chains seldom, and usually, converge within these
WARMUP_SHARE = 0.15  # of a cap; more tunes better, and leaves less for draws

_WORK = 1.7e12  # for each of four chains: three or four minutes on two cores
_MOST_UNITS, _MOST_CELLS = 4096, 5e7  # Collapsing factors units² numbers and holds rows × units, in float64.


def evaluation_cost(model: HasLayers, rows: int) -> float:
    """The work of one evaluation: an overhead, the layers, the regressions, and the weights."""
    sizes, regressions = [fan_in + 1 for _, fan_in in model.layer_shapes], regressed_outputs(model)
    products = sum(a * b for a, b in pairwise([*sizes, 2 * (model.output_count - regressions)]))
    of_each_regression = rows * sizes[-1] ** 2 + 3 * sizes[-1] ** 3
    return (
        3e5
        + rows * (products + 60 * sum(sizes))
        + (regressions + 2 * whitened_outputs(model)) * of_each_regression
        + 100 * model.weight_count
    )


def default_cap(model: HasLayers, rows: int) -> int:
    """The evaluations that each chain of `auto` gets."""
    return affordable(_WORK, evaluation_cost(model, rows), FEWEST_EVALUATIONS)


def collapses(model: Model, rows: int) -> TypeGuard[HasLayers]:
    """With nothing to integrate out, it is still the better sampler where it can converge."""
    if not has_gaussian_prior(model) or model.temperature != 1 or model.noise_varies:
        return False
    if not has_dense_layers(model):
        return False
    units = model.layer_shapes[-1][1]
    if not regressed_outputs(model):
        return rows <= MOST_SAMPLED_ROWS and default_cap(model, rows) >= GOOD_CAP
    return units <= _MOST_UNITS and rows * units * model.targets < _MOST_CELLS
