"""Choosing a kernel and tuning it. Nothing drawn here is kept, and nothing adapts afterwards."""

import jax
import numpy as np

from ppl_models.diagnostics.convergence import levelled_off
from ppl_models.inference.collapsed.ensemble import Ensemble
from ppl_models.inference.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.collapsed.target import Position

_LEAST_TURN = 0.08  # Below this, a gradient is worth its cost.
_TURN_ACCEPTANCE = 0.25
_ACCEPTANCE = 0.75
_MOST_LEAPFROGS = 80


def warm_up(chains: Ensemble, allowance: int) -> int:
    """Tune the chains in about `allowance` evaluations at most. Returns the transitions between draws."""
    limit = chains.evaluations + allowance
    if isinstance(chains.kernel, CrankNicolson) and not chains.target.inferred:
        turn = _tune_crank_nicolson(chains, limit)
        if turn >= _LEAST_TURN:
            # A weight forgets its value in about 8/turn² transitions, and the function sooner.
            return 1 if turn == 1 and not chains.positions[0].layers else round(2 / turn**2)
    _tune_hamiltonian(chains, limit)
    return 1


def _tune_crank_nicolson(chains: Ensemble, limit: int) -> float:
    chains.steps = np.full(1, 0.5)
    for gain in (0.1, 0.05, 0.02, 0.01):
        draws, _ = chains.advance(12, gain, _TURN_ACCEPTANCE)
        turn = min(_pooled(draws.stats["step_size"]), 1.0)
        if turn < _LEAST_TURN / 2 or chains.evaluations >= limit:
            break
    chains.steps = np.full(1, turn)
    return turn


def _tune_hamiltonian(chains: Ensemble, limit: int) -> None:
    """Short trajectories first, while the chains fall into the posterior; then on until they stop climbing."""
    if isinstance(chains.kernel, Hamiltonian):
        mobility, schedule = chains.kernel.mobility._replace(scales={}), [20]
    else:
        mobility, schedule = _first_mobility(chains.positions[0]), [5, 10, 20, 30, 30]
        chains.steps = np.full(1, 0.01)

    most, log_density = int(np.clip((limit - chains.evaluations) // 100, 2, _MOST_LEAPFROGS)), []
    while True:
        chains.kernel = Hamiltonian(
            mobility, _leapfrogs(mobility, chains.steps, min(schedule.pop(0) if schedule else 40, most))
        )
        draws, forces = chains.advance(1, 0.5, _ACCEPTANCE)
        mobility, stiffening = _estimate_mobility(mobility, forces)
        chains.steps = np.exp(np.log(draws.stats["step_size"][:, -10:]).mean(axis=1)) / stiffening
        log_density.append(draws.stats["lp"])
        if chains.evaluations >= limit or (not schedule and levelled_off(np.hstack(log_density[-3:]))):
            break

    chains.steps = np.full(1, _pooled(chains.steps))
    chains.kernel = Hamiltonian(mobility, _leapfrogs(mobility, chains.steps, most))
    draws, _ = chains.advance(1, 0.25, _ACCEPTANCE)
    chains.steps = np.full(1, _pooled(draws.stats["step_size"][:, 5:]))
    chains.kernel = Hamiltonian(mobility, _leapfrogs(mobility, chains.steps, most))


def _first_mobility(position: Position) -> Position:
    layers = tuple(
        np.ones(layer.shape[1]) if index else np.eye(layer.shape[1])
        for index, layer in enumerate(position.layers)
    )
    return Position(layers, jax.tree.map(lambda scale: np.full(scale.shape, 0.1), position.scales))  # type: ignore[arg-type]


def _estimate_mobility(old: Position, forces: Position) -> tuple[Position, float]:
    """Whiten the forces, whose covariance is the posterior's mean curvature.

    Hidden units are exchangeable, so all of them in all chains are pooled. Also returns how much stiffer
    the new mobility makes the problem, by which the step size must shrink.
    """
    leaves, structure = jax.tree.flatten(forces)
    accepted = leaves[0][:, 5:].reshape(*leaves[0][:, 5:].shape[:2], -1).any(axis=2)
    if accepted.sum() < 5:
        return old, 1.0
    mobilities, before, after = [], 0.0, 0.0
    for index, (leaf, previous) in enumerate(zip(leaves, jax.tree.leaves(old), strict=True)):
        force = leaf[:, 5:][accepted]
        if previous.ndim == 2:
            rows = force.reshape(-1, force.shape[-1])
            curvature, axes = np.linalg.eigh(rows.T @ rows / len(rows))
            mobility = axes / np.sqrt(np.maximum(curvature, 1.0))
        elif index < len(old.layers):
            curvature = np.append(
                np.full(len(previous) - 1, np.mean(force[..., :-1] ** 2)), np.mean(force[..., -1] ** 2)
            )
            mobility = np.maximum(curvature, 1.0) ** -0.5
        else:
            mobility = np.asarray(np.maximum(np.mean(force**2, axis=0), 0.5) ** -0.5)
        apply = np.matmul if previous.ndim == 2 else np.multiply
        before, after = (
            before + np.sum(apply(force, previous) ** 2),
            after + np.sum(apply(force, mobility) ** 2),
        )
        mobilities.append(mobility)
    return jax.tree.unflatten(structure, mobilities), float(np.sqrt(after / before))


def _leapfrogs(mobility: Position, steps: np.ndarray, most: int) -> np.int64:
    """Enough steps for a typical weight to cross its prior."""
    lengths = [np.linalg.norm(leaf, axis=0) if leaf.ndim == 2 else leaf for leaf in mobility.layers]
    typical = _pooled(np.hstack(lengths)) if lengths else 1.0
    return np.int64(np.clip(np.ceil(1.5 / (typical * _pooled(steps))), 2, most))


def _pooled(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))
