"""Smooth functions of very many rows with few inputs: exact at some rows, and interpolated between those.

The interpolant is a polyharmonic spline of degree five. A row takes its value only if two cubic splines,
through separate halves of the nodes, agree with it there. Nodes are added among the other rows.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ppl_models.predictors.posterior import ROW_BLOCK

_APART = 0.01  # in sds. Nearer nodes would make the spline ill-conditioned.
_MOST_NODES = 2048  # So many take most of a second to solve for.
_CANDIDATES, _ROWS_AT_ONCE = 3000, 64  # for a new node; and in a product, which then stays in the cache

Rowwise = Callable[[np.ndarray], np.ndarray]


def interpolated(x: np.ndarray, exact: Rowwise, tolerance: Rowwise) -> np.ndarray:
    """The values at every row of `x`, as rows × columns.

    `exact` gives those of some rows, by their numbers. `tolerance` gives the error that some values may have,
    which is zero or NaN where they are not smooth.
    """
    rng, x = np.random.default_rng(0), (x - x.mean(axis=0)) / x.std(axis=0).clip(1e-12)
    left, gaps = np.arange(len(x)), 1e9 + np.linalg.norm(x, axis=1)
    nodes = np.array(_furthest(x, gaps, 2 * ROW_BLOCK, rng))
    values = exact(nodes)
    result, is_open = np.zeros((len(x), values.shape[1])), np.ones(len(x), bool)
    while (is_smooth := np.asarray((tolerance(values) > 0).all(axis=1))).any():
        gaps, nearest = KDTree(x[nodes]).query(x[left])
        estimates = _splines(x[nodes[is_smooth]], values[is_smooth], x[np.append(left, nodes[is_smooth])])
        (estimate, *halves), (at_nodes, *_) = np.split(estimates, [len(left)], axis=1)
        if not (np.abs(at_nodes - values[is_smooth]) < tolerance(values[is_smooth]) / 10).all():
            break  # The spline is too ill-conditioned to be trusted.
        allowed = tolerance(estimate) * is_smooth[nearest, None]
        is_known = (np.abs(halves - estimate) < allowed).all(axis=(0, 2)) | (gaps == 0)
        result[left], is_open[left] = np.where(gaps[:, None] == 0, values[nearest], estimate), ~is_known
        is_left = ~is_known & (allowed > 0).all(axis=1) & (gaps > _APART)
        left, gaps = left[is_left], gaps[is_left]
        if len(left) < 2 * ROW_BLOCK or len(nodes) >= _MOST_NODES:
            break
        new = left[_furthest(x[left], gaps, ROW_BLOCK, rng)]
        nodes, values = np.append(nodes, new), np.concatenate([values, exact(new)])
    if is_open.any():
        result[is_open] = exact(np.flatnonzero(is_open))
    return result


def _furthest(x: np.ndarray, gaps: np.ndarray, count: int, rng: np.random.Generator) -> list[int]:
    """Up to `count` rows, each as far as can be from the others and from the nodes, which are `gaps` away."""
    some = np.union1d(np.argsort(gaps)[-count:], rng.permutation(len(x))[:_CANDIDATES])
    x, gaps, chosen = x[some], gaps[some], list[int]()
    while len(chosen) < count and gaps.max() > _APART:
        chosen.append(some[best := gaps.argmax()])
        gaps = np.minimum(gaps, cdist(x[best, None], x)[0])
    return chosen


def _splines(nodes: np.ndarray, values: np.ndarray, x: np.ndarray) -> np.ndarray:
    """At `x`, the splines through all the nodes and through each half, as 3 × rows × columns."""
    between, terms = cdist(nodes, nodes), _quadratic(nodes)
    ridge = 1e-8 * np.eye(terms.shape[1])  # for rows that lie on a line, and so leave some terms open

    def weights(members: np.ndarray, power: int) -> np.ndarray:
        kernel, found = (
            between[np.ix_(members, members)] ** power,
            np.zeros((len(nodes) + len(ridge), values.shape[1])),
        )
        system = np.block([[kernel, terms[members]], [terms[members].T, ridge]])
        known = np.pad(values[members], [(0, len(ridge)), (0, 0)])
        found[np.append(members, np.ones(len(ridge), bool))] = np.linalg.solve(system, known)
        return found

    is_first, count = _first_half(between), len(nodes)
    whole, halves = weights(is_first | True, 5), np.hstack([weights(is_first, 3), weights(~is_first, 3)])
    found = _quadratic(x) @ np.hstack([whole, halves])[count:]
    for start in range(0, len(x), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        squares = cdist(x[rows], nodes, "sqeuclidean")
        cubes = np.sqrt(squares) * squares
        found[rows] += np.hstack([cubes * squares @ whole[:count], cubes @ halves[:count]])
    return found.reshape(len(x), 3, -1).swapaxes(0, 1)


def _first_half(distances: np.ndarray) -> np.ndarray:
    """Each node goes to the half that it is further from, so that both are spread evenly."""
    nearest, halves = np.full((2, len(distances)), np.inf), np.zeros(len(distances), int)
    for node, row in enumerate(distances):
        halves[node] = half = nearest[:, node].argmax()
        nearest[half] = np.minimum(nearest[half], row)
    return halves == 0


def _quadratic(x: np.ndarray) -> np.ndarray:
    x = np.column_stack([np.ones(len(x)), x])
    first, second = np.triu_indices(x.shape[1])
    return x[:, first] * x[:, second]
