"""NumPyro's No-U-Turn sampler, on the model as written."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import NUTS, init_to_sample
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.chains import chain_pool, join_draws, stack_chains, thread_count
from ppl_models.inference.weight_draws import WeightDraws
from ppl_models.models.bnn import BNN
from ppl_models.progress import progress_bar
from ppl_models.settings import Count, Integer, Positive, Settings

_STRETCH = 20


class NUTSSettings(Settings):
    chains: Integer = Field(4, ge=2, description="chains, each started from a draw of the prior")
    warmup: Integer = Field(1000, ge=0, description="adaptation steps in each chain")
    draws: Integer = Field(1000, ge=4, description="draws kept from each chain")
    max_tree_depth: Count = Field(10, le=20, description="a trajectory has fewer than 2^depth steps")
    target_accept: Positive = Field(
        0.8, lt=1, description="the acceptance rate that the step size is tuned to"
    )
    step_size: Positive = Field(1.0, description="the first step size")


def fit(model: BNN, data: Data, key: PRNGKeyArray, settings: NUTSSettings) -> WeightDraws:
    kernel = NUTS(
        model,
        step_size=settings.step_size,
        target_accept_prob=settings.target_accept,
        max_tree_depth=settings.max_tree_depth,
        init_strategy=init_to_sample,
    )

    def start(key: PRNGKeyArray, x: Array, y: Array) -> Any:
        return kernel.init(key, settings.warmup, model_args=(x, y), model_kwargs={})

    def advance(state: Any, x: Array, y: Array) -> Any:
        def step(state: Any, _: None) -> Any:
            state = kernel.sample(state, (x, y), {})
            sites = kernel.postprocess_fn((x, y), {})(state.z)
            stats = {
                "lp": -state.potential_energy,
                "energy": state.energy,
                "diverging": state.diverging,
                "acceptance_rate": state.accept_prob,
                "n_steps": state.num_steps,
                "step_size": state.adapt_state.step_size,
            }
            return state, ({name: sites[name].astype(jnp.float32) for name in state.z}, stats)

        return jax.lax.scan(step, state, length=_STRETCH)

    total, stretches = settings.warmup + settings.draws, []
    with chain_pool(settings.chains) as each_chain, progress_bar("NUTS", total) as update:
        states: Sequence[Any] = each_chain(
            start, [(k, data.x, data.y) for k in jax.random.split(key, settings.chains)]
        )
        for done in range(0, total, _STRETCH):
            states, records = zip(*each_chain(advance, [(s, data.x, data.y) for s in states]), strict=True)
            kept = slice(max(settings.warmup - done, 0), total - done)
            stretches.append(
                jax.tree.map(lambda leaf, kept=kept: leaf[:, kept].copy(), stack_chains(records))
            )
            update(done + _STRETCH, "warm-up" if done < settings.warmup else "sampling")
    sites, stats = join_draws(stretches)
    facts = {
        "threads": thread_count(settings.chains),
        "at_max_tree_depth": float(np.mean(stats["n_steps"] >= 2**settings.max_tree_depth - 1)),
        "budget": {"setting": "draws", "used": settings.draws},
    }
    return WeightDraws(model=model, sites=sites, stats=stats, facts=facts)


BACKEND = Backend(
    "nuts", "NumPyro's No-U-Turn sampler on the model as written", NUTSSettings, fit, exact=True
)
