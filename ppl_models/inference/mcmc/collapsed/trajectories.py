"""NumPyro's and BlackJAX's trajectories on the collapsed posterior, for `nuts` and `mclmc`.

Each moves one vector, which the square root of the inverse mass matrix maps to a change of position.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

from ppl_models.inference.mcmc.collapsed.kernels import Hamiltonian, Info, State, normal_like
from ppl_models.inference.mcmc.collapsed.target import Position, Target
from ppl_models.inference.mcmc.microcanonical import kernels as microcanonical
from ppl_models.inference.mcmc.sampling import DIVERGENCE

TREE_DEPTH = 10  # NumPyro's default

LogDensity = Callable[[Array], Array]


class _Whitened(Hamiltonian):
    @abstractmethod
    def move(
        self, logdensity: LogDensity, origin: Array, step: Array, key: PRNGKeyArray
    ) -> tuple[Array, Info]:
        """The next vector. The gradient in its `Info` is by that vector."""

    def trajectory(
        self, target: Target, start: Position, step: Array, key: PRNGKeyArray
    ) -> tuple[State, Info]:
        flat, unravel = ravel_pytree(start)

        def placed(vector: Array) -> Position:
            return jax.tree.map(jnp.add, start, self.velocity(unravel(vector)))

        @jax.custom_jvp
        def logdensity(vector: Array) -> Array:
            return target.logdensity_and_grad(placed(vector))[0]

        @logdensity.defjvp
        def with_slope(vectors: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
            value, gradient = target.logdensity_and_grad(placed(vectors[0]))
            return value, jnp.sum(ravel_pytree(self.whitened(gradient))[0] * changes[0])

        vector, info = self.move(logdensity, jnp.zeros_like(flat), step, key)
        gradient = jax.tree.map(
            lambda g, m: jnp.linalg.solve(m.T, g.T).T if m.ndim == 2 else g / m,
            unravel(info.gradient),
            self.inverse_mass_sqrt,
        )
        return State(end := placed(vector), target.evaluate(end)), info._replace(gradient=gradient)


class NoUTurn(_Whitened):
    """With no `max_tree_depth`, a tree stops at about four times `leapfrogs`: a whole orbit of the prior."""

    name: ClassVar[str] = "collapsed NUTS"

    max_tree_depth: int | None = eqx.field(static=True, default=None)

    def blank_info(self, position: Position) -> Info:
        info = super().blank_info(position)
        return info._replace(stats=info.stats | {"reached_max_treedepth": info.diverging})

    def move(
        self, logdensity: LogDensity, origin: Array, step: Array, key: PRNGKeyArray
    ) -> tuple[Array, Info]:
        momentum_key, tree_key = jax.random.split(key)
        start, update = velocity_verlet(lambda vector: -logdensity(vector), euclidean_kinetic_energy)
        depth = self.max_tree_depth or jnp.minimum(jnp.ceil(jnp.log2(4 * self.leapfrogs)), TREE_DEPTH)
        tree = build_tree(
            update,
            euclidean_kinetic_energy,
            start(origin, normal_like(momentum_key, origin)),
            jnp.ones_like(origin),
            step,
            tree_key,
            DIVERGENCE,
            (depth, self.max_tree_depth or TREE_DEPTH),
        )
        acceptance, steps = tree.sum_accept_probs / tree.num_proposals, tree.num_proposals
        stats = {
            "energy": tree.z_proposal_energy,
            "n_steps": steps,
            "reached_max_treedepth": steps >= 2**depth - 1,
        }
        return tree.z_proposal, Info(acceptance, tree.diverging, -tree.z_proposal_grad, stats)


class Isokinetic(_Whitened):
    """A step takes two gradients and goes as far as two leapfrogs, whose speed is the root of the size."""

    name: ClassVar[str] = "collapsed adjusted MCLMC"

    def move(
        self, logdensity: LogDensity, origin: Array, step: Array, key: PRNGKeyArray
    ) -> tuple[Array, Info]:
        tuning = microcanonical.Tuning(1.0, 2 * step * len(origin) ** 0.5, (self.leapfrogs + 1) // 2, 1.0)
        vector, info = microcanonical.adjusted(logdensity, origin, tuning, key)
        stats = {"energy": -info.logdensity, "n_steps": 2 * tuning.leapfrogs}
        return vector, Info(info.acceptance_rate, info.diverging, info.logdensity_grad, stats)
