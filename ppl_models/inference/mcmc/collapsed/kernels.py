"""Metropolis-adjusted transitions on the collapsed posterior. Each leaves it exactly invariant."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.mcmc.collapsed import exchange
from ppl_models.inference.mcmc.collapsed.target import Evaluation, Position, Target
from ppl_models.inference.mcmc.sampling import DIVERGENCE
from ppl_models.models.capabilities import whitened_outputs

# Moves of whole units are in proportion to a trajectory's length, to keep their share of the work small.
_LEAPFROGS_PER_EXCHANGE, _LEAPFROGS_PER_MIRROR = 25, 21
Move = Callable[[Target, Position, PRNGKeyArray], Position]


class State(NamedTuple):
    """`spare` is a draw of the prior, independent of the position, for a kernel that recycles one."""

    position: Position
    evaluation: Evaluation
    spare: Array | None = None


class Info(NamedTuple):
    """`gradient` is the log density's at the end of an accepted trajectory, or else zero.

    `stats` has any others, under ArviZ's names.
    """

    acceptance: Array
    diverging: Array
    gradient: Any
    stats: dict[str, Any]


class CrankNicolson(eqx.Module):
    """Preconditioned Crank–Nicolson: turn every weight by a small angle towards a fresh draw of the prior.

    It needs no gradient and does not slow down with the number of weights, so it is the best choice where
    the data constrain few directions. It does not move the scales.

    Fresh normals would cost twice as much as the likelihood, so one draw is kept in the state and recycled.
    Rolling it keeps it a draw of the prior, and the proposal reflects the pair (weights, draw). That map is
    orthogonal and its own inverse, so the Metropolis ratio is still that of the likelihood.
    """

    name: ClassVar[str] = "collapsed pCN"

    def blank_info(self, position: Position) -> Info:
        return Info(jnp.zeros(()), jnp.zeros((), bool), None, {})

    def start(self, target: Target, position: Position, key: PRNGKeyArray) -> State:
        weights = ravel_pytree(position)[0].astype(float)
        return State(position, target.evaluate(position), normal_like(key, weights))

    def __call__(self, target: Target, state: State, step: Array, key: PRNGKeyArray) -> tuple[State, Info]:
        assert state.spare is not None
        shift, threshold = jax.random.uniform(key, (2,))
        weights, unravel = ravel_pytree(state.position)
        spare = jnp.roll(state.spare, (shift * len(weights)).astype(int))
        sine = jnp.minimum(step, 1.0)
        cosine = jnp.sqrt(1 - sine**2)
        position = unravel(cosine * weights + sine * spare)
        proposal = State(position, target.evaluate(position), sine * weights - cosine * spare)
        log_ratio = proposal.evaluation.log_likelihood - state.evaluation.log_likelihood
        accepted, kept = jnp.log(threshold) < log_ratio, state._replace(spare=spare)
        state = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, kept)
        return state, Info(_acceptance(log_ratio), ~jnp.isfinite(log_ratio), None, {})


class Hamiltonian(eqx.Module):
    """A centred update of the scales, perhaps moves of whole units, and then Hamiltonian Monte Carlo.

    For the first layer, `inverse_mass_sqrt` is one dense matrix that all hidden units share; elsewhere it
    multiplies elementwise.

    The gradient of the log determinant costs as much as that of the misfit, and changes far more slowly. So
    it is applied only in the middle of each `stride` leapfrogs, multiplied by `stride`. For the trajectory to
    be reversible, `stride` must be odd and divide `leapfrogs`.
    """

    name: ClassVar[str] = "collapsed HMC"

    inverse_mass_sqrt: Position
    leapfrogs: Any
    stride: Any = 1

    def unit_moves(self, target: Target) -> list[tuple[Move, Any, int]]:
        """Each move of whole units that suits the model, how often it precedes a trajectory, and its cost.

        They are for a network whose one output is integrated out.
        """
        moves: list[tuple[Move, Any, int]] = []
        if target.architecture.output_count > 1 or not len(target.regressed):
            return moves
        if exchange.exchanges_help(target.architecture):
            count = -(-self.leapfrogs // _LEAPFROGS_PER_EXCHANGE)
            moves.append((exchange.exchange, count, exchange.EXCHANGE_COST))
        if exchange.mirrors_help(target.architecture):
            moves.append((exchange.mirror, self.leapfrogs // _LEAPFROGS_PER_MIRROR, exchange.MIRROR_COST))
        return moves

    def cost(self, target: Target) -> int:
        """In evaluations of the likelihood or its gradient."""
        return int(self.leapfrogs + 2 + sum(count * cost for _, count, cost in self.unit_moves(target)))

    def blank_info(self, position: Position) -> Info:
        stats = {"energy": jnp.zeros(()), "n_steps": jnp.zeros((), int)}
        return Info(jnp.zeros(()), jnp.zeros((), bool), position, stats)

    def start(self, target: Target, position: Position, key: PRNGKeyArray) -> State:
        """A transition does not read the evaluation that it is given, so that is left blank."""
        return State(position, jax.tree.map(jnp.zeros_like, jax.eval_shape(target.evaluate, position)))

    def __call__(self, target: Target, state: State, step: Array, key: PRNGKeyArray) -> tuple[State, Info]:
        trajectory_key, rescale_key = jax.random.split(key)
        start = rescale(target, state.position, rescale_key)
        for kind, (move, count, _) in enumerate(self.unit_moves(target), 1):
            start = _repeated(move, count, target, start, jax.random.fold_in(key, kind))
        return self.trajectory(target, start, step, trajectory_key)

    def velocity(self, momentum: Position) -> Position:
        return jax.tree.map(lambda p, m: p @ m.T if m.ndim == 2 else p * m, momentum, self.inverse_mass_sqrt)

    def whitened(self, gradient: Position) -> Position:
        return jax.tree.map(lambda g, m: g @ m if m.ndim == 2 else g * m, gradient, self.inverse_mass_sqrt)

    def trajectory(
        self, target: Target, start: Position, step: Array, key: PRNGKeyArray
    ) -> tuple[State, Info]:
        momentum_key, uniform_key = jax.random.split(key)
        jitter, threshold = jax.random.uniform(uniform_key, (2,))
        # Mostly 0.6 to 1.3 times the tuned step, with some short ones that free a chain from a stiff spot.
        step = step * jnp.exp(jnp.interp(jitter, jnp.array([0, 0.1, 1]), jnp.array([-2.0, -0.5, 0.25])))
        momentum = normal_like(momentum_key, start)

        def drift(position: Position, momentum: Position) -> Position:
            return jax.tree.map(lambda q, v: q + step / 2 * v, position, self.velocity(momentum))

        def leapfrog(index: Array, carry: tuple[Position, ...]) -> tuple[Position, ...]:
            position = drift(*carry[:2])
            is_middle = index % self.stride == self.stride // 2
            gradient = target.logdensity_grad(position, self.stride * is_middle)
            momentum = jax.tree.map(lambda p, k: p + step * k, carry[1], self.whitened(gradient))
            return drift(position, momentum), momentum, gradient

        def with_energy(point: tuple[Position, Position]) -> tuple[State, Array]:
            position, momentum = point
            kinetic, evaluation = jnp.sum(ravel_pytree(momentum)[0] ** 2) / 2, target.evaluate(position)
            return State(position, evaluation), kinetic - evaluation.log_likelihood - target.log_prior(
                position
            )

        *end, gradient = jax.lax.fori_loop(0, self.leapfrogs, leapfrog, (start, momentum, momentum))
        # A loop over the two ends has half as much to compile.
        ends = jax.tree.map(lambda *pair: jnp.stack(pair), (start, momentum), tuple(end))
        states, energies = jax.lax.map(with_energy, ends)
        log_ratio = energies[0] - energies[1]
        accepted = jnp.log(threshold) < log_ratio
        state, energy = jax.tree.map(lambda pair: jnp.where(accepted, pair[1], pair[0]), (states, energies))
        gradient = jax.tree.map(lambda leaf: jnp.where(accepted, leaf, 0), gradient)
        stats = {"energy": energy, "n_steps": self.leapfrogs}
        return state, Info(_acceptance(log_ratio), ~(log_ratio > -DIVERGENCE), gradient, stats)


def _repeated(move: Move, count: Array, target: Target, position: Position, key: PRNGKeyArray) -> Position:
    return jax.lax.fori_loop(
        0, count, lambda index, at: move(target, at, jax.random.fold_in(key, index)), position
    )


def rescale(target: Target, position: Position, key: PRNGKeyArray) -> Position:
    """Redraw the scales of sampled weights with the weights themselves held, so the likelihood is unchanged.

    This moves a scale that the data pin down together with its standard normals, which leapfrog does slowly
    (interweaving; Yu and Meng 2011). The proposal is the conditional under a flat prior on the log scale,
    so the Metropolis ratio is that of the prior alone. A scale that a regression shares stays as it is.
    """
    model, names = target.architecture, ("weight_scale", "bias_scale")
    layers: Any = position.layers
    if not (len(target.regressed) or whitened_outputs(model)):
        layers = (*layers, position.head)
    if not (layers and set(names) & set(position.scales)):
        return position
    priors, found = model.hyperprior_scales(), list(model.scale_groups().values())
    groups = [
        np.append(weights[0], biases[0]) for weights, biases in zip(found[::2], found[1::2], strict=True)
    ]
    members = np.hstack(groups[: len(layers)])
    is_moved = np.repeat([name in position.scales for name in names], [len(prior) for prior in priors])
    is_moved &= np.isin(np.arange(len(is_moved)), members)

    def group_sums(layers: Any) -> Array:
        squares = jnp.hstack([jnp.sum(layer**2, axis=0) for layer in layers])
        return jax.ops.segment_sum(squares, members, len(is_moved))

    normal_key, accept_key = jax.random.split(key)
    old = jnp.hstack(
        [position.scales.get(name, 0 * prior) for name, prior in zip(names, priors, strict=True)]
    )
    shift = jnp.where(
        is_moved, 0.5 * jnp.log(group_sums(layers) / group_sums(normal_like(normal_key, layers))), 0
    )
    log_ratio = shift - jnp.exp(2 * old) * jnp.expm1(2 * shift) / (2 * np.hstack(priors) ** 2)
    shift = jnp.where(jnp.log(jax.random.uniform(accept_key, shift.shape)) < log_ratio, shift, 0.0)

    new = dict(zip(names, jnp.split(old + shift, [len(priors[0])]), strict=True))
    scales = {name: new.get(name, value) for name, value in position.scales.items()}
    moved = tuple(layer * jnp.exp(-shift)[group] for layer, group in zip(layers, groups, strict=False))
    hidden = len(position.layers)
    return Position(moved[:hidden], scales, moved[hidden] if moved[hidden:] else position.head)


def normal_like(key: PRNGKeyArray, tree: Any) -> Any:
    """Standard normals, drawn in single precision: in double they would cost more than the likelihood."""
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.random.normal(key, flat.shape, jnp.float32).astype(flat.dtype))


def _acceptance(log_ratio: Array) -> Array:
    return jnp.nan_to_num(jnp.exp(jnp.minimum(log_ratio, 0.0)))
