"""NumPyro's NUTS and BlackJAX's adjusted MCLMC, with four chains in parallel.

Each yields the seconds so far and its latest draws of the sites, for as long as it is asked.
"""

import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import initialize_model
from numpyro.optim import Adam

CHAINS = 4
_ADAM_STEPS, _FIRST_STEP = 1000, 0.01
_KEPT, _GAP = 250, 100

Draws = Iterator[tuple[float, Any]]


def nuts(model: Any, x: Any, y: Any, seed: int, draws: int) -> Draws:
    mcmc = MCMC(NUTS(model), num_warmup=draws, num_samples=draws, num_chains=CHAINS, progress_bar=False)
    key, seconds = jax.random.key(seed), 0.0
    while True:
        start = time.perf_counter()
        mcmc.run(key, x, y)
        sites = jax.device_get(mcmc.get_samples(group_by_chain=True))
        yield (seconds := seconds + time.perf_counter() - start), sites
        mcmc.post_warmup_state, key = mcmc.last_state, mcmc.last_state.rng_key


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

    @jax.pmap
    def tune(sites: Any, key: Any) -> Any:
        def descend(_: int, state: Any) -> Any:
            return adam.update(jax.grad(potential)(adam.get_params(state)), state)

        adam = Adam(0.03)
        sites = adam.get_params(jax.lax.fori_loop(0, _ADAM_STEPS, descend, adam.init(sites)))
        state = method.init(sites, log_density, key)
        guess = MCLMCAdaptationState(2 * _FIRST_STEP, _FIRST_STEP, jnp.ones(pytree_size(sites)))
        given = kernel, log_density, 100 * draws, state, key, 0.9
        return adjusted_mclmc_find_L_and_step_size(*given, params=guess)[:2]

    @jax.pmap
    def advance(state: Any, tuned: Any, key: Any) -> Any:
        def step(state: Any, key: Any) -> Any:
            own = tuned.step_size, jnp.inf, tuned.inverse_mass_matrix, (tuned.L / tuned.step_size,)
            return kernel(key, state, log_density, *own)[0], None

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
