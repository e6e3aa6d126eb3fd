"""Choosing a kernel and tuning it. Nothing drawn here is kept, and nothing adapts afterwards."""

import math

import jax
import numpy as np

from ppl_models.diagnostics.convergence import levelled_off
from ppl_models.inference.mcmc.collapsed.ensemble import Ensemble
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.mcmc.collapsed.target import Position

_LEAST_TURN = 0.05  # Below this, a gradient is worth its cost.
_TURN_ACCEPTANCE = 0.25
_DRAWS = 1000  # about as many as a chain takes to converge
_ACCEPTANCE = 0.75
_MOST_LEAPFROGS = 80
_STRIDE, _STRIDING_LEAPFROGS = 3, 20  # A stride of 5 cost a fifth of the acceptances on yacht, and 3 none.
_SCALE_BOOST = 2.0  # The step is set by the stiffest few weights, so a scale can afford to move further.


def warm_up(chains: Ensemble, allowance: int, trifle: float) -> int:
    """Tune the chains in about `allowance` evaluations at most. Returns the transitions between draws.

    If Crank–Nicolson would be done within a `trifle` of evaluations, HMC is not compiled to compare with it.
    """
    limit = chains.evaluations + allowance
    if not jax.tree.leaves(chains.positions[0]):  # Linear, with fixed scales: every draw is already exact.
        chains.kernel, chains.steps = CrankNicolson(), np.ones(1)
        return 1
    may_turn = isinstance(chains.kernel, CrankNicolson) and not chains.target.inferred
    if not may_turn or (turn := _tune_crank_nicolson(chains, limit)) < _LEAST_TURN:
        _tune_hamiltonian(chains, limit)
        return 1

    # A weight forgets its value in about 8/turn² transitions, and the function in about 1/turn².
    thinning = math.ceil(0.5 / turn**2)
    is_dear = _DRAWS * thinning > trifle and chains.evaluations < limit
    if is_dear and _tune_hamiltonian(chains, limit) < thinning:
        return 1
    chains.kernel, chains.steps = CrankNicolson(), np.full(1, turn)
    return thinning


def _tune_crank_nicolson(chains: Ensemble, limit: int) -> float:
    chains.steps = np.full(1, 0.5)
    for gain in (0.1, 0.05, 0.02, 0.01):
        draws, _ = chains.advance(12, gain, _TURN_ACCEPTANCE)
        turn = min(_pooled(draws.stats["step_size"]), 1.0)
        if turn < _LEAST_TURN / 2 or chains.evaluations >= limit:
            break
    chains.steps = np.full(1, turn)
    return turn


def _tune_hamiltonian(chains: Ensemble, limit: int) -> float:
    """Short trajectories first, while the chains fall into the posterior; then until they stop climbing.

    Returns the leapfrogs that a trajectory would take if nothing limited them.
    """
    if isinstance(chains.kernel, Hamiltonian):
        known = chains.kernel.mobility
        mobility, schedule = (
            known._replace(scales={name: known.scales[name] for name in chains.target.inferred}),
            [20],
        )
    else:
        mobility, schedule = _first_mobility(chains.positions[0]), [5, 10, 20, 30, 30]
        chains.steps = np.full(1, 0.01)

    most, log_density = int(np.clip((limit - chains.evaluations) // 100, 2, _MOST_LEAPFROGS)), []
    while True:
        chains.kernel = _kernel(mobility, chains.steps, min(schedule.pop(0) if schedule else 40, most))
        draws, forces = chains.advance(1, 0.5, _ACCEPTANCE)
        mobility, stiffening = _estimate_mobility(mobility, forces)
        chains.steps = np.exp(np.log(draws.stats["step_size"][:, -10:]).mean(axis=1)) / stiffening
        log_density.append(draws.stats["lp"])
        if chains.evaluations >= limit or (not schedule and _settled(np.hstack(log_density[-3:]))):
            break

    chains.steps = np.full(1, _pooled(chains.steps))
    chains.kernel = _kernel(mobility, chains.steps, most)
    draws, _ = chains.advance(1, 0.25, _ACCEPTANCE)
    chains.steps = np.full(1, _pooled(draws.stats["step_size"][:, 5:]))
    chains.kernel = _kernel(mobility, chains.steps, most)
    return _crossing(mobility, chains.steps)


def _first_mobility(position: Position) -> Position:
    layers = tuple(
        np.ones(layer.shape[1]) if index else np.eye(layer.shape[1])
        for index, layer in enumerate(position.layers)
    )
    return Position(layers, jax.tree.map(lambda scale: np.full(scale.shape, 0.1), position.scales))  # type: ignore[arg-type]


def _estimate_mobility(old: Position, forces: Position) -> tuple[Position, float]:
    """Whiten the forces, whose covariance is the posterior's mean curvature.

    Hidden units are exchangeable, so all of them in all chains are pooled. Also returns how much stiffer
    the new mobility makes the weights, by which the step size must shrink.
    """
    forces = jax.tree.map(lambda leaf: leaf[:, 5:], forces)
    first = jax.tree.leaves(forces)[0]
    accepted = first.reshape(*first.shape[:2], -1).any(axis=2)
    if accepted.sum(axis=1).max() < 5:
        return old, 1.0

    layers, before, after = [], 1e-12, 1e-12
    for force, previous in zip(forces.layers, old.layers, strict=True):
        rows = np.concatenate(force[accepted])
        if previous.ndim == 2:
            curvature, axes = np.linalg.eigh(rows.T @ rows / len(rows))
            layers.append(axes / np.sqrt(np.maximum(curvature, 1.0)))
        else:
            curvature = np.mean(rows**2, axis=0)
            curvature[:-1] = curvature[:-1].mean()
            layers.append(np.maximum(curvature, 1.0) ** -0.5)
        apply = np.matmul if previous.ndim == 2 else np.multiply
        before += np.sum(apply(rows, previous) ** 2)
        after += np.sum(apply(rows, layers[-1]) ** 2)

    def scale_mobility(force: np.ndarray) -> np.ndarray:
        # The typical chain's variance: one that is still far off feels a steady pull, which is no curvature.
        variances = [
            chain[kept].var(axis=0) for chain, kept in zip(force, accepted, strict=True) if kept.sum() >= 5
        ]
        return np.asarray(np.minimum(_SCALE_BOOST / np.sqrt(np.median(variances, axis=0) + 1e-12), 1.5))

    return Position(tuple(layers), jax.tree.map(scale_mobility, forces.scales)), float(
        np.sqrt(after / before)
    )


def _settled(log_density: np.ndarray) -> bool:
    """No chain is still climbing, or far below the others."""
    spread = np.ptp(log_density.mean(axis=1))
    return levelled_off(log_density) and bool(spread < 3 * np.median(log_density.std(axis=1)))


def _crossing(mobility: Position, steps: np.ndarray) -> float:
    """The leapfrogs in which a typical weight crosses its prior."""
    lengths = [np.linalg.norm(leaf, axis=0) if leaf.ndim == 2 else leaf for leaf in mobility.layers]
    typical = _pooled(np.hstack(lengths)) if lengths else 1.0
    return 1.5 / (typical * _pooled(steps))


def _kernel(mobility: Position, steps: np.ndarray, most: int) -> Hamiltonian:
    leapfrogs = np.int64(np.clip(np.ceil(_crossing(mobility, steps)), 2, most))
    stride = np.int64(_STRIDE if leapfrogs >= _STRIDING_LEAPFROGS else 1)
    return Hamiltonian(mobility, -(-leapfrogs // stride) * stride, stride)


def _pooled(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))
