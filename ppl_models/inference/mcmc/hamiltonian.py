"""Running one of NumPyro's Hamiltonian kernels, a chain to a thread."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import HMC
from numpyro.infer.hmc import HMCState
from pydantic import Field

from ppl_models import checkpoints
from ppl_models.budget import Budget
from ppl_models.inference.backend import Data
from ppl_models.inference.mcmc.chains import chain_pool, join_draws, stack_chains, thread_count
from ppl_models.random_keys import quick_key
from ppl_models.settings import Integer, Positive, Settings

_STRETCH = 20  # transitions in one compiled call; the progress bar and the checkpoint move only between calls


class ChainSettings(Settings):
    chains: Integer = Field(4, ge=2, description="chains, each started from a draw of the prior")
    warmup: Integer = Field(
        1000,
        ge=0,
        description="adaptation steps in each chain",
    )
    draws: Integer = Field(
        1000,
        ge=4,
        description="draws kept from each chain",
    )
    target_accept: Positive = Field(
        0.8, lt=1, description="the acceptance rate that the step size is tuned to"
    )

    def info(self) -> dict[str, Any]:
        return {"threads": thread_count(self.chains)} | Budget("draws", self.draws).as_info()


def run_chains(
    kernel: HMC, data: Data, key: PRNGKeyArray, settings: ChainSettings, title: str, *, jitter: bool = False
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The sites and the statistics, as chains × draws."""
    warmup, total = settings.warmup, settings.warmup + settings.draws

    def start(key: PRNGKeyArray, x: Array, y: Array) -> HMCState:
        return kernel.init(quick_key(key), warmup, model_args=(x, y), model_kwargs={})

    def advance(state: HMCState, x: Array, y: Array) -> Any:
        def step(state: HMCState, _: None) -> Any:
            state = jittered(kernel, state, (x, y), warmup) if jitter else kernel.sample(state, (x, y), {})
            sites = kernel.postprocess_fn((x, y), {})(state.z)
            return state, [{name: sites[name].astype(jnp.float32) for name in state.z}, statistics(state)]

        return jax.lax.scan(step, state, length=_STRETCH)

    with chain_pool(settings.chains, title, total) as pool:
        first = pool.map(start, [(k, data.x, data.y) for k in jax.random.split(key, settings.chains)])
        states, stretches = checkpoints.restore(f"{title} chains", (tuple(first), checkpoints.GrowingList()))
        for done in range(_STRETCH * len(stretches), total, _STRETCH):
            states, records = zip(*pool.map(advance, [(s, data.x, data.y) for s in states]), strict=True)
            kept = np.s_[:, max(warmup - done, 0) : total - done]
            stretches.append(jax.tree.map(lambda leaf, at=kept: leaf[at].copy(), stack_chains(records)))
            checkpoints.save(f"{title} chains", (states, stretches))
            pool.update(done + _STRETCH, "warm-up" if done < warmup else "sampling")
    return tuple(join_draws(stretches))


def statistics(state: HMCState) -> dict[str, Array]:
    """Under ArviZ's names."""
    return {
        "lp": -state.potential_energy,
        "energy": state.energy,
        "diverging": state.diverging,
        "acceptance_rate": state.accept_prob,
        "n_steps": state.num_steps,
        "step_size": state.adapt_state.step_size,
    }


def jittered(kernel: HMC, state: HMCState, arguments: tuple[Array, ...], warmup: int) -> HMCState:
    """After warm-up, vary the step, so that no trajectory keeps returning to where it began."""
    tuned, warm = state.adapt_state.step_size, state.i >= warmup
    factor = jax.random.uniform(jax.random.fold_in(state.rng_key, 99), minval=0.5, maxval=1.2)

    def with_step(state: HMCState, step: Array) -> HMCState:
        step = jnp.where(warm, step, state.adapt_state.step_size)
        return state._replace(adapt_state=state.adapt_state._replace(step_size=step))

    return with_step(kernel.sample(with_step(state, factor * tuned), arguments, {}), tuned)
