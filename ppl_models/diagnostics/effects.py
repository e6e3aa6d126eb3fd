"""How a function depends on one input, judged only where there are rows.

A number's effect is its accumulated local effect (Apley and Zhu 2020): the change in the function over each
short step of the input, averaged over the rows that lie there, and added up. No row is moved far from its
place, so inputs that are correlated do not take each other's credit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# Steps end at quantiles, which follow the rows, and at even spaces, which cross any gap between them.
_QUANTILES, _SPACES = 12, 20
_ROWS = (3, 32)  # at each step or category: a tenth of all, within these limits
_MOST_CATEGORIES = 40  # The commonest stand for all.

Function = Callable[[np.ndarray], np.ndarray]
"""From rows × features to joint draws × rows × outputs."""


class Effect(NamedTuple):
    """At some `levels` of the input, as draws × levels × outputs. Its mean over the rows is zero.

    `importance` is each draw's sd, over the rows, of all that the input does, alone and with others.
    """

    levels: np.ndarray
    draws: np.ndarray
    importance: np.ndarray


def of_number(function: Function, x: np.ndarray, feature: int, rng: np.random.Generator) -> Effect:
    """For the importance, the changes at each step are sorted, and those of each rank are added up apart.

    All ranks give one curve if the input acts alone. If it acts only with others they cancel in the effect,
    and still count in the importance.
    """
    x = rng.permutation(x)
    levels = np.unique(values := x[:, feature])
    if len(levels) > _QUANTILES:
        quantiles = np.quantile(values, np.linspace(0, 1, _QUANTILES + 1), method="inverted_cdf")
        levels = np.union1d(quantiles, np.linspace(levels[0], levels[-1], _SPACES + 1))
        levels = levels[np.diff(levels, prepend=-np.inf) > 1e-6 * np.ptp(levels)]
    steps = np.column_stack([levels[:-1], levels[1:]])
    nearest = [np.argsort(np.abs(values - values.clip(*step)), kind="stable")[: _count(x)] for step in steps]
    moved = np.repeat(x[np.array(nearest)][:, None], 2, axis=1)
    moved[..., feature] = steps[..., None]
    f = function(moved.reshape(-1, x.shape[1]))
    changes = np.diff(f.reshape(len(f), *moved.shape[:3], -1), axis=2)[:, :, 0]
    curves = np.pad(np.cumsum(np.sort(changes, axis=2), axis=1), [(0, 0), (1, 0), (0, 0), (0, 0)])
    typical = np.quantile(values, np.linspace(0.005, 0.995, 100), method="inverted_cdf")
    weights = np.mean([np.interp(typical, levels, one) for one in np.eye(len(levels))], axis=1)
    return _centred(levels, curves, weights)


def of_category(function: Function, x: np.ndarray, features: slice, rng: np.random.Generator) -> Effect:
    """Some rows are given each category in turn. Its levels are places among the `features`."""
    counts = x[:, features].sum(axis=0)
    levels = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_CATEGORIES)])
    rows = rng.permutation(x)[: _ROWS[1] * _MOST_CATEGORIES // len(levels)]
    moved = np.repeat(rows[None], len(levels), axis=0)
    moved[..., features] = np.eye(len(counts))[levels, None]
    f = function(moved.reshape(-1, x.shape[1]))
    return _centred(levels, f.reshape(len(f), *moved.shape[:2], -1), counts[levels] / counts[levels].sum())


def _count(x: np.ndarray) -> int:
    return int(np.clip(len(x) // 10, *_ROWS))


def _centred(levels: np.ndarray, curves: np.ndarray, weights: np.ndarray) -> Effect:
    """`curves` are draws × levels × rows × outputs, and `weights` the share of the rows at each level."""
    curves = curves - np.average(curves, axis=1, weights=weights, keepdims=True)
    variance = np.average(curves**2, axis=1, weights=weights).mean(axis=1).sum(axis=1)
    return Effect(levels, curves.mean(axis=2), np.sqrt(variance))
