"""NumPyro's SVI on the latents of many tasks, and importance sampling from its guides, compiled once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.infer import SVI, Trace_ELBO, TraceMeanField_ELBO, init_to_value
from numpyro.infer.util import log_density

from ppl_models.budget import Budget
from ppl_models.diagnostics.weights import resampled
from ppl_models.errors import InputError
from ppl_models.inference.latent import SITE, Inferred, Latent
from ppl_models.inference.mcmc.chains import chain_pool
from ppl_models.inference.variational.guides import Family, GuideSettings, guide_type, refusal_by_memory
from ppl_models.inference.variational.weighting import judged, proposal_family

_FIRST_STEPS, _GROWTH = 240, 4  # A task that has not levelled off starts again, with so many times the steps.
_PARTS = 4  # of a run. The ELBO has levelled off if the last gains little on the one before.
_GAIN_PER_VALUE = 0.1  # nats, most of which the falling learning rate gives
_AT_ONCE = 16  # draws to weigh


@jax.tree_util.register_static
@dataclass(frozen=True)
class Descent:
    """How a guide is fitted, and how many `draws` are then taken, which for importance `are_weighed`."""

    family: Family
    settings: GuideSettings
    draws: int
    are_weighed: bool


def by_svi(latents: Sequence[Latent], seeds: Sequence[int], settings: Any) -> list[Inferred]:
    fits = _fit_all(Descent(settings.guide, settings, settings.draws, False), latents, seeds)
    return [fit for fit, _ in fits]


def by_importance(latents: Sequence[Latent], seeds: Sequence[int], settings: Any) -> list[Inferred]:
    family, results = proposal_family(settings, latents[0].location.size), []
    for fit, log_ratios in _fit_all(Descent(family, settings, settings.draws, True), latents, seeds):
        log_weight, info, problems = judged(log_ratios.astype(float), "nuts")
        order = np.random.default_rng(0).permutation(resampled(log_weight))
        results.append(Inferred(fit.standard[:, order], {}, problems, info | {"guide": family}))
    return results


def _fit_all(
    descent: Descent, latents: Sequence[Latent], seeds: Sequence[int]
) -> list[tuple[Inferred, np.ndarray]]:
    """Each task's draws, and their log ratios of posterior to guide."""
    settings, fits, pending = descent.settings, {}, list(range(len(latents)))
    if settings.local_reparameterisation or settings.initialisation != "prior":
        raise InputError(
            "Local reparameterisation and the thesis's settings are for networks. Leave them out."
        )
    if reason := refusal_by_memory(descent.family, settings.rank, latents[0].location.size):
        raise InputError(reason)
    steps = min(_FIRST_STEPS, settings.max_steps) if settings.stop_early else settings.max_steps
    with chain_pool(len(latents), "Variational inference", len(latents), double=False) as pool:
        while pending:
            calls = [(descent, latents[index], seeds[index], steps) for index in pending]
            for index, found in zip(list(pending), jax.device_get(pool.map(_fit, calls)), strict=True):
                draws, log_ratios, elbo, error = found
                limit = _GAIN_PER_VALUE * int(latents[index].observed.live.sum()) + 3 * error
                is_level = bool(elbo[-1] - elbo[-2] <= limit and np.isfinite(draws).all())
                problems = () if is_level else (f"The ELBO had not levelled off after {steps:,} steps.",)
                info = {"guide": descent.family} | Budget("max_steps", steps).as_info()
                fits[index] = Inferred(draws[None], {}, problems, info), log_ratios
                if is_level or steps == settings.max_steps:
                    pending.remove(index)
            pool.update(len(latents) - len(pending))
            steps = min(_GROWTH * steps, settings.max_steps)
    return [fits[index] for index in range(len(latents))]


def _fit(descent: Descent, latent: Latent, seed: Array, steps: Array) -> tuple[Array, Array, Array, Array]:
    """The draws, their log ratios, the mean ELBO in each part of the run, and the sd of its last gain."""
    settings, (start_key, draw_key) = descent.settings, jax.random.split(jax.random.key(seed))

    def rate(step: Array) -> Array:
        """Level for the first part, and then down a hundredfold."""
        fall = jnp.clip((_PARTS * step / steps - 1) / (_PARTS - 1), 0) * settings.stop_early
        return settings.learning_rate * 0.01**fall

    is_mean_field, start = descent.family == "mean-field", init_to_value(values={SITE: latent.location})
    guide = guide_type(descent.family, settings.rank)(latent, init_loc_fn=start, init_scale=0.5)
    elbo = (TraceMeanField_ELBO if is_mean_field else Trace_ELBO)(settings.particles)
    svi = SVI(latent, guide, optax.adam(rate, b2=0.99), elbo)
    state = svi.init(start_key, init_params={f"{SITE}_auto_scale": latent.scale} if is_mean_field else None)

    def advance(step: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, loss = svi.update(carry[0])
        return state, carry[1].at[_PARTS * step // steps].add(jnp.stack([1, -loss, loss**2]))

    state, sums = jax.lax.fori_loop(0, steps, advance, (state, jnp.zeros((_PARTS, 3), "float32")))
    count = jnp.maximum(sums[:, 0], 1)
    means, squares = sums[:, 1] / count, sums[:, 2] / count
    error = jnp.sqrt(2 * jnp.maximum(squares[-1] - means[-1] ** 2, 0) / count[-1])
    draw = partial(_draw, latent, guide, svi.get_params(state), descent.are_weighed)
    draws, log_ratios = jax.lax.map(draw, jax.random.split(draw_key, descent.draws), batch_size=_AT_ONCE)
    return draws, log_ratios, means, error


def _draw(latent: Latent, guide: Any, parameters: Any, weigh: bool, key: PRNGKeyArray) -> tuple[Array, Array]:
    log_guide, trace = log_density(handlers.seed(guide, key), (), {}, parameters)
    standard = trace[SITE]["value"]
    return standard[0], latent.log_density(standard) - log_guide if weigh else jnp.zeros(())
