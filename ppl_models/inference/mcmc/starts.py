"""Where gradient samplers begin."""

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models import checkpoints
from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.batches import batch_size
from ppl_models.inference.density import Density
from ppl_models.inference.mcmc.chains import ChainPool, Rows
from ppl_models.inference.point.modes import climb
from ppl_models.models.capabilities import HasPriorScales
from ppl_models.models.flat import Vector

_STAGES = (100, 300, 1000, 3000, 9000, 27_000)  # Adam's steps; tripling them finds a good length in few tries
_MOST_WORK = 1e11  # in either of the last two stages, so that they stay cheap beside the sampling
_RATE = 0.03  # the rate at which `map` starts
_CHANCE = 2.0  # nats; a longer run is kept unless it does worse than this on the rows held back
_HELD_BACK, _MOST_HELD_BACK = 0.1, 1000  # More rows would show overfitting sooner, and leave Adam fewer.


def fitted_starts(density: Density, data: Data, key: PRNGKeyArray, pool: ChainPool) -> list[Vector]:
    """Independent draws of the prior, each pulled towards the data by ever longer runs of Adam.

    A chain is slow to recover from overfitting, so each stops where it predicts worse a few training rows
    that Adam does not see. The samplers themselves use every row.
    """
    model, rng = density.model, numpy_generator(key)
    held_count = int(np.clip(_HELD_BACK * density.rows, 1, _MOST_HELD_BACK))
    held, train = np.split(rng.permutation(density.rows), [held_count])
    rows = jax.device_put(((data.x[train], data.y[train]), (data.x[held], data.y[held])))
    vectors = [jax.device_put(density.start(data, k)) for k in jax.random.split(key, pool.chains)]
    anchored = isinstance(model, HasPriorScales) & (np.arange(density.size) >= density.weights.start)
    anchors = [jax.device_put(np.where(anchored, vector, 0)) for vector in vectors]
    longest = max(_STAGES[3], min(10 * density.rows, _MOST_WORK / model.work / batch_size(model, len(train))))

    first = (0, vectors, vectors, np.full(pool.chains, -np.inf), rng)
    stage, vectors, best, best_scores, rng = checkpoints.restore("starts", first)
    while stage < len(_STAGES) and _STAGES[stage] <= longest:
        arguments = [
            (density, vector, anchor, *rows, np.int32(rng.integers(2**31)), np.int32(_STAGES[stage]))
            for vector, anchor in zip(vectors, anchors, strict=True)
        ]
        results = pool.map(_stage, arguments)
        vectors, scores = [vector for vector, _ in results], np.array([score for _, score in results])
        better = scores > best_scores - _CHANCE
        best = [new if is_better else old for new, old, is_better in zip(vectors, best, better, strict=True)]
        stage, best_scores = stage + 1 if better.any() else len(_STAGES), np.fmax(scores, best_scores)
        checkpoints.save("starts", (stage, vectors, best, best_scores, rng))
    return best


def _stage(
    density: Density, vector: Vector, anchor: Vector, train: Rows, held: Rows, seed: Array, steps: Array
) -> tuple[Vector, Array]:
    """Climb on the rows of `train`, and give the log-likelihood of those `held` back."""
    vector = climb(density, vector, anchor, True, *train, seed, steps, _RATE)
    return vector, density.parts(vector, *held)[2]
