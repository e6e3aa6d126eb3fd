"""Exchanging a network's hidden units for others: from a pool drawn from their prior, or their mirror images.

The pool and the layer are exchangeable under the prior, so which of them are in use is a problem of variable
selection in a linear model. Gibbs steps on it are exact, need no gradient, and jump over barriers that stop a
trajectory. With the sweep operator, one matrix gives every exchange's likelihood ratio.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from ppl_models.inference.mcmc.collapsed.target import Position, Target
from ppl_models.models.capabilities import HasLayers

Tableau = Float[Array, "size size"]

EXCHANGE_COST, MIRROR_COST = 5, 3  # what a pass over the units is counted as, in evaluations
_WIDEST = 128  # A pass of exchanges costs the cube of the width.
_MIRRORED = 24  # Only large units have two modes, and each unit that is tried adds to the cost.


def exchanges_help(model: HasLayers) -> bool:
    """A kink that has to cross a cluster of rows meets a barrier. Smooth units gain nothing."""
    return model.depth == 1 and model.width <= _WIDEST and model.activation in ("relu", "leaky_relu")


def mirrors_help(model: HasLayers) -> bool:
    """The mirror image of an odd unit is the same feature."""
    return model.depth == 1 and model.activation not in ("tanh", "erf")


def exchange(target: Target, position: Position, key: PRNGKeyArray) -> Position:
    """One Gibbs step for each unit of the last hidden layer."""
    last, (pool_key, choice_key) = position.layers[-1], jax.random.split(key)
    pool, slots = jax.random.normal(pool_key, last.shape, "float32"), jnp.arange(len(last))
    return _select(target, position, pool, slots, jnp.ones((len(last), len(last)), bool), choice_key)


def mirror(target: Target, position: Position, key: PRNGKeyArray) -> Position:
    """One Gibbs step on the sign of each of the largest units, whose sizes do not depend on their signs.

    A rectifier and its mirror image differ by a linear function, which the other units can make up. So a
    unit that the data demand has two modes, far apart, which fit alike and extrapolate differently.
    """
    last = position.layers[-1]
    slots = jax.lax.top_k(jnp.sum(last**2, axis=1), min(_MIRRORED, len(last)))[1][::-1]
    return _select(target, position, -last[slots], slots, jnp.eye(len(slots), dtype=bool), key)


def _select(
    target: Target, position: Position, pool: Array, slots: Array, allowed: Array, key: PRNGKeyArray
) -> Position:
    """Each of `slots` in turn keeps its unit, or trades it for one from an `allowed` place in the pool."""
    *earlier, last = position.layers
    width, spare, units = len(last), len(pool), jnp.concatenate([last, pool])
    # The tableau's rows are the output's linear terms and bias, the layer, the pool and the target.
    first = len(target.architecture.linear) + 1
    tableau = _swept(target.gram(position._replace(layers=(*earlier, units))), first + width)
    noise = jax.random.gumbel(key, (len(slots), spare + 1), "float32")
    noise = noise.at[:, :spare].add(jnp.where(allowed, 0.0, -jnp.inf).astype(noise.dtype))

    def step(turn: Array, carry: tuple[Tableau, Array, Array]) -> tuple[Tableau, Array, Array]:
        """With this unit swept out, each candidate has a `pivot`, and an `overlap` with the target."""
        (tableau, _, pool), slot = carry, slots[turn]
        row = tableau[old := first + slot]
        pivot = jnp.append(tableau[pool, pool] - row[pool] ** 2 / row[old], -1 / row[old])
        overlap = jnp.append(tableau[-1, pool] - row[pool] * row[-1] / row[old], -row[-1] / row[old])
        log_odds = jnp.nan_to_num((overlap**2 / pivot - jnp.log(pivot)) / 2, nan=-jnp.inf)
        choice = jnp.argmax(log_odds + noise[turn])

        def swap(tableau: Tableau, used: Array, pool: Array) -> tuple[Tableau, Array, Array]:
            new = pool[choice]
            return _exchanged(tableau, old, new), used.at[slot].set(new), pool.at[choice].set(old)

        return jax.lax.cond((choice < spare) & (row[old] < 0), swap, lambda *same: same, *carry)

    rows = first + jnp.arange(len(units))
    _, used, _ = jax.lax.fori_loop(0, len(slots), step, (tableau, rows[:width], rows[width:]))
    return position._replace(layers=(*earlier, units[used - first]))


def _swept(gram: Tableau, count: int) -> Tableau:
    """On its first `count` features: minus their covariance, the others' regression on them, and the rest."""
    factor = jax.lax.linalg.cholesky(gram[:count, :count], symmetrize_input=False)
    whitened = solve_triangular(factor, jnp.hstack([-jnp.eye(count), gram[:count, count:]]), lower=True)
    is_left = jnp.arange(len(gram)) >= count
    return jnp.where(is_left[:, None] & is_left, gram, 0) - whitened.T @ whitened


def _exchanged(tableau: Tableau, old: Array, new: Array) -> Tableau:
    """Sweep `old` back out and `new` in, by one update of rank two."""
    index = jnp.arange(len(tableau))
    first, first_pivot = tableau[old] + (index == old), tableau[old, old]
    second = tableau[new] - first * first[new] / first_pivot
    second, second_pivot = second - (index == new), second[new]
    update = (first / first_pivot)[:, None] * first + (second / second_pivot)[:, None] * second
    diagonal = 2.0 * (index == old) - 2.0 * (index == new)
    return tableau - update + jnp.where(index[:, None] == index, diagonal, 0)
