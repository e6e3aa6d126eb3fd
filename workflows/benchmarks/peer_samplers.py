"""NumPyro's NUTS and BlackJAX's adjusted MCLMC, with four chains in parallel.

Each yields the seconds so far and its latest draws of the sites, for as long as it is asked.
"""

import time
from collections.abc import Iterator
from math import gcd
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer import NUTS
from numpyro.infer.util import initialize_model
from numpyro.optim import Adam

from ppl_models.inference.mcmc.chains import join_draws

CHAINS = 4
_ADAM_STEPS, _FIRST_STEP = 1000, 0.01
_KEPT, _GAP = 250, 100
_STRETCH = 50

Draws = Iterator[tuple[float, Any]]


def _each_chain(function: Any) -> Any:
    """On a device each, or vectorised where there are too few, as with one GPU."""
    return jax.pmap(function) if jax.local_device_count() >= CHAINS else jax.jit(jax.vmap(function))


def nuts(model: Any, x: Any, y: Any, seed: int, draws: int) -> Draws:
    """What `MCMC.run` does, in stretches: with more chains than cores, memory grows until a call returns."""
    start, seconds, kernel, length = time.perf_counter(), 0.0, NUTS(model), gcd(draws, _STRETCH)

    @_each_chain
    def advance(state: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (x, y), {})
            return state, kernel.postprocess_fn((x, y), {})(state.z)

        return jax.lax.scan(step, state, length=length)

    def a_round(state: Any) -> Any:
        parts = []
        for _ in range(draws // length):
            state, sites = advance(state)
            parts.append(jax.device_get(sites))
        return state, join_draws(parts)

    keys = jax.random.split(jax.random.key(seed), CHAINS)
    state, _ = a_round(_each_chain(lambda key: kernel.init(key, draws, None, (x, y), {}))(keys))
    while True:
        state, sites = a_round(state)
        yield (seconds := seconds + time.perf_counter() - start), sites
        start = time.perf_counter()


def blackjax(model: Any, x: Any, y: Any, seed: int, draws: int) -> Draws:
    """Tuned by its own tuner, to the acceptance rate of 0.9 that its authors advise.

    It gets two aids: Adam brings each chain near the data, and the tuner starts from a small step. From its
    own first step, it holds a trajectory's length while the step shrinks, to thousands of leapfrogs.
    """
    from blackjax import adjusted_mclmc_find_L_and_step_size
    from blackjax.adaptation.mclmc_adaptation import MCLMCAdaptationState
    from blackjax.mcmc import adjusted_mclmc_dynamic as method
    from blackjax.util import pytree_size

    start, key = time.perf_counter(), jax.random.key(seed)
    first, potential, *_ = initialize_model(jax.random.split(key, CHAINS), model, model_args=(x, y))
    kernel = method.build_kernel(method.make_random_trajectory_length_fn(True))

    def log_density(sites: Any) -> Any:
        return -potential(sites)

    @_each_chain
    def tune(sites: Any, key: Any) -> Any:
        def descend(_: int, state: Any) -> Any:
            return adam.update(jax.grad(potential)(adam.get_params(state)), state)

        adam = Adam(0.03)
        sites = adam.get_params(jax.lax.fori_loop(0, _ADAM_STEPS, descend, adam.init(sites)))
        state = method.init(sites, log_density, key)
        guess = MCLMCAdaptationState(2 * _FIRST_STEP, _FIRST_STEP, jnp.ones(pytree_size(sites)))
        given = kernel, log_density, 100 * draws, state, key, 0.9
        return adjusted_mclmc_find_L_and_step_size(*given, params=guess)[:2]

    @_each_chain
    def advance(state: Any, tuned: Any, key: Any) -> Any:
        def step(state: Any, key: Any) -> Any:
            parameters = tuned.step_size, jnp.inf, tuned.inverse_mass_matrix, (tuned.L / tuned.step_size,)
            return kernel(key, state, log_density, *parameters)[0], None

        def draw(state: Any, keys: Any) -> Any:
            return (state := jax.lax.scan(step, state, keys)[0]), state.position

        return jax.lax.scan(draw, state, jax.random.split(key, (_KEPT, _GAP)))

    (state, tuned), seconds = tune(first.z, jax.random.split(key, CHAINS)), 0.0
    while True:
        key = jax.random.fold_in(key, 1)
        state, sites = advance(state, tuned, jax.random.split(key, CHAINS))
        sites = jax.device_get(sites)
        yield (seconds := seconds + time.perf_counter() - start), sites
        start = time.perf_counter()
