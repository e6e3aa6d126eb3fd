"""Numerical checks of Theorems 1 to 4 and Proposition 8 of Foong (2022), on networks built by hand."""

from itertools import pairwise
from typing import Any

import jax
import numpy as np

import ppl_models as ppl

RATE = 0.05
_FIXED = -20.0  # a log sd


def random_layers(rng: np.random.Generator, sizes: list[int], shift: float = 0.0) -> list[Any]:
    spread = rng.uniform(0.3, 2)
    return [
        (rng.normal(shift, spread, (fan_out, fan_in)), rng.normal(shift, spread, fan_out))
        for fan_in, fan_out in pairwise(sizes)
    ]


def bound_shares(trials: int) -> dict[str, float]:
    """The largest share of its bound that each quantity reaches over random networks. None may pass 1."""
    rng, shares, key = np.random.default_rng(0), [], jax.random.key(0)
    moments = jax.jit(lambda family, x: tuple(moment[:, 0] for moment in family.moments(x, key, 4000)))
    for _ in range(trials):
        layers, (p, q) = random_layers(rng, [2, 4, 1]), rng.normal(0, 2, (2, 2))
        mean_field, near = ppl.MeanField(layers, random_layers(rng, [2, 4, 1], -1)), rng.uniform(1, 3)
        steps = np.r_[1, -near, np.linspace(-1, 1, 21)][:, None]
        radial, crossing = (moments(mean_field, x)[1] for x in (steps * p, steps * [p[0], 0] + [0, q[1]]))
        convex = moments(ppl.Dropout(layers, [0, RATE]), p + np.linspace(0, 1, 21)[:, None] * (q - p))[1]
        around = moments(ppl.Dropout(layers, [0.2, 0.2]), np.array([0 * p, p, q, -p - q]))[1]
        mean, variance = moments(ppl.Dropout(random_layers(rng, [1, 4, 4, 1]), [RATE] * 3), p[:, None])
        pairs = {
            "Theorem 1, through the origin": (radial[2:].max(), radial[:2].sum()),
            "Theorem 1, across an axis": (crossing[2:].max(), crossing[:2].sum()),
            "Theorem 2": (convex[1:-1], (convex[:-2] + convex[2:]) / 2),
            "Theorem 3": (around[0], around[1:].max()),
            "Proposition 8": (np.ptp(mean), 2 * np.sqrt(variance.max() * 2 / RATE)),
        }
        shares.append({name: np.max(value / (bound + 1e-6)) for name, (value, bound) in pairs.items()})
    return {name: float(max(trial[name] for trial in shares)) for name in shares[0]}


def construction_errors(x: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> list[dict[str, Any]]:
    """Theorem 4's networks of two hidden layers, at rising sizes, against a target on a rising grid `x`."""
    rows, low = [], mean.min() - 0.5
    for knots, copies, units in ((5, 16, 4), (10, 128, 16), (20, 1024, 64)):
        places = np.linspace(x[0], x[-1], knots + 1)
        first = (np.ones((knots, 1)), -places[:-1])
        values = np.array([np.interp(places, x, curve) for curve in (mean - low, np.sqrt(variance))])
        bends, starts = np.diff(np.diff(values) / np.diff(places), prepend=0), values[:, 0]

        means = [first, (bends, starts), (np.array([[1.0, 0.0]]), np.array([low]))]
        log_sds = jax.tree.map(lambda leaf: np.full(leaf.shape, _FIXED), means)
        log_sds[2][0][0, 1] = 0.0

        # Copies average the masks away, but for two opposed units, whose difference has the variance.
        gain = np.array([1, (2 * RATE * (1 - RATE)) ** -0.5]).repeat([units, 2])
        moment_of_unit = np.arange(2).repeat([units, 2])
        weights = np.tile(bends[moment_of_unit], copies) * gain[:, None] / copies / (1 - RATE)
        wide = (np.tile(first[0], (copies, 1)), np.tile(first[1], copies))
        last = (np.r_[np.full(units, 1 / units / (1 - RATE)), 1, -1][None], np.array([low]))
        dropout = ppl.Dropout([wide, (weights, starts[moment_of_unit] * gain), last], [0, RATE, RATE])

        for name, family in (("svi", ppl.MeanField(means, log_sds)), ("dropout", dropout)):
            found = family.moments(x[::3, None], jax.random.key(0), 64)
            errors = (np.abs(a[:, 0] - b[::3]).max() for a, b in zip(found, (mean, variance), strict=True))
            size = {"family": name, "first_layer": knots * (copies if name == "dropout" else 1)}
            rows.append(size | dict(zip(("mean_error", "variance_error"), map(float, errors), strict=True)))
    return rows
