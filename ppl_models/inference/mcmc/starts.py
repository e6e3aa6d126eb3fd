"""Where gradient samplers begin."""

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.backend import Data, numpy_generator
from ppl_models.inference.batches import batch_size
from ppl_models.inference.density import Density, Vector
from ppl_models.inference.mcmc.chains import EachChain
from ppl_models.inference.point.modes import climb
from ppl_models.models.network import Network

_STAGES = (100, 300, 1000, 3000, 9000, 27_000)
_MOST_WORK = 1e11  # in one stage
_RATE = 0.03
_CHANCE = 2.0  # nats; a longer run is kept unless it does worse than this on the rows held back
_HELD_BACK, _MOST_HELD_BACK = 0.1, 1000


def fitted_starts(
    density: Density, data: Data, key: PRNGKeyArray, chains: int, each_chain: EachChain
) -> list[jax.Array]:
    """Independent draws of the prior, each pulled towards the data by ever longer runs of Adam.

    A chain is slow to recover from overfitting, so each stops where it predicts worse a few training rows
    that Adam does not see. The samplers themselves use every row.
    """
    model, rng = density.model, numpy_generator(key)
    held, seen = np.split(
        rng.permutation(density.rows), [int(np.clip(_HELD_BACK * density.rows, 1, _MOST_HELD_BACK))]
    )
    rows = jax.device_put((data.x[seen], data.y[seen], data.x[held], data.y[held]))
    vectors = [jax.device_put(density.start(data, own)) for own in jax.random.split(key, chains)]
    anchored = np.arange(density.size) >= (density.weights.start if isinstance(model, Network) else np.inf)
    anchors = [jax.device_put(np.where(anchored, vector, 0)) for vector in vectors]

    best, best_scores = list(vectors), np.full(chains, -np.inf)
    for steps in _STAGES:
        if steps > max(
            _STAGES[3], min(10 * density.rows, _MOST_WORK / model.work / batch_size(model, len(seen)))
        ):
            break
        settings = [(np.int32(rng.integers(2**31)), np.int32(steps)) for _ in vectors]
        arguments = [
            (density, *own[:2], *rows, *own[2]) for own in zip(vectors, anchors, settings, strict=True)
        ]
        results = each_chain(_stage, arguments)
        vectors, scores = [vector for vector, _ in results], np.array([score for _, score in results])
        if not (better := scores > best_scores - _CHANCE).any():
            break
        best = [new if is_better else old for new, old, is_better in zip(vectors, best, better, strict=True)]
        best_scores = np.fmax(scores, best_scores)
    return best


def _stage(
    density: Density,
    vector: Vector,
    anchor: Vector,
    x: Array,
    y: Array,
    held_x: Array,
    held_y: Array,
    seed: Array,
    steps: Array,
) -> tuple[Vector, Array]:
    vector = climb(density, vector, anchor, True, x, y, seed, steps, _RATE)
    return vector, density.parts(vector, held_x, held_y)[2]
