"""Gibbs steps for Student-t noise, which is Gaussian given a gamma precision for each value."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, PRNGKeyArray

from ppl_models.inference.mcmc.collapsed.target import DF, Tails, Target

_DF_STEPS, _DF_STEP_SIZE = 4, 0.8  # on a log scale, where the posterior's sd is about 0.3 to 1


def redraw(target: Target, sites: dict[str, Array], key: PRNGKeyArray) -> Tails:
    """Given all of the model's `sites`.

    The degrees of freedom move with the precisions integrated out, since given those they hardly could.
    """
    assert target.tails is not None
    model, x = target.architecture, target.x
    residuals = (target.y.reshape(len(x), -1) - model.outputs(sites, x)) / model.noise_at(sites, x)
    (df_key, precision_key), squares, df = jax.random.split(key), residuals.T**2, target.tails.df
    if DF not in target.fixed:
        df = _moved_df(target, squares, df, df_key)
    return Tails(df, _gamma(precision_key, (df + 1) / 2, squares.shape) * 2 / (df + squares))


def _moved_df(target: Target, squares: Array, df: Array, key: PRNGKeyArray) -> Array:
    prior, floor = target.architecture.scale_priors()[DF], target.architecture.scale_floors()[DF]

    def log_density(df: Array) -> Array:
        each = (
            gammaln((df + 1) / 2) - gammaln(df / 2) - jnp.log(df) / 2 - (df + 1) / 2 * jnp.log1p(squares / df)
        )
        return jnp.sum(target.regressed * each) + prior.log_prob(df) + jnp.log(df - floor)

    def step(df: Array, uniforms: Array) -> tuple[Array, None]:
        proposal = floor + (df - floor) * jnp.exp(_DF_STEP_SIZE * 3**0.5 * (2 * uniforms[0] - 1))
        old, new = jax.vmap(log_density)(jnp.stack([df, proposal]))
        return jnp.where(jnp.log(uniforms[1]) < new - old, proposal, df), None

    return jax.lax.scan(step, df, jax.random.uniform(key, (_DF_STEPS, 2)))[0]


def _gamma(key: PRNGKeyArray, concentration: Array, shape: tuple[int, ...]) -> Array:
    """Marsaglia and Tsang's (2000) method, for a concentration above 1. JAX's own loops over the elements."""
    offset = concentration - 1 / 3

    def attempt(state: tuple[PRNGKeyArray, Array]) -> tuple[PRNGKeyArray, Array]:
        key, normal_key, uniform_key = jax.random.split(state[0], 3)
        normal = jax.random.normal(normal_key, shape, jnp.float32).astype(float)
        cube = (1 + normal / jnp.sqrt(9 * offset)) ** 3
        threshold = normal**2 / 2 + offset * (1 - cube + jnp.log(cube))
        is_taken = (state[1] == 0) & (
            jnp.log(jax.random.uniform(uniform_key, shape, jnp.float32)) < threshold
        )
        return key, jnp.where(is_taken, offset * cube, state[1])

    return jax.lax.while_loop(lambda state: jnp.any(state[1] == 0), attempt, (key, jnp.zeros(shape)))[1]
