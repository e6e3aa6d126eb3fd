"""Stochastic-gradient Hamiltonian Monte Carlo (Chen et al. 2014), by BlackJAX's diffusion."""

from functools import partial

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from pydantic import Field

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.mcmc.cyclical import CyclicalSettings, Gradient, State, StepScale, run_cycles
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws
from ppl_models.settings import Positive


class SGHMCSettings(CyclicalSettings):
    friction: Positive = Field(
        0.02, le=0.5, description="the share of the momentum that the largest step loses"
    )


def dynamics(friction: float, gradient: Gradient, state: State, scale: StepScale, key: PRNGKeyArray) -> State:
    """The gradient is taken where the step lands, which makes BlackJAX's Euler step a symplectic one."""
    from blackjax.sgmcmc.diffusions import sghmc

    position, momentum = state
    largest = jnp.sqrt(scale.size / (scale.curvature * (1 + scale.noise / friction)))
    step = largest * jnp.sqrt(scale.share)
    return sghmc(friction / largest)(key, position, momentum, gradient(position + step * momentum), step)


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: SGHMCSettings) -> WeightDraws:
    return run_cycles(partial(dynamics, settings.friction), model, data, key, settings, "SGHMC")


BACKEND = Backend("sghmc", "stochastic-gradient Hamiltonian Monte Carlo; biased", SGHMCSettings, fit)
