"""Choosing a kernel and tuning it. Nothing drawn here is kept, and nothing adapts afterwards."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppl_models.checkpoints import GrowingList
from ppl_models.diagnostics.convergence import levelled_off
from ppl_models.inference.mcmc.collapsed.ensemble import Ensemble
from ppl_models.inference.mcmc.collapsed.kernels import CrankNicolson, Hamiltonian
from ppl_models.inference.mcmc.collapsed.target import Position

_LEAST_PCN_STEP = 0.05  # Below this step size of Crank–Nicolson, a gradient is worth its cost.
_PCN_ACCEPTANCE, _HMC_ACCEPTANCE = 0.25, 0.75  # the customary aims for a random walk and for HMC
# A sampled output is stiff in a few directions, the more so the larger its scale. At the customary aim 4% of
# the trajectories on the wheat seeds diverged, and this one gave more effective draws too.
_HEAD_ACCEPTANCE = 0.88
_DRAWS = 1000  # about as many as a chain takes to converge
_MOST_LEAPFROGS = 80  # Longer trajectories decorrelate more, but leave fewer transitions in the budget.
_STRIDE, _STRIDING_LEAPFROGS = 3, 20  # A stride of 5 cost a fifth of the acceptances on yacht, and 3 none.
_TRIES, _OFF_AIM = 3, 0.05  # A stretch whose acceptance is further off moved the step size by over a third.
_SCALE_BOOST = 2.0  # The step is set by the stiffest few weights, so a scale can afford to move further.


def warm_up(chains: Ensemble, allowance: int, negligible: float) -> int:
    """Tune the chains in about `allowance` evaluations at most. Returns the transitions between draws.

    If Crank–Nicolson would need only a `negligible` count of evaluations, HMC is not compiled to compare.
    """
    limit = chains.evaluations + allowance
    if not jax.tree.leaves(chains.positions[0]):  # Linear, with fixed scales: every draw is already exact.
        chains.kernel, chains.step_sizes = CrankNicolson(), np.ones(1)
        return 1
    has_only_hidden_weights = not chains.target.moved and chains.positions[0].head is None
    may_use_pcn = isinstance(chains.kernel, CrankNicolson) and has_only_hidden_weights
    if not may_use_pcn or (step_size := _tune_crank_nicolson(chains, limit)) < _LEAST_PCN_STEP:
        tune_hamiltonian(chains, limit)
        return 1

    # A weight forgets its value in about 8/step_size² transitions, and the function in about 1/step_size².
    thinning = math.ceil(0.5 / step_size**2)
    is_slow = _DRAWS * thinning > negligible and chains.evaluations < limit
    if is_slow and tune_hamiltonian(chains, limit) < thinning:
        return 1
    chains.kernel, chains.step_sizes = CrankNicolson(), np.full(1, step_size)
    return thinning


def _tune_crank_nicolson(chains: Ensemble, limit: int) -> float:
    """Returns the step size. Tuning stops early if that is clearly too small to be used."""
    chains.step_sizes = np.full(1, 0.5)
    gains, step_size = chains.resume("tuning Crank–Nicolson", (GrowingList([0.1, 0.05, 0.02, 0.01]), 0.5))
    while gains:
        draws = chains.advance(12, gains.pop(0), _PCN_ACCEPTANCE)
        step_size = min(_geometric_mean(draws.stats["step_size"]), 1.0)
        if step_size < _LEAST_PCN_STEP / 2 or chains.evaluations >= limit:
            gains.clear()
        chains.save((gains, step_size))
    return step_size


def tune_hamiltonian(
    chains: Ensemble,
    limit: int,
    kernel_type: Callable[..., Hamiltonian] = Hamiltonian,
    aim: float | None = None,
    leapfrogs: int | None = None,
    stretches: tuple[float, float] = (0, np.inf),
) -> float:
    """Short trajectories first, while the chains fall into the posterior; then until they stop climbing.

    It ends by `limit` evaluations, and within the fewest and the most `stretches`. The acceptance rate to
    `aim` for and the `leapfrogs` are chosen unless they are given. Returns the leapfrogs that a trajectory
    would take if nothing limited them. Here and below, `root` is the root of the inverse mass matrix.
    """
    if isinstance(chains.kernel, Hamiltonian):
        root, schedule = chains.kernel.inverse_mass_sqrt.with_scales(chains.target.moved), [20]
    else:
        root, schedule = _first_root(chains.positions[0]), [5, 10, 20, 30, 30]
        chains.step_sizes = np.full(1, 0.01)

    aim = aim or (_HMC_ACCEPTANCE if root.head is None else _HEAD_ACCEPTANCE)
    most = int(np.clip((limit - chains.evaluations) // 100, 2, _MOST_LEAPFROGS))

    def kernel(root: Position, most: int, count: int | None = None) -> Hamiltonian:
        if count is None:
            count = int(np.clip(np.ceil(_leapfrogs_to_cross_prior(root, chains.step_sizes)), 2, most))
            count += -count % _STRIDE * (count >= _STRIDING_LEAPFROGS)
        stride = _STRIDE if count >= _STRIDING_LEAPFROGS and not count % _STRIDE else 1
        return kernel_type(root, np.int64(count), np.int64(stride))

    root, lp, is_over = chains.resume("tuning HMC", (root, GrowingList(), False))
    while not is_over:
        chains.kernel = kernel(root, min(schedule[len(lp)] if len(lp) < len(schedule) else 40, most))
        draws = chains.advance(1, 0.5, aim)
        root, stiffening = _estimate_root(root, draws.gradient)
        chains.step_sizes = np.exp(np.log(draws.stats["step_size"][:, -10:]).mean(axis=1)) / stiffening
        lp.append(draws.stats["lp"])
        is_over = chains.evaluations >= limit or len(lp) + 1 >= stretches[1]
        is_over |= len(lp) >= max(len(schedule), stretches[0]) and _settled(np.hstack(lp[-3:]))
        chains.save((root, lp, is_over))

    chains.step_sizes = np.full(1, _geometric_mean(chains.step_sizes))
    tries = chains.resume("tuning HMC's step size", _TRIES)
    while tries:
        chains.kernel = kernel(root, most, leapfrogs)
        stats = chains.advance(1, 0.25, aim).stats
        chains.step_sizes = np.full(1, _geometric_mean(stats["step_size"][:, 5:]))
        is_tuned = abs(np.mean(stats["acceptance_rate"]) - aim) < _OFF_AIM or chains.evaluations >= limit
        chains.save(tries := 0 if is_tuned else tries - 1)
    chains.kernel = kernel(root, most, leapfrogs)
    return _leapfrogs_to_cross_prior(root, chains.step_sizes)


def _first_root(position: Position) -> Position:
    sizes = [layer.shape[1] for layer in position.layers]
    layers = (*map(np.eye, sizes[:1]), *map(np.ones, sizes[1:]))
    scales = jax.tree.map(lambda scale: np.full(scale.shape, 0.1), position.scales)
    head: Any = None if position.head is None else np.ones(position.head.shape[1])
    return Position(layers, scales, head)  # type: ignore[arg-type]


def _estimate_root(old: Position, gradients: Position) -> tuple[Position, float]:
    """Whiten the gradients, whose covariance is the posterior's mean curvature.

    Hidden units are exchangeable, so all of them in all chains are pooled. Also returns how much stiffer
    the new mass makes the weights, by which the step size must shrink.
    """
    gradients = jax.tree.map(lambda leaf: leaf[:, 5:], gradients)
    first = jax.tree.leaves(gradients)[0]
    accepted = first.reshape(*first.shape[:2], -1).any(axis=2)
    if accepted.sum(axis=1).max() < 5:
        return old, 1.0

    layers, before, after = [], 1e-12, 1e-12
    units = len(gradients.layers[-1][0, 0]) if gradients.layers else 0
    for gradient, previous in zip(
        *(jax.tree.leaves((one.layers, one.head)) for one in (gradients, old)), strict=True
    ):
        rows = np.concatenate(gradient[accepted])
        if previous.ndim == 2:
            curvature, axes = np.linalg.eigh(rows.T @ rows / len(rows))
            layers.append(axes / np.sqrt(np.maximum(curvature, 1.0)))
        else:
            curvature = np.mean(rows**2, axis=0)
            curvature[:units] = curvature[:units].sum() / max(units, 1)
            layers.append(np.maximum(curvature, 1.0) ** -0.5)
        apply = np.matmul if previous.ndim == 2 else np.multiply
        before += np.sum(apply(rows, previous) ** 2)
        after += np.sum(apply(rows, layers[-1]) ** 2)

    def of_scale(gradient: np.ndarray) -> np.ndarray:
        # The typical chain's variance: one that is still far off feels a steady pull, which is no curvature.
        chains = zip(gradient, accepted, strict=True)
        variance = np.median([chain[kept].var(axis=0) for chain, kept in chains if kept.sum() >= 5], axis=0)
        return np.asarray(np.minimum(_SCALE_BOOST / np.sqrt(variance + 1e-12), 1.5))

    head = None if old.head is None else layers.pop()
    return Position(tuple(layers), jax.tree.map(of_scale, gradients.scales), head), float(
        np.sqrt(after / before)
    )


def _settled(logdensity: np.ndarray) -> bool:
    """Whether no chain is still climbing, or far below the others."""
    spread = np.ptp(logdensity.mean(axis=1))
    return levelled_off(logdensity) and bool(spread < 3 * np.median(logdensity.std(axis=1)))


def _leapfrogs_to_cross_prior(root: Position, step_sizes: np.ndarray) -> float:
    lengths = [np.linalg.norm(leaf, axis=0) if leaf.ndim == 2 else leaf for leaf in root.layers]
    typical = _geometric_mean(np.hstack(lengths)) if lengths else 1.0
    return 1.5 / (typical * _geometric_mean(step_sizes))


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))
