"""Stochastic-gradient Langevin dynamics (Welling and Teh 2011), by BlackJAX's diffusion."""

from jaxtyping import PRNGKeyArray

from ppl_models.inference.backend import Backend, Data
from ppl_models.inference.mcmc.cyclical import CyclicalSettings, Gradient, State, StepScale, run_cycles
from ppl_models.models.model import Model
from ppl_models.predictors.weight_draws import WeightDraws


def dynamics(gradient: Gradient, state: State, scale: StepScale, key: PRNGKeyArray) -> State:
    """The step and the gradients' noise together inflate a variance by at most half of `scale.size`."""
    from blackjax.sgmcmc.diffusions import overdamped_langevin

    position, momentum = state
    step = scale.size * scale.share / (scale.curvature * (1 + scale.noise))
    return overdamped_langevin()(key, position, gradient(position), step), momentum


def fit(model: Model, data: Data, key: PRNGKeyArray, settings: CyclicalSettings) -> WeightDraws:
    return run_cycles(dynamics, model, data, key, settings, "SGLD")


BACKEND = Backend("sgld", "stochastic-gradient Langevin dynamics; biased", CyclicalSettings, fit)
